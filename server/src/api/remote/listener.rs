//! Accepts TCP connections, and serves the clients that present a valid credential.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dynocap_proto::Failure;
use http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::pki_types::CertificateDer;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Status;

use super::client_services::{ClientServices, MAX_CALLS};
use super::pending_handshakes::PendingHandshakes;
use crate::access::{Authority, Caller};
use crate::api::{Api, CONNECTION_WINDOW, STREAM_WINDOW};
use crate::error::{Error, Result};
use crate::home::Home;
use crate::record::{ClientName, ClientPolicy};

/// How long a connection may take to finish its handshake, or to receive the reason for a refusal.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(10);
/// A client is pinged after being idle this long, because a broken link gives no signal.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// How often an open connection's credential is checked, so that a revoked client's calls end.
const RECHECK: Duration = Duration::from_secs(1);

pub struct Listener {
    tcp: TcpListener,
    tls: TlsAcceptor,
    authority: Authority,
    policy: Arc<ClientPolicy>,
    home: Arc<Home>,
    clients: Mutex<HashMap<ClientName, Arc<ClientServices>>>,
}

impl Listener {
    pub async fn bind(address: &str, policy: ClientPolicy, home: Arc<Home>) -> Result<Self> {
        let authority = Authority::of_home(home.root());
        let tls = Arc::new(authority.tls()?).into();
        let tcp = TcpListener::bind(address).await.map_err(|error| {
            Error::usage(
                format!("Cannot listen on {address}: {error}."),
                "Give --listen an address of this host and a free port, such as 0.0.0.0:7443.",
            )
        })?;
        Ok(Self { tcp, tls, authority, policy: Arc::new(policy), home, clients: Mutex::default() })
    }

    pub fn address(&self) -> SocketAddr {
        self.tcp.local_addr().expect("it is bound")
    }

    pub async fn serve(self, api: Api, stop: CancellationToken) {
        let (this, mut pending, connections) =
            (Arc::new(self), PendingHandshakes::default(), TaskTracker::new());
        while let Some(accepted) = stop.run_until_cancelled(this.tcp.accept()).await {
            match accepted {
                Ok((tcp, peer)) => {
                    let slot = pending.enter(peer.ip());
                    let (this, api, stop) = (this.clone(), api.clone(), stop.clone());
                    connections.spawn(async move {
                        this.serve_connection(tcp, peer, slot, api, stop).await
                    });
                }
                Err(error) => {
                    // The daemon is probably out of descriptors, so an immediate retry would fail
                    // too.
                    tracing::warn!(%error, "could not accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
        connections.close();
        connections.wait().await;
    }

    async fn serve_connection(
        &self,
        tcp: TcpStream,
        peer: SocketAddr,
        slot: CancellationToken,
        api: Api,
        stop: CancellationToken,
    ) {
        let _leave = slot.clone().drop_guard();
        let admit = async {
            let tls = self.handshake(tcp, peer).await?;
            let certificate = tls.get_ref().1.peer_certificates()?.first()?.clone();
            match self.services_of(&certificate, &api).await.and_then(|g| Ok((g.connect()?, g))) {
                Ok((held, services)) => Some((tls, certificate, services, held)),
                Err(error) => {
                    tracing::info!(%peer, %error, "refused");
                    refuse(tls, error.into()).await;
                    None
                }
            }
        };
        let Some(Ok(Some((tls, certificate, services, _held)))) =
            slot.run_until_cancelled(timeout(ADMISSION_TIMEOUT, admit)).await
        else {
            return;
        };
        slot.cancel();
        self.serve_calls(tls, certificate, services, stop).await;
    }

    async fn handshake(&self, tcp: TcpStream, peer: SocketAddr) -> Option<TlsStream<TcpStream>> {
        tcp.set_nodelay(true).ok()?;
        match self.tls.accept(tcp).into_fallible().await {
            Ok(tls) => Some(tls),
            Err((error, mut tcp)) => {
                tracing::info!(%peer, %error, "refused");
                // Drain the input first. Closing with unread input resets the connection, and the
                // TLS alert could be lost.
                tcp.shutdown().await.ok()?;
                tokio::io::copy(&mut tcp, &mut tokio::io::sink()).await.ok().and(None)
            }
        }
    }

    async fn services_of(&self, certificate: &[u8], api: &Api) -> Result<Arc<ClientServices>> {
        let name = self.authority.client_of(certificate).await?.ok_or(Error::Revoked)?;
        let mut clients = self.clients.lock().unwrap();
        if !clients.contains_key(&name) {
            let caller = Caller::remote(name.clone(), self.policy.clone(), self.home.clone());
            clients.insert(
                name.clone(),
                Arc::new(ClientServices::new(caller.clone(), api.routes(caller)?)),
            );
        }
        Ok(clients[&name].clone())
    }

    async fn serve_calls(
        &self,
        tls: TlsStream<TcpStream>,
        certificate: CertificateDer<'static>,
        services: Arc<ClientServices>,
        stop: CancellationToken,
    ) {
        let service = service_fn(|request: Request<Incoming>| {
            let (authority, certificate, services) =
                (self.authority.clone(), certificate.clone(), services.clone());
            async move {
                let call = async {
                    authority.client_of(&certificate).await?.ok_or(Error::Revoked)?;
                    services.call(request).await
                };
                Ok::<_, Infallible>(call.await.unwrap_or_else(|e| Status::from(e).into_http()))
            }
        });
        let revoked = async {
            while !matches!(self.authority.client_of(&certificate).await, Ok(None)) {
                sleep(RECHECK).await;
            }
        };
        let mut connection = pin!(http().serve_connection(TokioIo::new(tls), service));
        tokio::select! {
            _ = &mut connection => {}
            () = revoked => {}
            () = stop.cancelled() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }
}

/// Answers every call with `failure`, because a TLS alert cannot carry a message.
async fn refuse(tls: TlsStream<TcpStream>, failure: Failure) {
    let service = service_fn(|_: Request<Incoming>| {
        let response = Status::from(failure.clone()).into_http::<tonic::body::Body>();
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let _ = http().serve_connection(TokioIo::new(tls), service).await;
}

fn http() -> http2::Builder<TokioExecutor> {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        // This limit is above `MAX_CALLS`, because a client that reaches the HTTP/2 limit queues
        // its calls silently instead of getting an error.
        .max_concurrent_streams(2 * MAX_CALLS)
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT);
    builder
}
