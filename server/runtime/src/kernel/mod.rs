//! The guest kernel: Debian's cloud kernel, fetched once and kept unpacked.

mod apt;
mod boot_image;
mod modules;
mod package;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use dynocap_layer::Digest;
use serde::{Deserialize, Serialize};

use crate::disk::{self, blocking, write_durably};
use crate::download::{Downloads, ExpectedFile};
use crate::error::{RuntimeError, failed};
use crate::lock::{Access, Lock};
use crate::progress::ProgressLog;
use crate::{Arch, Progress, Report, Sources, sources};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// An ELF `vmlinux` for x86-64, a plain `Image` for arm64.
    pub image: PathBuf,
    /// The uncompressed modules, in load order.
    pub modules: Vec<PathBuf>,
    /// The digest of the image followed by the modules.
    pub digest: Digest,
}

impl Kernel {
    fn compute_digest(&self) -> io::Result<Digest> {
        let mut content: Box<dyn Read> = Box::new(File::open(&self.image)?);
        for module in &self.modules {
            content = Box::new(content.chain(File::open(module)?));
        }
        disk::hash(content)
    }
}

/// The contents of `kernel.json`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct KernelManifest {
    package: String,
    package_digest: Digest,
    /// The value of [`Kernels::user_package_id`] when the kernel was installed.
    #[serde(rename = "named")]
    user_package_id: Option<String>,
    modules: Vec<String>,
    digest: Digest,
}

impl KernelManifest {
    fn kernel(&self, directory: &Path) -> Kernel {
        let modules = self.modules.iter().map(|name| directory.join(name)).collect();
        Kernel { image: directory.join("image"), modules, digest: self.digest }
    }
}

/// The package to download on hosts without Debian's apt. The `name` of the result is the package's
/// path in Debian's security archive.
fn pinned(arch: Arch) -> ExpectedFile {
    let (sha256, size) = match arch {
        Arch::X86_64 => {
            ("sha256:95d806d878289b463e581b1e8c186bb657f336befb09d0b89f61955132b5b099", 34_455_688)
        }
        Arch::Aarch64 => {
            ("sha256:66e339f3920d3978ff612ead28147de8594b1c98fcae798b1028faa9280c01d8", 28_494_628)
        }
    };
    let arch = arch.debian();
    let name = format!(
        "pool/updates/main/l/linux-signed-6.12-{arch}/\
         linux-image-6.12.122+deb12-cloud-{arch}_6.12.122-1~deb12u1_{arch}.deb"
    );
    ExpectedFile { name, digest: sha256.parse().expect("a constant"), size }
}

pub(crate) struct Kernels<'a> {
    cache: &'a Path,
    arch: Arch,
    sources: &'a Sources,
    pinned: ExpectedFile,
}

impl<'a> Kernels<'a> {
    pub fn new(cache: &'a Path, arch: Arch, sources: &'a Sources) -> Self {
        Self { cache, arch, sources, pinned: pinned(arch) }
    }

    fn directory(&self) -> PathBuf {
        self.cache.join("kernels").join(self.arch.to_string())
    }

    /// Identifies the package that the user configured, by its path, size and modification time.
    fn user_package_id(&self) -> Option<String> {
        let package = self.sources.kernel_package.as_ref()?;
        let stamp = package.metadata().ok().map(|file| (file.size(), file.mtime()));
        Some(format!("{} {stamp:?}", package.display()))
    }

    /// Returns the error that fetching the kernel would give, if that is known without trying.
    pub fn obstacle(&self) -> Option<RuntimeError> {
        let Sources { kernel_package, debian_archive, .. } = self.sources;
        let has_source =
            kernel_package.is_some() || debian_archive.is_some() || apt::is_installed();
        let reason = "it is not installed".into();
        (!has_source).then(|| no_kernel(self.arch, reason))
    }

    fn lock_path(&self) -> PathBuf {
        self.cache.join("kernels").join(format!("{}.lock", self.arch))
    }

    pub fn log_path(&self) -> PathBuf {
        self.lock_path().with_extension("log")
    }

    fn manifest(&self) -> Option<KernelManifest> {
        serde_json::from_slice(&fs::read(self.directory().join("kernel.json")).ok()?).ok()
    }

    /// Returns the cached kernel, whatever its source, unless the user has since configured a
    /// different package.
    pub fn find(&self) -> Option<Kernel> {
        let (manifest, user_package_id) = (self.manifest()?, self.user_package_id());
        let kernel = manifest.kernel(&self.directory());
        let is_complete = kernel.image.exists() && kernel.modules.iter().all(|file| file.exists());
        (is_complete && (user_package_id.is_none() || user_package_id == manifest.user_package_id))
            .then_some(kernel)
    }

