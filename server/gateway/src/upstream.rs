//! The host's side of a connection: look-up, the address check, the user's proxy, and TLS.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures::future::{BoxFuture, select_ok};
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{Request, StatusCode};
use http_body_util::Empty;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustix::net::sockopt;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::host::{Destination, Host};
use crate::policy::{AddressClass, Refusal, classify};
use crate::{Policy, Proxy, Reach, Roots};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// When a name has several addresses, the delay between starting one attempt and the next.
const CONNECT_ATTEMPT_DELAY: Duration = Duration::from_millis(250);
/// The idle time before TCP keep-alives are sent. The guest's keep-alives stop at the gateway, and
/// a router on the way may drop an idle connection.
const KEEP_ALIVE: Duration = Duration::from_secs(60);
/// Behind a proxy, the host's resolver often cannot resolve external names and may be slow to fail.
const PROXIED_LOOK_UP_TIMEOUT: Duration = Duration::from_secs(2);
/// Each look-up holds one of the daemon's blocking threads.
const MAX_LOOK_UP_THREADS: usize = 16;

/// A byte stream that can be both read and written.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Opens a connection to the far end of a reverse forward.
pub type Dial = Arc<dyn Fn() -> BoxFuture<'static, io::Result<Box<dyn Duplex>>> + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the name does not resolve on the host")]
    Unresolved,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the proxy failed: {0}")]
    Proxy(io::Error),
    #[error("the proxy answered {0}")]
    ProxyStatus(StatusCode),
    #[error("TLS to the server failed: {0}")]
    Tls(io::Error),
}

/// The host's network, with one user's proxies and root certificates.
pub struct Network {
    proxies: Matcher,
    roots: Roots,
    reach: Reach,
    /// Built on first use, because parsing the roots takes milliseconds and most sandboxes never
    /// need them.
    tls: OnceLock<ClientConfig>,
    look_up_threads: Arc<Semaphore>,
}

impl Network {
    pub fn new(proxy: &Proxy, roots: Roots, reach: Reach) -> Self {
        let look_up_threads = Arc::new(Semaphore::new(MAX_LOOK_UP_THREADS));
        Self { proxies: proxy.matcher(), roots, reach, tls: OnceLock::new(), look_up_threads }
    }

    /// Connects to `to` if the policy allows it. If `http_proxy` returns a proxy for the
    /// destination, the result is a connection to that proxy.
    pub async fn connect(
        &self,
        policy: &Policy,
        to: &Destination,
    ) -> Result<Box<dyn Duplex>, ConnectError> {
        let connect = async {
            let Some(proxy) = self.proxy(policy, to) else {
                let addresses = self.addresses(policy, to).await?;
                return Ok(Box::new(connect_to_any(addresses, to.port).await?) as Box<dyn Duplex>);
            };
            policy.admit(to)?;
            // The proxy resolves the name itself. Even so, refuse the connection if the host
            // resolves the name only to forbidden addresses.
            if let Err(refused @ ConnectError::Refused(_)) =
                self.addresses_within(policy, to, PROXIED_LOOK_UP_TIMEOUT).await
            {
                return Err(refused);
            }
            let stream = self.connect_to_proxy(&proxy).await.map_err(ConnectError::Proxy)?;
            if to.port == 80 { Ok(stream) } else { tunnel(stream, &proxy, to).await }
        };
        timeout(CONNECT_TIMEOUT, connect).await.map_err(io::Error::from)?
    }

    /// The proxy for this destination, if that proxy takes plain HTTP requests instead of a tunnel.
    pub fn http_proxy(&self, policy: &Policy, to: &Destination) -> Option<Intercept> {
        self.proxy(policy, to).filter(|_| to.port == 80)
    }

    /// Returns the destination's addresses that the policy allows, IPv4 first. The list is never
    /// empty.
    pub async fn addresses(
        &self,
        policy: &Policy,
        to: &Destination,
    ) -> Result<Vec<IpAddr>, ConnectError> {
        self.addresses_within(policy, to, CONNECT_TIMEOUT).await
    }

    async fn addresses_within(
        &self,
        policy: &Policy,
        to: &Destination,
        time_limit: Duration,
    ) -> Result<Vec<IpAddr>, ConnectError> {
        policy.admit(to)?;
        let mut refusal = None;
        let mut addresses = self.look_up(policy, &to.host, time_limit).await;
        // The operator's package mirror may have a private address. The exception does not apply if
        // the user pinned the mirror's name to an address.
        let is_mirror = policy.is_registry(to) && policy.pin(&to.host).is_none();
        let reach = if is_mirror { self.reach.max(Reach::Private) } else { self.reach };
        let admit = |at| {
            policy.admit_address(to, at)?;
            reach.allows(at).then_some(()).ok_or(Refusal::Reach(at))
        };
        addresses.retain(|&at| admit(at).map_err(|r| refusal = Some(r)).is_ok());
        addresses.sort_by_key(IpAddr::is_ipv6);
        if addresses.is_empty() {
            return Err(refusal.map_or(ConnectError::Unresolved, Into::into));
        }
        Ok(addresses)
    }

    /// Checks that `host` resolves, so that a mistyped name fails in the guest as it would on the
    /// host. A name that goes through a proxy always passes.
    pub async fn check_exists(&self, policy: &Policy, host: &Host) -> Result<(), ConnectError> {
        let is_proxied = |port| self.proxy(policy, &Destination { host: host.clone(), port });
        let exists = is_proxied(443).or_else(|| is_proxied(80)).is_some()
            || !self.look_up(policy, host, CONNECT_TIMEOUT).await.is_empty();
        exists.then_some(()).ok_or(ConnectError::Unresolved)
    }

