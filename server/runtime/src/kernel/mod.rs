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
use crate::download::{Downloads, Wanted};
use crate::error::{RuntimeError, failed};
use crate::lock::{Access, Lock};
use crate::progress::Journal;
use crate::{Arch, Progress, Report, Sources, sources};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// An ELF `vmlinux` for x86-64, a plain `Image` for arm64.
    pub image: PathBuf,
    /// Uncompressed, in the order to load them.
    pub modules: Vec<PathBuf>,
    /// Of the image followed by the modules.
    pub digest: Digest,
}

impl Kernel {
    fn measure(&self) -> io::Result<Digest> {
        let mut content: Box<dyn Read> = Box::new(File::open(&self.image)?);
        for module in &self.modules {
            content = Box::new(content.chain(File::open(module)?));
        }
        disk::hash(content)
    }
}

/// `kernel.json`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    package: String,
    package_digest: Digest,
    /// See [`Kernels::named`].
    named: Option<String>,
    modules: Vec<String>,
    digest: Digest,
}

impl Record {
    fn kernel(&self, directory: &Path) -> Kernel {
        let modules = self.modules.iter().map(|name| directory.join(name)).collect();
        Kernel { image: directory.join("image"), modules, digest: self.digest }
    }
}

/// The package for hosts without Debian's apt. Its name is its path in the security archive.
fn pinned(arch: Arch) -> Wanted {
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
    Wanted { name, digest: sha256.parse().expect("a constant"), size }
}

pub(crate) fn instructions(arch: Arch) -> String {
    let Wanted { name, digest, .. } = pinned(arch);
    format!(
        "Run `DYNOCAP_DEBIAN_ARCHIVE=URL dynocap doctor --fix` with the base URL of Debian's \
         security archive, or of a snapshot of it, that holds {name} ({digest}). Or download that \
         file, or any later linux-image-6.12.*-cloud-{}, and run `DYNOCAP_KERNEL_PACKAGE=FILE \
         dynocap doctor --fix`. Once is enough.",
        arch.debian()
    )
}

pub(crate) struct Kernels<'a> {
    cache: &'a Path,
    arch: Arch,
    sources: &'a Sources,
    pinned: Wanted,
}

impl<'a> Kernels<'a> {
    pub fn new(cache: &'a Path, arch: Arch, sources: &'a Sources) -> Self {
        Self { cache, arch, sources, pinned: pinned(arch) }
    }

    fn directory(&self) -> PathBuf {
        self.cache.join("kernels").join(self.arch.to_string())
    }

    /// Tells the package that the user names from any other, without reading it.
    fn named(&self) -> Option<String> {
        let package = self.sources.kernel_package.as_ref()?;
        let stamp = package.metadata().ok().map(|file| (file.size(), file.mtime()));
        Some(format!("{} {stamp:?}", package.display()))
    }

    /// The error that fetching would end in, where that is plain without trying.
    pub fn obstacle(&self) -> Option<RuntimeError> {
        let Sources { kernel_package, debian_archive, .. } = self.sources;
        let has_source =
            kernel_package.is_some() || debian_archive.is_some() || apt::is_installed();
        let reason = "it is not installed".into();
        (!has_source).then_some(RuntimeError::NoKernel { arch: self.arch, reason })
    }

    fn lock_path(&self) -> PathBuf {
        self.cache.join("kernels").join(format!("{}.lock", self.arch))
    }

    pub fn log_path(&self) -> PathBuf {
        self.lock_path().with_extension("log")
    }

    fn record(&self) -> Option<Record> {
        serde_json::from_slice(&fs::read(self.directory().join("kernel.json")).ok()?).ok()
    }

    /// The cached kernel, wherever it came from, unless the user now names another package.
    pub fn find(&self) -> Option<Kernel> {
        let (record, named) = (self.record()?, self.named());
        let kernel = record.kernel(&self.directory());
        let is_whole = kernel.image.exists() && kernel.modules.iter().all(|file| file.exists());
        (is_whole && (named.is_none() || named == record.named)).then_some(kernel)
    }

    pub fn verify(&self) -> Result<Option<Kernel>, RuntimeError> {
        let directory = self.directory();
        let is_sound = |r: Record| r.kernel(&directory).measure().is_ok_and(|d| d == r.digest);
        if directory.exists() && !self.record().is_some_and(is_sound) {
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
        let journal = Journal::create(&self.log_path(), report)?;
        self.install(&journal).await.inspect_err(|error| journal.log(error))
    }

    async fn install(&self, journal: &Journal) -> Result<Kernel, RuntimeError> {
        let downloads = Downloads::open(self.cache).await?;
        let scratch = tempfile::tempdir_in(downloads.directory());
        let scratch = scratch.map_err(failed("write to", downloads.directory()))?;
        let package = if let Some(package) = &self.sources.kernel_package {
            package.clone()
        } else if let Some(archive) = &self.sources.debian_archive {
            let archive = sources::base_url("DYNOCAP_DEBIAN_ARCHIVE", archive)?;
            let url = archive.join(&self.pinned.name).expect("a relative path");
            let meter = journal.step("Downloading the guest kernel", self.pinned.size);
            downloads.get(&self.pinned, &url, &meter).await?
        } else {
            journal.step("Downloading the guest kernel with apt", 0);
            let package = apt::download(self.arch, scratch.path(), journal).await;
            package.map_err(|reason| RuntimeError::NoKernel { arch: self.arch, reason })?
        };

        journal.step("Unpacking the guest kernel", 0);
        let (arch, named) = (self.arch, self.named());
        let (record, scratch) = blocking(move || {
            let record = unpack(&package, named, arch, &scratch.path().join("kernel"));
            (record, scratch)
        })
        .await;
        let (record, directory) = (record?, self.directory());
        self.discard()?;
        fs::rename(scratch.path().join("kernel"), &directory)
            .map_err(failed("write", &directory))?;
        journal.log(format_args!("{} is {}", record.package, record.digest));
        Ok(record.kernel(&directory))
    }
}

fn unpack(
    path: &Path,
    named: Option<String>,
    arch: Arch,
    into: &Path,
) -> Result<Record, RuntimeError> {
    let unusable = |source| RuntimeError::KernelPackage { path: path.to_owned(), source };
    let package_digest = File::open(path).and_then(disk::hash).map_err(unusable)?;
    let contents = package::read(path).map_err(unusable)?;
    let image = boot_image::unpack(&contents.boot_image, arch).map_err(unusable)?;
    let modules = contents.modules.in_load_order().map_err(unusable)?;

    let store = || {
        fs::create_dir(into)?;
        let mut record = Record {
            package: contents.release,
            package_digest,
            named,
            modules: modules.iter().map(|(name, _)| format!("{name}.ko")).collect(),
            digest: Digest([0; 32]),
        };
        let kernel = record.kernel(into);
        write_durably(&kernel.image, &image)?;
        for (path, (_, content)) in kernel.modules.iter().zip(&modules) {
            write_durably(path, content)?;
        }
        record.digest = kernel.measure()?;
        write_durably(&into.join("kernel.json"), &serde_json::to_vec_pretty(&record)?)?;
        Ok(record)
    };
    store().map_err(failed("write", into))
}
