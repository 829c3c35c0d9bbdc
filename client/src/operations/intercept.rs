//! Watches and answers a sandbox's HTTP requests at its gateway.

use std::io;
use std::pin::pin;

use bytes::Bytes;
use dynocap_proto::v1::http_answer::Part;
use dynocap_proto::v1::intercept_http_request::Input;
use dynocap_proto::v1::intercept_http_response::Event;
use dynocap_proto::{ErrorCode, Failure, v1};
use futures::{Stream, StreamExt};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;

use crate::Client;
use crate::archive::CHUNK_BYTES;

/// How many parts of responses may wait to be sent.
const QUEUED_PARTS: usize = 4;

/// The requests to intercept, as host patterns.
#[derive(Default)]
pub struct InterceptFilter {
    /// Requests to these hosts are reported, and go to the real server.
    pub watch: Vec<String>,
    /// Requests to these hosts are reported, and wait for a [`Responder`].
    pub answer: Vec<String>,
    /// Whether the bodies of watched exchanges are reported. The body of a request that needs an
    /// answer is always reported.
    pub bodies: bool,
}

/// One step of an exchange, which is a request and its response.
pub enum ExchangeEvent {
    Request {
        head: RequestHead,
        needs_answer: bool,
    },
    RequestBody(Bytes),
    RequestEnd {
        is_complete: bool,
    },
    Response(Response<()>),
    /// The bytes are still compressed if the response has a `Content-Encoding`.
    ResponseBody(Bytes),
    /// This event comes without a `Response` if the server could not be reached.
    ResponseEnd {
        is_complete: bool,
    },
}

pub struct RequestHead {
    pub method: Method,
    /// The absolute URL. It is not an [`http::Uri`], because a guest can request a URL that is too
    /// long for that type.
    pub url: String,
    pub headers: HeaderMap,
}

/// The events of the intercepted exchanges. Dropping this value and the [`Responder`] ends the
/// interception.
pub struct Interception {
    events: tonic::Streaming<v1::InterceptHttpResponse>,
    stopped: CancellationToken,
    /// Keeps the request stream open, because the daemon ends the call when that stream ends.
    _answers: mpsc::Sender<Input>,
}

/// Answers the requests that need an answer. An answer is discarded if the guest no longer waits
/// for it, or if the interception has ended.
#[derive(Clone)]
pub struct Responder(mpsc::Sender<Input>);

impl Client {
    /// Intercepts the requests on the connections that the sandbox opens from now on. Once `stop`
    /// completes, the daemon reports the remaining events and ends the interception.
    pub async fn intercept(
        &self,
        sandbox: &str,
        InterceptFilter { watch, answer, bodies }: InterceptFilter,
        stop: impl Future + Send + 'static,
    ) -> Result<(Interception, Responder), Failure> {
        let start = v1::InterceptStart { sandbox: sandbox.into(), watch, answer, bodies };
        let ((answers, queued), stopped) = (mpsc::channel(QUEUED_PARTS), CancellationToken::new());
        let inputs =
            futures::stream::iter([Input::Start(start)]).chain(ReceiverStream::new(queued));
        let on_stop = stopped.clone();
        let requests = inputs
            .take_until(async move {
                stop.await;
                on_stop.cancel();
            })
            .map(|input| v1::InterceptHttpRequest { input: Some(input) });
        let mut events = self.network().intercept_http(requests).await?.into_inner();
        events.message().await?.ok_or_else(ended_early)?;
        Ok((Interception { events, stopped, _answers: answers.clone() }, Responder(answers)))
    }
}

