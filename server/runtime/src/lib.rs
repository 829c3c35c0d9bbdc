//! Assembles runtime images and fetches the guest kernel, without root or a container engine.
//!
//! A runtime is one layer, written directly from conda-forge's packages (`conda`) or from an OCI
//! image (`image`). A new runtime is a [`Candidate`] until a guest has run its check script, and is
//! then published by a single rename (`slot`). Several daemons may share the cache.

mod arch;
mod candidate;
mod catalog;
mod check;
mod compression;
mod conda;
mod disk;
mod download;
mod error;
mod http;
mod image;
mod kernel;
mod lock;
mod name;
mod progress;
mod registries;
mod runtimes;
mod slot;
mod sources;
mod spec;
mod system;
mod tree;

#[cfg(test)]
mod loopback;

pub use arch::Arch;
pub use candidate::{Assembled, Candidate};
pub use catalog::detect;
pub use error::RuntimeError;
pub use kernel::Kernel;
pub use name::{MalformedName, RuntimeName};
pub use progress::{Progress, Report};
pub use runtimes::Runtimes;
pub use slot::{Input, Manifest, Runtime};
pub use spec::RuntimeSpec;
pub use system::HOSTNAME;

use sources::Sources;
use system::CA_BUNDLE;
