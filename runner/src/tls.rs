//! The cryptography provider for every TLS connection.

use rustls::crypto::CryptoProvider;

#[expect(deprecated, reason = "the other provider needs CMake to build")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Makes the provider the process's default, for libraries that build their own TLS configuration.
pub fn install_provider() {
    // Installing fails only if a provider is already installed.
    provider().install_default().ok();
}
