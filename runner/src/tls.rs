//! The cryptography behind every TLS connection.

use rustls::crypto::CryptoProvider;

#[expect(deprecated, reason = "the other provider needs CMake to build")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// For the libraries that build their own configuration.
pub fn install_provider() {
    // It fails only if one is installed already.
    provider().install_default().ok();
}
