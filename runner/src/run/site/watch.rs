//! The messages by which a job's environment reports HTTP requests and asks for the responses of
//! mocks.

use std::collections::BTreeMap;

use tokio::sync::{mpsc, oneshot};

use super::SiteError;
use crate::dyno::HttpResponse;
use crate::evidence::HttpEvent;

pub struct HttpWatch {
    /// The variables that the harness needs for its requests to be seen.
    pub env: BTreeMap<String, String>,
    pub by_proxy: bool,
    /// This channel closes after `stop` is dropped and all earlier requests are reported.
    pub reports: mpsc::UnboundedReceiver<HttpReport>,
    pub stop: oneshot::Sender<()>,
}

pub enum HttpReport {
    /// Sent with a request, and again with the same id when its status is known.
    Seen(u64, HttpEvent),
    /// A chunk of a request's body. Chunks are sent only if bodies were asked for and the body is
    /// not compressed.
    Body(u64, bytes::Bytes),
    /// The request's body is complete.
    BodyEnd(u64),
    NeedsResponse(HttpRequest, oneshot::Sender<HttpResponse>),
    /// The watch failed, so requests may have been missed.
    Broken(SiteError),
}

/// The largest request body that a mock accepts. A larger request gets status 413.
pub const MAX_MOCKED_BODY: usize = 16 << 20;

#[derive(Debug)]
pub struct HttpRequest {
    pub method: String,
    pub url: String,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl HttpRequest {
    pub(super) fn new(event: &HttpEvent, fields: &http::HeaderMap) -> Self {
        let mut headers = BTreeMap::<_, String>::new();
        for (name, value) in fields {
            let joined = headers.entry(name.to_string()).or_default();
            *joined += if joined.is_empty() { "" } else { ", " };
            *joined += &String::from_utf8_lossy(value.as_bytes());
        }
        Self { method: event.method.clone(), url: event.url.clone(), headers, body: Vec::new() }
    }

    pub(super) async fn answer(self, reports: &mpsc::UnboundedSender<HttpReport>) -> HttpResponse {
        let bare = |status| HttpResponse { status, headers: BTreeMap::new(), body: String::new() };
        if self.body.len() > MAX_MOCKED_BODY {
            return bare(413);
        }
        let (reply, answer) = oneshot::channel();
        reports.send(HttpReport::NeedsResponse(self, reply)).ok();
        answer.await.unwrap_or_else(|_| bare(500))
    }
}
