//! The interface between the daemon and the backends that start machines.

use std::path::Path;

use futures::future::BoxFuture;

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
