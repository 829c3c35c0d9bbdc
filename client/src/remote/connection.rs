//! Opens the TLS connection to a remote host, and explains why connecting failed.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use dynocap_proto::{ErrorCode, Failure};
use hyper_util::rt::TokioIo;
use rustls::{AlertDescription, CertificateError};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::transport::{Channel, Endpoint};

use super::Host;
use super::credential::Credential;

/// The time limit for the DNS look-up, the TCP connection and the TLS handshake together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A broken network gives no error, so the host is pinged after this long without traffic.
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// How long a ping may take. A ping queues behind upload data, so this limit also sets the slowest
/// usable network.
const PING_TIMEOUT: Duration = Duration::from_secs(20);

/// A separate runtime, which answers the host's pings while the command is blocked, for example by
/// a pager.
static BACKGROUND: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());

pub async fn connect(
    endpoint: Endpoint,
    host: Host,
    credential: Credential,
) -> Result<Channel, Failure> {
    let background = BACKGROUND.as_ref().map_err(|cause| {
        let message = format!("Cannot start a thread: {cause}.");
        Failure::new(ErrorCode::OperationFailed, message, "Raise the limit on processes.")
    })?;
    let connect = async move {
        let tls = TlsConnector::from(credential.tls);
        let mut first = Some(dial(&host, &tls).await?);
        let connector = tower::service_fn(move |_| {
            let (first, host, tls) = (first.take(), host.clone(), tls.clone());
            async move {
                match first {
                    Some(stream) => Ok(TokioIo::new(stream)),
                    None => dial(&host, &tls).await.map(TokioIo::new),
                }
            }
        });
        let endpoint =
            endpoint.http2_keep_alive_interval(PING_INTERVAL).keep_alive_timeout(PING_TIMEOUT);
        Ok(endpoint.connect_with_connector_lazy(connector))
    };
    background.spawn(connect).await.expect("connecting does not panic")
}

async fn dial(host: &Host, tls: &TlsConnector) -> Result<BufReader<TlsStream<TcpStream>>, Failure> {
    let dial = async {
        let tcp = TcpStream::connect(host.address()).await?;
        tcp.set_nodelay(true)?;
        let mut stream = BufReader::new(tls.connect(host.server.clone(), tcp).await?);
        // In TLS 1.3, the client learns that its certificate was rejected only when it first reads
        // from the host.
        match stream.fill_buf().await? {
            [] => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(stream),
        }
    };
    let silent =
        |_| Err(io::Error::other(format!("no answer in {} seconds", CONNECT_TIMEOUT.as_secs())));
    timeout(CONNECT_TIMEOUT, dial)
        .await
        .unwrap_or_else(silent)
        .map_err(|cause| explain(host, &cause))
}

fn explain(host: &Host, cause: &io::Error) -> Failure {
    use AlertDescription::{
        AccessDenied, BadCertificate, CertificateExpired, DecryptError, UnknownCA,
    };
    use CertificateError::{NotValidForName, NotValidForNameContext, UnknownIssuer};
    use rustls::Error::{AlertReceived, InvalidCertificate};

    let address = host.address();
    let refused = |message: String, recovery: &str| {
        Failure::new(ErrorCode::Unauthenticated, message, recovery)
    };
    let reissue = "Ask the host's operator for a credential from `dynocap host issue`.";
    match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => refused(
            format!("The host at {address} has no certificate for that name: {cause}."),
            "Connect by a name that it has, or add this one there with `dynocap host init --name`.",
        ),
        Some(InvalidCertificate(UnknownIssuer)) => refused(
            format!("The host at {address} is not the one that issued this credential."),
            &format!("Check the address. {reissue}"),
        ),
        Some(InvalidCertificate(_)) => refused(
            format!("The host at {address} cannot be trusted: {cause}."),
            "Check this machine's clock. On the host, `dynocap host init` renews the certificate.",
        ),
        Some(AlertReceived(
            AccessDenied | BadCertificate | CertificateExpired | DecryptError | UnknownCA,
        )) => refused(format!("The host at {address} refused this credential: {cause}."), reissue),
        _ => Failure::new(
            ErrorCode::DaemonUnavailable,
            format!("Cannot reach the host at {address}: {cause}."),
            "Check the address and the network, and that `dynocapd --listen` runs there.",
        ),
    }
}
