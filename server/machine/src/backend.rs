//! The interface between the daemon and the backends that start machines.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::{Machine, MachineError, MachineSpec};

pub trait Backend: Send + Sync {
    /// Starts and configures a machine. Dropping the future stops anything that it has started.
    fn start(&self, spec: MachineSpec) -> BoxFuture<'_, Result<Machine, MachineError>>;

    /// Copies the work disk between two machine directories. The source must be frozen or stopped.
    fn copy_disk(&self, from: &Path, to: &Path) -> BoxFuture<'_, Result<(), MachineError>>;

    /// Stops the spare machines that are waiting for a sandbox, if this backend keeps any.
    fn drop_spares(&self) {}

    /// The size of the largest IP packet that the network link carries.
    fn mtu(&self) -> u32;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackendKind {
    Qemu,
    Vz,
    Namespace,
}

impl BackendKind {
    pub const ALL: [Self; 3] = [Self::Qemu, Self::Vz, Self::Namespace];

    pub fn host_default() -> Self {
        if cfg!(target_os = "macos") { Self::Vz } else { Self::Qemu }
    }

    pub fn needs_kernel(self) -> bool {
        self != Self::Namespace
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Qemu => "qemu",
            Self::Vz => "vz",
            Self::Namespace => "namespace",
        }
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

impl FromStr for BackendKind {
    type Err = MachineError;

    fn from_str(name: &str) -> Result<Self, MachineError> {
        Self::ALL.into_iter().find(|kind| kind.as_str() == name).ok_or_else(|| {
            MachineError::Unsupported(format!(
                "there is no backend {name:?}; the backends are qemu, vz and namespace"
            ))
        })
    }
}

/// How a backend would run on this host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnosis {
    /// The name that [`Machine::accelerator`] would return.
    pub accelerator: String,
    /// One sentence that says how the backend would run, and why.
    pub detail: String,
    /// Advice for the user, if the backend runs but has a drawback on this host.
    pub remedy: Option<String>,
}

/// Creates a backend, which is cheap. Fails if this host cannot run the backend.
pub fn backend(kind: BackendKind, cache: &Path) -> Result<Arc<dyn Backend>, MachineError> {
    match kind {
        #[cfg(target_os = "linux")]
        BackendKind::Qemu => Ok(Arc::new(crate::qemu::Qemu::new(cache)?)),
        #[cfg(target_os = "linux")]
        BackendKind::Namespace => Ok(Arc::new(crate::namespace::Namespace::new(cache)?)),
        #[cfg(target_os = "macos")]
        BackendKind::Vz => Ok(Arc::new(crate::vz::Vz::new(cache)?)),
        _ => Err(not_on_this_host(kind)),
    }
}

/// Reports whether and how a backend can run. The call changes nothing, but blocks briefly.
pub fn diagnose(kind: BackendKind, cache: &Path) -> Result<Diagnosis, MachineError> {
    match kind {
        #[cfg(target_os = "linux")]
        BackendKind::Qemu => Ok(crate::qemu::Qemu::new(cache)?.diagnose()),
        #[cfg(target_os = "linux")]
        BackendKind::Namespace => crate::namespace::Namespace::new(cache)?.diagnose(),
        #[cfg(target_os = "macos")]
        BackendKind::Vz => Ok(crate::vz::Vz::new(cache)?.diagnose()),
        _ => Err(not_on_this_host(kind)),
    }
}

fn not_on_this_host(backend: BackendKind) -> MachineError {
    let needs = if backend == BackendKind::Vz { "macOS" } else { "Linux" };
    MachineError::Unavailable {
        backend,
        reason: format!("it needs {needs}"),
        remedy: format!("Use `--backend {}`.", BackendKind::host_default()),
    }
}