    /// Starts TLS, and verifies that the server is `name`.
    pub async fn start_tls(
        &self,
        stream: Box<dyn Duplex>,
        name: &str,
        protocol: &[u8],
    ) -> io::Result<Box<dyn Duplex>> {
        let mut config = self.tls.get_or_init(|| client_config(&self.roots)).clone();
        config.alpn_protocols = vec![protocol.to_vec()];
        let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        let handshake = TlsConnector::from(Arc::new(config)).connect(name, stream);
        Ok(Box::new(timeout(CONNECT_TIMEOUT, handshake).await??))
    }

    fn proxy(&self, policy: &Policy, to: &Destination) -> Option<Intercept> {
        let is_outside = match to.host {
            Host::Name(_) => policy.pin(&to.host).is_none(),
            Host::Address(address) => classify(address.into()) == AddressClass::Public,
            Host::Loopback => false,
        };
        let scheme = if to.port == 80 { "http" } else { "https" };
        self.proxies.intercept(&format!("{scheme}://{to}").parse().ok()?).filter(|_| is_outside)
    }

    async fn connect_to_proxy(&self, proxy: &Intercept) -> io::Result<Box<dyn Duplex>> {
        let uri = proxy.uri();
        let (is_tls, default_port) = match uri.scheme_str() {
            Some("http") => (false, 80),
            Some("https") => (true, 443),
            _ => return Err(io::Error::other("only http:// and https:// proxies are supported")),
        };
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let addresses = self.resolve(host.to_owned(), CONNECT_TIMEOUT).await;
        let stream =
            Box::new(connect_to_any(addresses, uri.port_u16().unwrap_or(default_port)).await?);
        if is_tls { self.start_tls(stream, host, b"http/1.1").await } else { Ok(stream) }
    }

    async fn look_up(&self, policy: &Policy, host: &Host, time_limit: Duration) -> Vec<IpAddr> {
        match (policy.pin(host), host) {
            (Some(pinned), _) => vec![pinned],
            (None, Host::Address(address)) => vec![(*address).into()],
            (None, _) => self.resolve(host.to_string(), time_limit).await,
        }
    }

    /// Resolves `name` with libc, which respects the host's hosts file, VPN and split DNS.
    ///
    /// The wait for a thread does not count against `time_limit`. Otherwise a guest could skip the
    /// address check of a proxied name by keeping the threads busy.
    async fn resolve(&self, name: String, time_limit: Duration) -> Vec<IpAddr> {
        #[cfg(test)]
        crate::assert_loopback(name.parse::<IpAddr>().is_ok());
        let thread = self.look_up_threads.clone().acquire_owned().await;
        let resolve = move || {
            let _thread = thread;
            (name, 0).to_socket_addrs().into_iter().flatten().map(|found| found.ip()).collect()
        };
        let found = timeout(time_limit, tokio::task::spawn_blocking(resolve)).await;
        found.ok().and_then(Result::ok).unwrap_or_default()
    }
}

fn client_config(roots: &Roots) -> ClientConfig {
    ClientConfig::builder_with_provider(crate::cryptography())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .with_root_certificates(roots.store())
        .with_no_client_auth()
}

/// Tries the addresses with staggered starts, and returns the first connection that succeeds.
async fn connect_to_any(addresses: Vec<IpAddr>, port: u16) -> io::Result<TcpStream> {
    if addresses.is_empty() {
        return Err(io::Error::other(ConnectError::Unresolved));
    }
    #[cfg(test)]
    crate::assert_loopback(addresses.iter().all(IpAddr::is_loopback));
    let attempts = addresses.into_iter().zip(0..).map(|(address, rank)| {
        Box::pin(async move {
            if rank > 0 {
                tokio::time::sleep(CONNECT_ATTEMPT_DELAY * rank).await;
            }
            TcpStream::connect((address, port)).await
        })
    });
    let stream = select_ok(attempts).await?.0;
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, KEEP_ALIVE)?;
    Ok(stream)
}

async fn tunnel(
    stream: Box<dyn Duplex>,
    proxy: &Intercept,
    to: &Destination,
) -> Result<Box<dyn Duplex>, ConnectError> {
    let failed = |error| ConnectError::Proxy(io::Error::other(error));
    let mut request = Request::connect(to.to_string()).header(HOST, to.to_string());
    if let Some(credentials) = proxy.basic_auth() {
        request = request.header(PROXY_AUTHORIZATION, credentials);
    }
    let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(failed)?;
    tokio::spawn(connection.with_upgrades());
    let response = sender.send_request(request).await.map_err(failed)?;
    if !response.status().is_success() {
        return Err(ConnectError::ProxyStatus(response.status()));
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(failed)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn waiting_for_a_thread_does_not_count_against_the_look_up_timeout() {
        let network = Network::new(&Proxy::default(), Roots::default(), Reach::default());
        let busy = network.look_up_threads.acquire_many(MAX_LOOK_UP_THREADS as u32).await;
        let look_up = network.resolve("127.0.0.1".into(), Duration::from_millis(1));
        assert!(timeout(Duration::from_millis(50), look_up).await.is_err(), "it gave up");
        drop(busy);
    }
}
