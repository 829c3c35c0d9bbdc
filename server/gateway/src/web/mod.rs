//! Serves a guest's HTTP connection request by request, and streams every body.

pub mod intercept;
pub mod scrub;
mod server;
mod session;
mod tap;

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::Stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};

use crate::connection::Route;
use crate::greeting::Version;
use crate::upstream::Duplex;
use server::Server;
use session::Session;

const MAX_HTTP2_STREAMS: u32 = 100;

type Body = UnsyncBoxBody<Bytes, io::Error>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
}

/// `guest` is already past TLS. `server`, if there is one, is not.
pub async fn serve(
    route: Arc<Route>,
    guest: Box<dyn Duplex>,
    server: Option<Box<dyn Duplex>>,
    version: Version,
    scheme: Scheme,
) -> io::Result<()> {
    let server = Server::new(route.clone(), server, version, scheme);
    let session = Arc::new(Session::new(route, server, scheme));
    let service = service_fn(|request| session.clone().exchange(request));
    let guest = TokioIo::new(guest);
    match version {
        Version::Http1 => {
            let mut builder = http1::Builder::new();
            builder.preserve_header_case(true).auto_date_header(false);
            builder.serve_connection(guest, service).with_upgrades().await
        }
        Version::Http2 => {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.max_concurrent_streams(MAX_HTTP2_STREAMS).auto_date_header(false);
            builder.serve_connection(guest, service).await
        }
    }
    .map_err(io::Error::other)?;
    session.carry_upgrade().await
}

fn body_of(frames: impl Stream<Item = io::Result<Frame<Bytes>>> + Send + 'static) -> Body {
    StreamBody::new(frames).boxed_unsync()
}
