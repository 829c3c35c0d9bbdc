//! Watches and answers a sandbox's requests at the gateway, which sees every client.

use std::collections::{BTreeMap, HashMap, HashSet};

use dynocap_client::archive::CHUNK_BYTES;
use dynocap_client::{Client, v1};
use futures::StreamExt;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use v1::http_answer::Part;
use v1::intercept_http_request::Input;
use v1::intercept_http_response::Event;

use crate::evidence::HttpEvent;
use crate::run::site::{HttpReport, HttpRequest, HttpWatch, MAX_MOCKED_BODY, SiteError};

pub async fn watch(client: &Client, start: v1::InterceptStart) -> Result<HttpWatch, SiteError> {
    let (sender, reports) = mpsc::unbounded_channel();
    let (stop, stopping) = oneshot::channel();
    let watch = HttpWatch { env: BTreeMap::new(), by_proxy: false, reports, stop };
    if start.watch.is_empty() && start.answer.is_empty() {
        return Ok(watch);
    }
    let reports_bodies = start.bodies;
    let (inputs, queued) = mpsc::unbounded_channel();
    inputs.send(Input::Start(start)).ok();
    // Once the request stream ends, the daemon sends its remaining events and ends the call.
    let requests = UnboundedReceiverStream::new(queued).take_until(stopping);
    let requests = requests.map(|input| v1::InterceptHttpRequest { input: Some(input) });
    let mut events = client.network().intercept_http(requests).await?.into_inner();
    events.message().await?.ok_or(SiteError::IncompleteAnswer)?;

    let mut exchanges = Exchanges {
        seen: HashMap::new(),
        mock_requests: HashMap::new(),
        reports_bodies,
        reported_bodies: HashSet::new(),
        reports: sender,
        inputs,
    };
    tokio::spawn(async move {
        while let Some(message) = events.next().await {
            match message {
                Ok(message) => exchanges.note(message),
                Err(status) => drop(exchanges.reports.send(HttpReport::Broken(status.into()))),
            }
        }
        if !exchanges.inputs.is_closed() {
            exchanges.reports.send(HttpReport::Broken(SiteError::IncompleteAnswer)).ok();
        }
    });
    Ok(watch)
}

struct Exchanges {
    /// The requests that have no response status yet.
    seen: HashMap<u64, HttpEvent>,
    /// The requests to mocks whose bodies are still arriving.
    mock_requests: HashMap<u64, HttpRequest>,
    reports_bodies: bool,
    /// The ids of the requests whose bodies are being reported.
    reported_bodies: HashSet<u64>,
    reports: mpsc::UnboundedSender<HttpReport>,
    inputs: mpsc::UnboundedSender<Input>,
}

impl Exchanges {
    fn note(&mut self, v1::InterceptHttpResponse { exchange, event }: v1::InterceptHttpResponse) {
        match event {
            Some(Event::Request(head)) => {
                let event =
                    HttpEvent { method: head.method, url: head.url, status: None, body: None };
                if self.reports_bodies && head.headers.iter().all(|h| h.name != "content-encoding")
                {
                    self.reported_bodies.insert(exchange);
                }
                if head.needs_answer {
                    let fields = head.headers.iter().map(|field| (&*field.name, &*field.value));
                    self.mock_requests.insert(exchange, HttpRequest::new(&event, fields));
                }
                self.reports.send(HttpReport::Seen(exchange, event.clone())).ok();
                self.seen.insert(exchange, event);
            }
            Some(Event::RequestBody(data)) => {
                if self.reported_bodies.contains(&exchange) {
                    self.reports.send(HttpReport::Body(exchange, data.clone())).ok();
                }
                let request = self.mock_requests.get_mut(&exchange);
                if let Some(request) =
                    request.filter(|request| request.body.len() <= MAX_MOCKED_BODY)
                {
                    request.body.extend(data);
                }
            }
            Some(Event::RequestEnd(end)) => {
                if self.reported_bodies.remove(&exchange) && end.error.is_empty() {
                    self.reports.send(HttpReport::BodyEnd(exchange)).ok();
                }
                if let Some(request) =
                    self.mock_requests.remove(&exchange).filter(|_| end.error.is_empty())
                {
                    tokio::spawn(answer(
                        exchange,
                        request,
                        self.reports.clone(),
                        self.inputs.clone(),
                    ));
                }
            }
            Some(Event::Response(head)) => {
                if let Some(event) = self.seen.remove(&exchange) {
                    let status = u16::try_from(head.status).ok();
                    self.reports
                        .send(HttpReport::Seen(exchange, HttpEvent { status, ..event }))
                        .ok();
                }
            }
            _ => {}
        }
    }
}

async fn answer(
    exchange: u64,
    request: HttpRequest,
    reports: mpsc::UnboundedSender<HttpReport>,
    inputs: mpsc::UnboundedSender<Input>,
) {
    let response = request.answer(&reports).await;
    let headers = response
        .headers
        .into_iter()
        .map(|(name, value)| v1::HttpHeader { name, value: value.into() });
    let head = Part::Head(v1::HttpResponseHead {
        status: response.status.into(),
        headers: headers.collect(),
    });
    let body =
        response.body.as_bytes().chunks(CHUNK_BYTES).map(|part| Part::Body(part.to_vec().into()));
    for part in [head].into_iter().chain(body).chain([Part::End(v1::HttpEnd::default())]) {
        inputs.send(Input::Answer(v1::HttpAnswer { exchange, part: Some(part) })).ok();
    }
}
