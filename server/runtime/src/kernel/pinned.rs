//! The Debian package that supplies the kernel on a host where nothing else does.

use url::Url;

use crate::Arch;
use crate::download::ExpectedFile;

/// Debian's snapshot archive keeps every file for good, and serves each one under its SHA-1.
const SNAPSHOT_FILES: &str = "https://snapshot.debian.org/file/";

pub(super) struct Pinned {
    /// The file's `name` is its path in Debian's security archive.
    pub file: ExpectedFile,
    pub snapshot_url: Url,
}

impl Pinned {
    pub fn of(arch: Arch) -> Self {
        let (sha1, sha256, size) = match arch {
            Arch::X86_64 => (
                "1cce891b7f94c1ff5c8d1be6a02721331f26d145",
                "sha256:95d806d878289b463e581b1e8c186bb657f336befb09d0b89f61955132b5b099",
                34_455_688,
            ),
            Arch::Aarch64 => (
                "f4bda494ac12ab5c02f99ef93e5de7e11a03a696",
                "sha256:66e339f3920d3978ff612ead28147de8594b1c98fcae798b1028faa9280c01d8",
                28_494_628,
            ),
        };
        let arch = arch.debian();
        let name = format!(
            "pool/updates/main/l/linux-signed-6.12-{arch}/\
             linux-image-6.12.122+deb12-cloud-{arch}_6.12.122-1~deb12u1_{arch}.deb"
        );
        Self {
            file: ExpectedFile { name, digest: sha256.parse().expect("a constant"), size },
            snapshot_url: format!("{SNAPSHOT_FILES}{sha1}").parse().expect("a constant"),
        }
    }

    /// What to do if the download fails.
    pub fn instructions(&self) -> String {
        format!(
            "Try again, because the archive limits requests. Or download {} on another machine, and \
             run `DYNOCAP_KERNEL_PACKAGE=FILE dynocap doctor --fix` once.",
            self.snapshot_url
        )
    }
}
