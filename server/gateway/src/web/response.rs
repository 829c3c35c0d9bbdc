//! Prepares a response's body for the removal of secrets.

use std::io;

use async_compression::tokio::bufread::GzipDecoder;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, Response};
use http_body_util::{BodyDataStream, BodyExt, BodyStream};
use hyper::body::Frame;
use tokio_util::io::{ReaderStream, StreamReader};

use super::{Body, body_of};
use crate::Secret;

/// A longer response is not searched for issued tokens, because the search needs the whole body.
const MAX_SEARCHED_BYTES: usize = 256 << 10;

/// Decompresses a response that the server compressed although it was asked not to. Fails for any
/// compression but gzip, because a secret in that response could not be redacted.
pub fn decompressed(mut response: Response<Body>) -> io::Result<Response<Body>> {
    let headers = response.headers_mut();
    match (&*codings(headers, CONTENT_ENCODING), &*codings(headers, TRANSFER_ENCODING)) {
        ("", "") => return Ok(response),
        ("gzip" | "x-gzip", "") => headers.remove(CONTENT_ENCODING),
        (content, transfer) => {
            return Err(io::Error::other(format!(
                "the response is compressed ({}), so it cannot be searched for secrets. The \
                 server must honour `Accept-Encoding: identity` or use gzip",
                format!("{content} {transfer}").trim(),
            )));
        }
    };
    Ok(response.map(|body| {
        let mut decoder = GzipDecoder::new(StreamReader::new(BodyDataStream::new(body)));
        decoder.multiple_members(true);
        body_of(ReaderStream::new(decoder).map_ok(Frame::data))
    }))
}

/// The codings in a header that change the body's bytes, separated by spaces.
fn codings(headers: &HeaderMap, name: HeaderName) -> String {
    let values = headers.get_all(name).iter().map(|value| value.as_bytes());
    let list = String::from_utf8_lossy(&Vec::from_iter(values).join(&b',')).to_lowercase();
    let codings = list.split(',').map(str::trim);
    Vec::from_iter(codings.filter(|name| !["", "identity", "chunked"].contains(name))).join(" ")
}

pub fn has_type(response: &Response<Body>, prefix: &str) -> bool {
    let value = response.headers().get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    value.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}

/// Reads a JSON body, and replaces the tokens in it that were issued in exchange for `secret`.
pub async fn without_issued_tokens(mut body: Body, secret: &Secret) -> io::Result<Body> {
    let (mut start, mut trailers) = (Vec::new(), None);
    while start.len() <= MAX_SEARCHED_BYTES
        && let Some(frame) = body.frame().await
    {
        match frame?.into_data() {
            Ok(data) => start.extend(data),
            Err(frame) => trailers = Some(frame),
        }
    }
    let rest = (start.len() > MAX_SEARCHED_BYTES).then(|| BodyStream::new(body));
    let start = Bytes::from(secret.hide_issued_tokens(&start).unwrap_or(start));
    let read = stream::iter([Frame::data(start)].into_iter().chain(trailers).map(Ok));
    Ok(body_of(read.chain(stream::iter(rest).flatten())))
}
