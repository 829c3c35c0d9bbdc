//! The queue's address and credentials, and connecting with them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use dynobox_runner::tls;
use percent_encoding::percent_decode_str;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use url::Url;

use crate::error::ConnectError;

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// The client drops a connection after three unanswered pings.
const PING_INTERVAL: Duration = Duration::from_secs(3);
const RECONNECT_DELAY: Duration = Duration::from_millis(500);

/// How to reach the queue. This type has no `Debug`, because its URLs may hold a password.
pub struct Access {
    /// One URL, or the comma-separated URLs of a cluster.
    pub urls: String,
    /// A `.creds` file, or a file with an NKey seed.
    pub credentials: Option<PathBuf>,
    /// A file of CA certificates to trust instead of the system's roots.
    pub ca: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    /// The client certificate's private key, if the key is not in the certificate's file.
    pub key: Option<PathBuf>,
}

impl Access {
    /// Returns the client, which reconnects for as long as it lives, and the queue's address
    /// without any credentials, for use in messages.
    pub(crate) async fn connect(&self, log: fn(&str)) -> Result<(Client, String), ConnectError> {
        tls::install_provider();
        let mut options = ConnectOptions::new()
            .name("dynobox")
            .connection_timeout(CONNECT_LIMIT)
            .ping_interval(PING_INTERVAL)
            .reconnect_delay_callback(|tries| RECONNECT_DELAY * u32::from(tries > 1))
            .event_callback(move |event| async move {
                if matches!(event, Event::Connected | Event::Disconnected | Event::ServerError(_)) {
                    log(&format!("Queue: {event}"));
                }
            });
        let mut servers = Vec::new();
        for text in self.urls.split(',') {
            let url = parse(text)?;
            let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            options = match (url.username(), url.password()) {
                ("", None) => options,
                (token, None) => options.token(decoded(token)),
                (user, Some(password)) => {
                    options.user_and_password(decoded(user), decoded(password))
                }
            };
            let (host, port) = (url.host_str().unwrap_or_default(), url.port().unwrap_or(4222));
            servers.push(format!("{}://{host}:{port}", url.scheme()));
        }
        if let Some(path) = &self.credentials {
            options = with_credentials(options, path)?;
        }
        if self.ca.is_some() || self.certificate.is_some() {
            options = options.require_tls(true).tls_client_config(self.tls()?);
        }
        let shown = servers.join(",");
        let addresses: std::io::Result<Vec<ServerAddr>> =
            servers.iter().map(|s| s.parse()).collect();
        let connecting = options.connect(addresses.map_err(ConnectError::MalformedAddress)?);
        let limit = CONNECT_LIMIT * (servers.len() as u32 + 1);
        let connected = tokio::time::timeout(limit, connecting).await;
        match connected.unwrap_or_else(|_| Err(ConnectErrorKind::TimedOut.into())) {
            Ok(client) => Ok((client, shown)),
            Err(source) => Err(ConnectError::Connection { address: shown, source }),
        }
    }

    fn tls(&self) -> Result<ClientConfig, ConnectError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let config = ClientConfig::builder_with_provider(tls::provider().into())
            .with_safe_default_protocol_versions();
        let config = config.map_err(ConnectError::Tls)?.with_root_certificates(roots);
        let Some(certificate) = &self.certificate else { return Ok(config.with_no_client_auth()) };
        let path = self.key.as_ref().unwrap_or(certificate);
        let key = PrivateKeyDer::from_pem_slice(read(path)?.as_bytes())
            .map_err(|_| ConnectError::NoPrivateKey(path.clone()))?;
        config.with_client_auth_cert(certificates(certificate)?, key).map_err(|source| {
            ConnectError::UnusableKey {
                certificate: certificate.clone(),
                key: path.clone(),
                source,
            }
        })
    }
}

fn parse(text: &str) -> Result<Url, ConnectError> {
    let is_server = |url: &Url| {
        matches!(url.scheme(), "nats" | "tls")
            && url.has_host()
            && matches!(url.path(), "" | "/")
            && url.query().or(url.fragment()).is_none()
    };
    Url::parse(text.trim()).ok().filter(is_server).ok_or(ConnectError::MalformedUrl)
}

fn with_credentials(options: ConnectOptions, path: &Path) -> Result<ConnectOptions, ConnectError> {
    let text = read(path)?;
    match text.lines().find(|line| line.starts_with("SU")) {
        Some(seed) if !text.contains("JWT-") => Ok(options.nkey(seed.into())),
        _ => options
            .credentials(&text)
            .map_err(|source| ConnectError::MalformedCredentials { path: path.into(), source }),
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, ConnectError> {
    let text = read(path)?;
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| ConnectError::NoCertificate(path.into()))
}

/// Reads a text file, without a byte order mark or any whitespace around each line.
fn read(path: &Path) -> Result<String, ConnectError> {
    let text = fs::read_to_string(path);
    let text = text.map_err(|source| ConnectError::UnreadableFile { path: path.into(), source })?;
    Ok(text.trim_start_matches('\u{feff}').lines().flat_map(|line| [line.trim(), "\n"]).collect())
}
