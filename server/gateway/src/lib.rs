//! The userspace network gateway through which all of a sandbox's traffic leaves.
//!
//! The guest sees one router on an Ethernet link. Behind it there is no forwarding of packets:
//!
//! - `link` ends the guest's TCP connections in smoltcp, and hands over byte streams and datagrams.
//! - `dns` gives every name a stand-in address. A connection to one is thereby a connection to a
//!   name, which `upstream` resolves on the host, and checks against the `policy`, each time.
//! - `connection` compares the name that the guest then uses in TLS or HTTP, and relays the bytes.
//! - `web` reads the requests themselves where it must: for a `secret`, an interceptor, or a
//!   `Host` header. It poses as the server under the sandbox's own `authority`.

mod authority;
mod connection;
mod dns;
mod gateway;
mod greeting;
mod host;
mod link;
mod log;
mod policy;
mod reach;
mod roots;
mod secret;
mod settings;
mod udp;
mod upstream;
mod web;

pub use gateway::{Gateway, GuestFile};
pub use host::{HostPattern, Name};
pub use link::{GATEWAY_ADDRESS, GUEST_ADDRESS, PREFIX_LENGTH};
pub use log::{Connection, Log, Outcome, Protocol};
pub use policy::{Mode, Policy, Refusal};
pub use reach::Reach;
pub use roots::Roots;
pub use secret::Secret;
pub use settings::{Proxy, Settings, SettingsError};
pub use upstream::{Dial, Duplex};
pub use web::intercept::{Answer, Answers, Event, Events, Interest};

/// Locks state that no panic can leave half-changed in a way that matters to anyone else.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// What all of the daemon's TLS is done with.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds without CMake")]
pub fn cryptography() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Stands before each of the crate's sockets and look-ups, so that a unit test sends nothing beyond
/// the loopback even if the policy is broken.
#[cfg(test)]
fn confine(stays_here: bool) {
    assert!(stays_here, "a unit test tried to reach beyond the loopback");
}

/// Property tests draw the same cases in every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() }
}
