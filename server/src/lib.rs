//! The daemon. `api` turns gRPC calls into operations on `sandbox`es, which keep their records in
//! the `store`, start their machines through the `launcher`, and publish `result`s.

mod access;
mod api;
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
mod network;
mod record;
mod result;
mod sandbox;
mod source;
mod store;

pub use access::{Authority, Issued};
pub use daemon::{Config, run};
pub use record::{ClientName, Permission, Quota, Terms};
pub use store::{RebuiltStore, StoreHealth, check_store, rebuild_store};