    pub fn verify(&self) -> Result<Option<Kernel>, RuntimeError> {
        let directory = self.directory();
        let is_intact =
            |r: KernelManifest| r.kernel(&directory).compute_digest().is_ok_and(|d| d == r.digest);
        if directory.exists() && !self.manifest().is_some_and(is_intact) {
            return Err(RuntimeError::DamagedKernel(directory));
        }
        Ok(self.find())
    }

    pub fn discard(&self) -> Result<u64, RuntimeError> {
        disk::delete(&self.directory())
    }

    pub async fn get(&self, report: &Report) -> Result<Kernel, RuntimeError> {
        if let Some(kernel) = self.find() {
            return Ok(kernel);
        }
        let step = "Waiting for another download of the guest kernel".to_owned();
        let waiting = || report(Progress { step, done_bytes: 0, total_bytes: 0 });
        let _lock = Lock::take(&self.lock_path(), Access::Exclusive, waiting).await?;
        if let Some(kernel) = self.find() {
            return Ok(kernel);
        }
        let progress_log = ProgressLog::create(&self.log_path(), report)?;
        self.install(&progress_log).await.inspect_err(|error| progress_log.log(error))
    }

    async fn install(&self, progress_log: &ProgressLog) -> Result<Kernel, RuntimeError> {
        let downloads = Downloads::open(self.cache).await?;
        let scratch = tempfile::tempdir_in(downloads.directory());
        let scratch = scratch.map_err(failed("write to", downloads.directory()))?;
        let package = if let Some(package) = &self.sources.kernel_package {
            package.clone()
        } else if let Some(archive) = &self.sources.debian_archive {
            let archive = sources::base_url("DYNOCAP_DEBIAN_ARCHIVE", archive)?;
            let url = archive.join(&self.pinned.name).expect("a relative path");
            let meter = progress_log.step("Downloading the guest kernel", self.pinned.size);
            downloads.get(&self.pinned, &url, &meter).await?
        } else {
            progress_log.step("Downloading the guest kernel with apt", 0);
            let package = apt::download(self.arch, scratch.path(), progress_log).await;
            package.map_err(|error| no_kernel(self.arch, error.to_string()))?
        };

        progress_log.step("Unpacking the guest kernel", 0);
        let (arch, user_package_id) = (self.arch, self.user_package_id());
        let (manifest, scratch) = blocking(move || {
            let manifest = unpack(&package, user_package_id, arch, &scratch.path().join("kernel"));
            (manifest, scratch)
        })
        .await;
        let (manifest, directory) = (manifest?, self.directory());
        self.discard()?;
        fs::rename(scratch.path().join("kernel"), &directory)
            .map_err(failed("write", &directory))?;
        progress_log.log(format_args!("{} is {}", manifest.package, manifest.digest));
        Ok(manifest.kernel(&directory))
    }
}

fn unpack(
    path: &Path,
    user_package_id: Option<String>,
    arch: Arch,
    into: &Path,
) -> Result<KernelManifest, RuntimeError> {
    let unusable = |source| RuntimeError::KernelPackage { path: path.to_owned(), source };
    let package_digest = File::open(path).and_then(disk::hash).map_err(unusable)?;
    let contents = package::read(path).map_err(unusable)?;
    let image = boot_image::unpack(&contents.boot_image, arch).map_err(unusable)?;
    let modules = contents.modules.in_load_order().map_err(unusable)?;

    let store = || {
        fs::create_dir(into)?;
        let mut manifest = KernelManifest {
            package: contents.release,
            package_digest,
            user_package_id,
            modules: modules.iter().map(|(name, _)| format!("{name}.ko")).collect(),
            digest: Digest([0; 32]),
        };
        let kernel = manifest.kernel(into);
        write_durably(&kernel.image, &image)?;
        for (path, (_, content)) in kernel.modules.iter().zip(&modules) {
            write_durably(path, content)?;
        }
        manifest.digest = kernel.compute_digest()?;
        write_durably(&into.join("kernel.json"), &serde_json::to_vec_pretty(&manifest)?)?;
        Ok(manifest)
    };
    store().map_err(failed("write", into))
}

fn no_kernel(arch: Arch, reason: String) -> RuntimeError {
    RuntimeError::NoKernel { arch, reason, instructions: instructions(arch) }
}

fn instructions(arch: Arch) -> String {
    let ExpectedFile { name, digest, .. } = pinned(arch);
    format!(
        "Run `DYNOCAP_DEBIAN_ARCHIVE=URL dynocap doctor --fix` with the base URL of Debian's \
         security archive, or of a snapshot of it, that holds {name} ({digest}). Or download that \
         file, or any later linux-image-6.12.*-cloud-{}, and run `DYNOCAP_KERNEL_PACKAGE=FILE \
         dynocap doctor --fix`. Once is enough.",
        arch.debian()
    )
}
