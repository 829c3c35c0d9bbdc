//! Serves a guest's HTTP connection request by request, and streams every body.

mod response;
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

use crate::greeting::Version;
use crate::route::Route;
use crate::upstream::Duplex;
use server::Server;
use session::Session;

// These limits bound memory. Each side of an HTTP/2 connection buffers at most its window, plus a
// send buffer and one 16 KiB frame for each stream, which is 3 MiB in total. hyper's defaults would
// allow over 40 MiB.
const MAX_HTTP2_STREAMS: u32 = 64;
const HTTP2_SEND_BUFFER_BYTES: usize = 16 * 1024;
const HTTP2_STREAM_WINDOW_BYTES: u32 = 256 * 1024;
const HTTP2_WINDOW_BYTES: u32 = 1024 * 1024;

type Body = UnsyncBoxBody<Bytes, io::Error>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
}

/// Serves HTTP on one connection. For HTTPS, `guest` has completed its TLS handshake, but `server`
/// has not started one.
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
            builder
                .max_concurrent_streams(MAX_HTTP2_STREAMS)
                .max_send_buf_size(HTTP2_SEND_BUFFER_BYTES)
                .initial_stream_window_size(HTTP2_STREAM_WINDOW_BYTES)
                .initial_connection_window_size(HTTP2_WINDOW_BYTES)
                .auto_date_header(false);
            builder.serve_connection(guest, service).await
        }
    }
    .map_err(io::Error::other)?;
    session.relay_upgraded().await
}

fn body_of(frames: impl Stream<Item = io::Result<Frame<Bytes>>> + Send + 'static) -> Body {
    StreamBody::new(frames).boxed_unsync()
}
