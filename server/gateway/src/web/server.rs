//! The real server behind a guest's HTTP connection.

use std::io;
use std::sync::Arc;

use http::header::PROXY_AUTHORIZATION;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::Mutex;

use super::{Body, HTTP2_SEND_BUFFER_BYTES, HTTP2_STREAM_WINDOW_BYTES, HTTP2_WINDOW_BYTES, Scheme};
use crate::greeting::Version;
use crate::route::Route;
use crate::upstream::{ConnectError, Duplex};

/// The connection to the real server, which is reopened if the server has closed it.
pub struct Server {
    route: Arc<Route>,
    version: Version,
    scheme: Scheme,
    state: Mutex<State>,
}

enum State {
    Closed,
    /// The connection was opened when the guest connected, and has not been used yet.
    Fresh(Box<dyn Duplex>),
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

pub enum SendError {
    /// Connecting failed, or the gateway withholds the response. The guest is told why.
    Connect(ConnectError),
    /// The exchange failed partway through.
    Broken(io::Error),
}

impl Server {
    pub fn new(
        route: Arc<Route>,
        stream: Option<Box<dyn Duplex>>,
        version: Version,
        scheme: Scheme,
    ) -> Self {
        Self {
            route,
            version,
            scheme,
            state: Mutex::new(stream.map_or(State::Closed, State::Fresh)),
        }
    }

    pub async fn send(
        &self,
        mut request: Request<Body>,
        url: &str,
    ) -> Result<Response<Incoming>, SendError> {
        let Route { shared, destination, .. } = &*self.route;
        if let Some(proxy) = shared.network.http_proxy(&shared.policy(), destination) {
            *request.uri_mut() = url.parse().map_err(|e| SendError::Broken(io::Error::other(e)))?;
            if let Some(credentials) = proxy.basic_auth() {
                request.headers_mut().insert(PROXY_AUTHORIZATION, credentials.clone());
            }
        }
        let mut state = self.state.lock().await;
        let is_ready = match &mut *state {
            State::Http1(sender) => sender.ready().await.is_ok(),
            State::Http2(sender) => sender.ready().await.is_ok(),
            State::Closed | State::Fresh(_) => false,
        };
        if !is_ready {
            let previous = std::mem::replace(&mut *state, State::Closed);
            *state = self.open(previous).await.map_err(SendError::Connect)?;
        }
        let response = match &mut *state {
            State::Http1(sender) => futures::future::Either::Left(sender.send_request(request)),
            State::Http2(sender) => futures::future::Either::Right(sender.send_request(request)),
            State::Closed | State::Fresh(_) => unreachable!("`open` returns a sender"),
        };
        drop(state);
        response.await.map_err(|error| SendError::Broken(io::Error::other(error)))
    }

    /// Starts HTTP on the unused connection, or else on a new one. The spawned task ends once the
    /// sender and all bodies are dropped.
    async fn open(&self, previous: State) -> Result<State, ConnectError> {
        let mut stream = match previous {
            State::Fresh(stream) => stream,
            _ => self.route.connect().await?,
        };
        if self.scheme == Scheme::Https {
            let name = self.route.destination.host.to_string();
            let secured = self.route.shared.network.start_tls(stream, &name, self.version.alpn());
            stream = secured.await.map_err(ConnectError::Tls)?;
        }
        let stream = TokioIo::new(stream);
        Ok(match self.version {
            Version::Http1 => {
                let handshake = http1::Builder::new().preserve_header_case(true).handshake(stream);
                let (sender, connection) = handshake.await.map_err(io::Error::other)?;
                tokio::spawn(connection.with_upgrades());
                State::Http1(sender)
            }
            Version::Http2 => {
                let handshake = http2::Builder::new(TokioExecutor::new())
                    .max_send_buf_size(HTTP2_SEND_BUFFER_BYTES)
                    .initial_stream_window_size(HTTP2_STREAM_WINDOW_BYTES)
                    .initial_connection_window_size(HTTP2_WINDOW_BYTES)
                    .handshake(stream);
                let (sender, connection) = handshake.await.map_err(io::Error::other)?;
                tokio::spawn(connection);
                State::Http2(sender)
            }
        })
    }
}
