//! Serves clients on other machines.
//!
//! The `authority` says who a certificate belongs to. The `listener` gives each client services of
//! its own, built around a `Caller`, so a handler cannot see what is not that client's. The `gate`
//! stands before every call, and the `terms` are what the operator allows.

mod authority;
mod gate;
mod listener;
mod lobby;
mod terms;

pub use authority::{Authority, ClientName, Issued};
pub use listener::Listener;
pub use terms::{Permission, Quota, Terms};
