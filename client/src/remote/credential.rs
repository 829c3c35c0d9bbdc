//! A client's credential: one PEM file with its key, its certificate and the host's authority.

use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use dynocap_proto::{ErrorCode, Failure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use sha2::{Digest, Sha256};

/// A credential is about 2 KiB. The limit stops a wrong path, such as a device, from being read
/// forever.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Credential {
    pub pem: String,
    /// TLS settings that trust only the host's certificate authority.
    pub tls: Arc<ClientConfig>,
    authority: CertificateDer<'static>,
}

impl Credential {
    pub fn read(path: &Path) -> Result<Self, Failure> {
        let read = || {
            let mut text = String::new();
            File::open(path)?.take(MAX_BYTES).read_to_string(&mut text)?;
            Self::parse(&text)
        };
        read().map_err(|cause| {
            // The user may have passed the credential's content in place of its path. Never print
            // that content.
            let path = path.to_string_lossy();
            let name = if path.contains("-----") { "that was named" } else { &*path };
            Failure::new(
                ErrorCode::InvalidUsage,
                format!("Cannot use the credential {name}: {cause}."),
                "Give the path of a file that `dynocap host issue` wrote on the host.",
            )
        })
    }

    fn parse(text: &str) -> Result<Self, Box<dyn Error>> {
        let lines = text.trim_start_matches('\u{feff}').lines();
        let pem: String = lines.flat_map(|line| [line.trim(), "\n"]).collect();
        // The parser's errors are discarded, because they quote the file.
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes());
        let key = key.map_err(|_| "it holds no whole private key")?;
        let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
        let [own, authority] = <[_; 2]>::try_from(chain.unwrap_or_default())
            .map_err(|_| "it must hold two certificates, the client's and then the authority's")?;
        let mut roots = RootCertStore::empty();
        roots.add(authority.clone())?;
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but needs no CMake")]
        let provider = rustls::crypto::ring::default_provider();
        let mut tls = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(vec![own], key)?;
        tls.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self { pem, tls: tls.into(), authority })
    }

    /// A short hash of the host's certificate authority, which identifies the host.
    pub fn authority_id(&self) -> String {
        hex::encode(&Sha256::digest(&self.authority)[..6])
    }
}
