//! Serves clients on other machines.
//!
//! The `listener` asks the `Authority` which client a certificate belongs to. Each client gets its
//! own `client_services`, built around a `Caller`, so a handler cannot see what belongs to another
//! client. `pending_handshakes` limits the connections that have not authenticated yet.

mod client_services;
mod listener;
mod pending_handshakes;

pub use listener::Listener;
