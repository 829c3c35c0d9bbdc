//! The settings that all of this crate's HTTP clients share.

use std::time::Duration;

use crate::error::{RuntimeError, causes};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
pub(crate) const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// Returns a client builder that uses the system's certificates and proxy settings.
pub(crate) fn client() -> reqwest::ClientBuilder {
    install_tls();
    reqwest::Client::builder()
        .user_agent(concat!("dynocap/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
}

#[allow(deprecated, reason = "the other provider needs CMake and minutes to build")]
pub(crate) fn install_tls() {
    // This fails only if a provider is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

pub(crate) fn unreachable(what: &str, error: &(dyn std::error::Error + 'static)) -> RuntimeError {
    RuntimeError::Download { what: what.to_owned(), reason: causes(error) }
}
