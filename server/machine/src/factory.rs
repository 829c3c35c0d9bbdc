//! Creates or diagnoses the backend of a given kind.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use crate::{Backend, BackendKind, Diagnosis, MachineError};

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

/// Starts the threads from which machines are started, which otherwise start with the first machine.
/// They last as long as this process, and so does the descriptor of QEMU's seccomp listener.
pub fn start_spawners() {
    LazyLock::force(&crate::spawner::UNFILTERED);
    #[cfg(target_os = "linux")]
    LazyLock::force(&crate::qemu::SPAWNER);
}

/// Reports whether and how a backend can run. The call changes nothing, but blocks briefly.
pub fn diagnose(kind: BackendKind, cache: &Path) -> Result<Diagnosis, MachineError> {
    match kind {
        #[cfg(target_os = "linux")]
        BackendKind::Qemu => crate::qemu::Qemu::new(cache)?.diagnose(),
        #[cfg(target_os = "linux")]
        BackendKind::Namespace => crate::namespace::Namespace::new(cache)?.diagnose(),
        #[cfg(target_os = "macos")]
        BackendKind::Vz => Ok(crate::vz::Vz::new(cache)?.diagnose()),
        _ => Err(not_on_this_host(kind)),
    }
}

/// Whether the users of a `namespace` sandbox can have separate ids. The call blocks briefly.
pub fn host_has_subordinate_ids() -> bool {
    #[cfg(target_os = "linux")]
    return crate::ids::SubordinateIds::map().is_ok();
    #[cfg(not(target_os = "linux"))]
    false
}

fn not_on_this_host(backend: BackendKind) -> MachineError {
    let needs = if backend == BackendKind::Vz { "macOS" } else { "Linux" };
    MachineError::Unavailable {
        backend,
        reason: format!("it needs {needs}"),
        remedy: format!("Use `--backend {}`.", BackendKind::host_default()),
    }
}
