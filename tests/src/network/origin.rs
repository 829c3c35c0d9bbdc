//! A web server that simulates the sites, APIs and proxies that a sandbox talks to.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::HeaderMap;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;

use super::routes::Site;

/// A request that arrived.
#[derive(Clone, Debug)]
pub struct Seen {
    /// The method and the target, as in the request line.
    pub line: String,
    pub headers: HeaderMap,
}

/// A server that speaks both HTTP and HTTPS on each of its ports. `routes` lists its responses.
pub struct Origin {
    runtime: Option<Runtime>,
    site: Arc<Site>,
    tls: TlsAcceptor,
    root: PathBuf,
}

impl Origin {
    /// Makes a server with a certificate for `names`. The certificate's new CA is written into
    /// `directory`.
    pub fn new(directory: &Path, names: &[&str]) -> Self {
        let (tls, root) = tls_acceptor(directory, names, &["h2", "http/1.1"]);
        Self { runtime: Some(Runtime::new().unwrap()), site: Arc::default(), tls, root }
    }

    /// The CA's certificate, for `--ca-cert`.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Listens on `address`, and returns the port.
    pub fn listen(&self, address: &str) -> u16 {
        let runtime = self.runtime.as_ref().unwrap();
        let _inside = runtime.enter();
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(address.parse::<SocketAddr>().unwrap()).unwrap();
        let listener = socket.listen(1024).unwrap();
        let port = listener.local_addr().unwrap().port();
        let (site, tls) = (self.site.clone(), self.tls.clone());
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(accept(site.clone(), tls.clone(), stream));
            }
        });
        port
    }

    /// The requests since the last call.
    pub fn take_seen(&self) -> Vec<Seen> {
        std::mem::take(&mut self.site.seen.lock().unwrap())
    }
}

impl Drop for Origin {
    /// Shuts the runtime down in the background, because a plain drop would panic in an async test.
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

/// Returns an acceptor with a certificate for `names`, and the path in `directory` of its new CA.
pub(crate) fn tls_acceptor(
    directory: &Path,
    names: &[&str],
    protocols: &[&str],
) -> (TlsAcceptor, PathBuf) {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "origin CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let root = directory.join("origin-ca.pem");
    std::fs::write(&root, issuer.pem()).unwrap();

    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(Vec::from_iter(names.iter().map(|n| n.to_string())));
    let chain = vec![params.unwrap().signed_by(&key, &issuer).unwrap().into()];
    #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
    let provider = rustls::crypto::ring::default_provider();
    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())
        .unwrap();
    config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
    (Arc::new(config).into(), root)
}

async fn accept(site: Arc<Site>, tls: TlsAcceptor, stream: TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let mut first = [0];
    stream.peek(&mut first).await?;
    if first == [0x16] {
        let stream = tls.accept(stream).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        serve(site, stream, is_http2).await;
    } else {
        serve(site, stream, false).await;
    }
    Ok(())
}

async fn serve(
    site: Arc<Site>,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    is_http2: bool,
) {
    let service = service_fn(move |request| site.clone().respond(request));
    let stream = TokioIo::new(stream);
    let _ = if is_http2 {
        http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
    } else {
        http1::Builder::new().serve_connection(stream, service).with_upgrades().await
    };
}