impl Interception {
    /// Returns the next event with the id of its exchange, or `None` after the last event of a
    /// stopped interception. The events of concurrent exchanges are interleaved.
    pub async fn next(&mut self) -> Result<Option<(u64, ExchangeEvent)>, Failure> {
        while let Some(v1::InterceptHttpResponse { exchange, event }) =
            self.events.message().await?
        {
            let event = match event {
                Some(Event::Request(head)) => {
                    let needs_answer = head.needs_answer;
                    ExchangeEvent::Request {
                        head: request(head).ok_or_else(malformed)?,
                        needs_answer,
                    }
                }
                Some(Event::RequestBody(data)) => ExchangeEvent::RequestBody(data),
                Some(Event::RequestEnd(end)) => {
                    ExchangeEvent::RequestEnd { is_complete: end.error.is_empty() }
                }
                Some(Event::Response(head)) => {
                    ExchangeEvent::Response(response(head).ok_or_else(malformed)?)
                }
                Some(Event::ResponseBody(data)) => ExchangeEvent::ResponseBody(data),
                Some(Event::ResponseEnd(end)) => {
                    ExchangeEvent::ResponseEnd { is_complete: end.error.is_empty() }
                }
                Some(Event::Started(_)) | None => continue,
            };
            return Ok(Some((exchange, event)));
        }
        if self.stopped.is_cancelled() { Ok(None) } else { Err(ended_early()) }
    }
}

impl Responder {
    /// Sends a response. If the body yields an error, the guest's connection is reset there.
    pub async fn respond(
        &self,
        exchange: u64,
        response: Response<impl Stream<Item = io::Result<Bytes>>>,
    ) {
        let (head, body) = response.into_parts();
        let headers = Vec::from_iter(head.headers.iter().map(|(name, value)| v1::HttpHeader {
            name: name.to_string(),
            value: Bytes::copy_from_slice(value.as_bytes()),
        }));
        let head = v1::HttpResponseHead { status: head.status.as_u16().into(), headers };
        let sent = async {
            self.send(exchange, Part::Head(head)).await?;
            let mut body = pin!(body);
            while let Some(mut data) = body.next().await.transpose()? {
                while !data.is_empty() {
                    let chunk = data.split_to(data.len().min(CHUNK_BYTES));
                    self.send(exchange, Part::Body(chunk)).await?;
                }
            }
            io::Result::Ok(())
        };
        self.end(exchange, sent.await.err()).await;
    }

    /// Resets the guest's connection without a response.
    pub async fn reset(&self, exchange: u64) {
        self.end(exchange, Some(io::ErrorKind::ConnectionReset.into())).await;
    }

    async fn end(&self, exchange: u64, error: Option<io::Error>) {
        let error = error.map(|error| error.to_string()).unwrap_or_default();
        self.send(exchange, Part::End(v1::HttpEnd { error })).await.ok();
    }

    async fn send(&self, exchange: u64, part: Part) -> io::Result<()> {
        let answer = Input::Answer(v1::HttpAnswer { exchange, part: Some(part) });
        self.0.send(answer).await.map_err(io::Error::other)
    }
}

fn request(head: v1::HttpRequestHead) -> Option<RequestHead> {
    let (method, headers) = (head.method.parse().ok()?, header_map(head.headers)?);
    Some(RequestHead { method, url: head.url, headers })
}

fn response(head: v1::HttpResponseHead) -> Option<Response<()>> {
    let mut response = Response::new(());
    *response.status_mut() = StatusCode::from_u16(head.status.try_into().ok()?).ok()?;
    *response.headers_mut() = header_map(head.headers)?;
    Some(response)
}

fn header_map(headers: Vec<v1::HttpHeader>) -> Option<HeaderMap> {
    headers.into_iter().try_fold(HeaderMap::new(), |mut map, header| {
        let value = HeaderValue::from_maybe_shared(header.value).ok()?;
        map.try_append(HeaderName::try_from(header.name).ok()?, value).ok().map(|_| map)
    })
}

fn ended_early() -> Failure {
    Failure::new(
        ErrorCode::DaemonUnavailable,
        "The daemon stopped reporting the sandbox's requests.",
        "Run the command again.",
    )
}

fn malformed() -> Failure {
    Failure::new(
        ErrorCode::IncompatibleDaemon,
        "The daemon reported an HTTP message that is not valid.",
        "Run `dynocap doctor --fix`.",
    )
}
