//! Backends that start a machine and reach its agent.
//!
//! A backend does nothing else: whatever happens in a running machine goes through the agent, by
//! the same calls on every backend.

mod backend;
mod directory;
#[allow(dead_code, reason = "the backends use it")]
mod error;
mod machine;
mod spec;

pub use backend::{Backend, BackendKind, Diagnosis, backend, diagnose};
pub use directory::{prune, remove_directory};
pub use error::MachineError;
pub use machine::Machine;
pub use spec::{Kernel, MAX_MOUNTS, MachineSpec, Mount, Size};
