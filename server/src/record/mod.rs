//! Ids, names, phases, permissions and stored records. This module holds data and does no I/O.

mod client_policy;
mod name;
mod phase;
mod sandbox;

pub use self::client_policy::{Permission, Quota, Terms};
pub use self::name::{Name, SandboxId};
pub use self::phase::Phase;
pub use self::sandbox::{CommandRecord, MountPoint, Record, Setup, Task};
pub use crate::access::ClientName;
