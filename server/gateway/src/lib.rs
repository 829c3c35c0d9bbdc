//! The userspace network gateway through which all of a sandbox's traffic leaves.
//!
//! The guest sees one router on an Ethernet link, but the gateway forwards no packets:
//!
//! - `link` terminates the guest's TCP connections in smoltcp, and yields byte streams and
//!   datagrams.
//! - `router` passes each frame to its connection, or starts a task for a new connection.
//! - `dns` gives every name a synthetic address, so the gateway knows which name a connection is
//!   for.
//! - `upstream` resolves that name on the host for each connection, and checks it against the
//!   `policy`.
//! - `connection` checks that the guest uses the same name in TLS or HTTP, and relays the bytes.
//! - `web` parses the HTTP requests where a `secret`, an interceptor or a check of the `Host`
//!   header requires it. To read HTTPS, it presents a certificate from the sandbox's own
//!   `authority`.

mod authority;
mod connection;
mod dns;
mod error;
mod gateway;
mod greeting;
mod host;
mod intercept;
mod issued;
mod link;
mod log;
mod policy;
mod reach;
mod roots;
mod route;
mod router;
mod scrub;
mod secret;
mod settings;
mod shared;
mod synthetic;
mod udp;
mod upstream;
mod web;

pub use authority::Authority;
pub use error::SettingsError;
pub use gateway::{Gateway, GuestFile};
pub use host::{HostPattern, Name};
pub use intercept::{Answer, Answers, Event, Events, InterceptFilter};
pub use link::{GATEWAY_ADDRESS, GUEST_ADDRESS, PREFIX_LENGTH};
pub use log::{Connection, Log, Outcome, Protocol};
pub use policy::{AddressClass, Mode, Policy, RefusalKind, classify};
pub use reach::Reach;
pub use roots::Roots;
pub use secret::Secret;
pub use settings::{Inherited, Proxy, Settings};
pub use upstream::{Dial, Duplex};

/// Locks a mutex and ignores poisoning. No panic in this crate can leave the locked state
/// inconsistent in a way that affects another task.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// The cryptography provider for all of the daemon's TLS.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds without CMake")]
pub fn cryptography() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Called before this crate opens a socket or looks up a name, so that a unit test sends nothing
/// beyond the loopback even if the policy is broken.
#[cfg(test)]
fn assert_loopback(is_loopback: bool) {
    assert!(is_loopback, "a unit test tried to reach beyond the loopback");
}

/// A configuration with a fixed seed, so that property tests use the same cases in every run.
#[cfg(test)]
fn seeded_config(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() }
}
