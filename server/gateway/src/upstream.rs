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
use crate::policy::{Range, Refusal, range};
use crate::{Policy, Proxy, Reach, Roots};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The head start that each of a name's addresses gets over the next.
const STAGGER: Duration = Duration::from_millis(250);
/// The guest's own keep-alives end here, and a router on the way may forget a silent connection.
const KEEP_ALIVE: Duration = Duration::from_secs(60);
/// Behind a proxy the host's resolver often knows no outside name, and can be slow to say so.
const PROXIED_LOOK_UP_TIMEOUT: Duration = Duration::from_secs(2);
/// Each look-up holds one of the daemon's blocking threads.
const MAX_LOOK_UP_THREADS: usize = 16;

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

/// The host's network, as one user has set it up.
pub struct Network {
    proxies: Matcher,
    roots: Roots,
    reach: Reach,
    /// Parsing the roots takes milliseconds, and most sandboxes never need them.
    tls: OnceLock<ClientConfig>,
    look_up_threads: Arc<Semaphore>,
}

impl Network {
    pub fn new(proxy: &Proxy, roots: Roots, reach: Reach) -> Self {
        let look_up_threads = Arc::new(Semaphore::new(MAX_LOOK_UP_THREADS));
        Self { proxies: proxy.matcher(), roots, reach, tls: OnceLock::new(), look_up_threads }
    }

    /// Connects if the policy allows it. Where `http_proxy` applies, this is the connection to it.
    pub async fn connect(
        &self,
        policy: &Policy,
        to: &Destination,
    ) -> Result<Box<dyn Duplex>, ConnectError> {
        let connect = async {
            let Some(proxy) = self.proxy(policy, to) else {
                let addresses = self.addresses(policy, to).await?;
                return Ok(Box::new(race(addresses, to.port).await?) as Box<dyn Duplex>);
            };
            policy.admit(to)?;
            // The proxy resolves the name again. What the host can tell is still held against it.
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

    /// The proxy that takes whole requests for this destination, rather than a tunnel.
    pub fn http_proxy(&self, policy: &Policy, to: &Destination) -> Option<Intercept> {
        self.proxy(policy, to).filter(|_| to.port == 80)
    }

    /// Where the policy lets the destination be reached: at least one address, IPv4 first.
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
        patience: Duration,
    ) -> Result<Vec<IpAddr>, ConnectError> {
        policy.admit(to)?;
        let mut refusal = None;
        let mut addresses = self.look_up(policy, &to.host, patience).await;
        // The operator's package mirror may be private, unless the user has pinned it elsewhere.
        let is_mirror = policy.is_registry(to) && policy.pin(&to.host).is_none();
        let reach = if is_mirror { self.reach.max(Reach::Private) } else { self.reach };
        let admit = |at| {
            policy.admit_address(to, at)?;
            reach.covers(at).then_some(()).ok_or(Refusal::Reach(at))
        };
        addresses.retain(|&at| admit(at).map_err(|r| refusal = Some(r)).is_ok());
        addresses.sort_by_key(IpAddr::is_ipv6);
        if addresses.is_empty() {
            return Err(refusal.map_or(ConnectError::Unresolved, Into::into));
        }
        Ok(addresses)
    }

    /// Lets a mistyped name fail in the guest as it would on the host.
    pub async fn check_exists(&self, policy: &Policy, host: &Host) -> Result<(), ConnectError> {
        let is_proxied = |port| self.proxy(policy, &Destination { host: host.clone(), port });
        let exists = is_proxied(443).or_else(|| is_proxied(80)).is_some()
            || !self.look_up(policy, host, CONNECT_TIMEOUT).await.is_empty();
        exists.then_some(()).ok_or(ConnectError::Unresolved)
    }

    /// Starts TLS, and verifies that the server is `name`.
    pub async fn secure(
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
            Host::Address(address) => range(address.into()) == Range::Public,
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
        let stream = Box::new(race(addresses, uri.port_u16().unwrap_or(default_port)).await?);
        if is_tls { self.secure(stream, host, b"http/1.1").await } else { Ok(stream) }
    }

    async fn look_up(&self, policy: &Policy, host: &Host, patience: Duration) -> Vec<IpAddr> {
        match (policy.pin(host), host) {
            (Some(pinned), _) => vec![pinned],
            (None, Host::Address(address)) => vec![(*address).into()],
            (None, _) => self.resolve(host.to_string(), patience).await,
        }
    }

    /// Asks libc, which follows the host's hosts file, VPN and split DNS.
    ///
    /// The wait for a thread does not count against `patience`, or a guest could have the check of
    /// a proxied name skipped by keeping the threads busy.
    async fn resolve(&self, name: String, patience: Duration) -> Vec<IpAddr> {
        #[cfg(test)]
        crate::confine(name.parse::<IpAddr>().is_ok());
        let thread = self.look_up_threads.clone().acquire_owned().await;
        let resolve = move || {
            let _thread = thread;
            (name, 0).to_socket_addrs().into_iter().flatten().map(|found| found.ip()).collect()
        };
        let found = timeout(patience, tokio::task::spawn_blocking(resolve)).await;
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

async fn race(addresses: Vec<IpAddr>, port: u16) -> io::Result<TcpStream> {
    if addresses.is_empty() {
        return Err(io::Error::other(ConnectError::Unresolved));
    }
    #[cfg(test)]
    crate::confine(addresses.iter().all(IpAddr::is_loopback));
    let attempts = addresses.into_iter().zip(0..).map(|(address, rank)| {
        Box::pin(async move {
            if rank > 0 {
                tokio::time::sleep(STAGGER * rank).await;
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
    async fn busy_threads_do_not_use_up_the_patience_of_a_look_up() {
        let network = Network::new(&Proxy::default(), Roots::default(), Reach::default());
        let busy = network.look_up_threads.acquire_many(MAX_LOOK_UP_THREADS as u32).await;
        let look_up = network.resolve("127.0.0.1".into(), Duration::from_millis(1));
        assert!(timeout(Duration::from_millis(50), look_up).await.is_err(), "it gave up");
        drop(busy);
    }
}
