//! The daemon. `api` turns gRPC calls into operations on `sandbox`es, which keep their records in
//! the `store`, start their machines through the `launcher`, and publish `result`s.

mod api;
mod caller;
mod capacity;
mod clock;
mod daemon;
mod disk_quota;
mod error;
mod guest;
pub mod heap;
mod home;
mod journal;
mod launcher;
mod layers;
mod network;
mod remote;
mod result;
mod sandbox;
mod source;
mod spare_import;
mod store;
mod uploads;

pub use daemon::{Config, run};
pub use remote::{Authority, ClientName, Issued, Permission, Quota, Terms};
pub use store::{RebuiltStore, StoreHealth, check_store, rebuild_store};
