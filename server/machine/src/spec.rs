//! The description of a machine to start.

use std::path::PathBuf;
use std::time::Duration;

use dynocap_layer::{Digest, Layer};
use dynocap_proto::guest;
use serde::{Deserialize, Serialize};

/// How many layers a machine can mount besides its runtime.
pub const MAX_MOUNTS: usize = 4;
/// A spare is made only when starts have paused, so that it slows neither them nor a first command.
pub const SPARE_DELAY: Duration = Duration::from_secs(1);
pub const SPARE_LIFE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Size {
    pub cpus: u32,
    pub memory_mib: u32,
    pub disk_gib: u32,
}

#[derive(Clone, Debug)]
pub struct Kernel {
    /// Uncompressed.
    pub image: PathBuf,
    /// Uncompressed, in load order.
    pub modules: Vec<PathBuf>,
    pub digest: Digest,
}

#[derive(Clone)]
pub struct Mount {
    pub layer: Layer,
    /// Absolute, in the guest.
    pub path: Vec<u8>,
    pub kind: guest::MountKind,
}

#[derive(Clone)]
pub struct MachineSpec {
    /// Exists, and holds the machine's work disk and console log. A disk found there is resumed.
    pub directory: PathBuf,
    /// Needed if [`crate::BackendKind::needs_kernel`].
    pub kernel: Option<Kernel>,
    pub runtime: Layer,
    /// A runtime that has `mke2fs`, to make the blank disk if none of this size is cached.
    pub formatter: Layer,
    /// At most [`MAX_MOUNTS`].
    pub mounts: Vec<Mount>,
    pub size: Size,
    /// Boot, even where a template could be restored.
    pub cold: bool,
    /// Where the backend may keep a spare for the next machine like this one. It must be on the
    /// file system of `directory`.
    pub spares: Option<PathBuf>,
    pub hostname: String,
    /// Absent: loopback only.
    pub interface: Option<guest::Interface>,
    pub files: Vec<guest::File>,
}
