//! Backends that start a machine and connect to its guest agent.
//!
//! A backend also copies a machine's disk and memory. Every other operation on a running machine goes
//! through the agent, with the same calls on every backend. The `vm` module holds the code that all
//! VM backends share.

mod agent;
mod backend;
mod console;
mod directory;
mod disk;
mod error;
mod factory;
#[cfg(target_os = "linux")]
mod ids;
mod kind;
mod machine;
#[cfg(target_os = "linux")]
mod namespace;
mod owned_tree;
mod process;
#[cfg(target_os = "linux")]
mod qemu;
#[cfg(target_os = "linux")]
mod qmp;
mod spawner;
mod spec;
mod store;
mod vm;
mod vz;
mod work_disk;

pub use backend::{Backend, Diagnosis};
pub use directory::remove_directory;
pub use dynocap_vz::{run_if_asked, signing};
pub use error::MachineError;
pub use factory::{backend, diagnose, host_has_subordinate_ids, start_spawners};
pub use kind::BackendKind;
pub use machine::Machine;
pub use owned_tree::{has_separate_ids, size_of_closed_tree};
pub use spec::{Kernel, MAX_MOUNTS, MachineSpec, Mount, SPARE_DELAY, SPARE_LIFE, Size};
pub use store::prune;
pub use work_disk::{sealed_layers, work_disk};
