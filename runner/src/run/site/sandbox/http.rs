//! Watches and answers a sandbox's requests at the gateway, which sees every client.

use std::collections::{BTreeMap, HashMap, HashSet};

use dynocap_client::Client;
use dynocap_client::intercept::{ExchangeEvent, InterceptFilter, RequestHead, Responder};
use futures::stream;
use tokio::sync::{mpsc, oneshot};

use crate::dyno::HttpResponse;
use crate::evidence::HttpEvent;
use crate::run::site::{HttpReport, HttpRequest, HttpWatch, MAX_MOCKED_BODY, SiteError};

pub async fn watch(
    client: &Client,
    sandbox: &str,
    filter: InterceptFilter,
) -> Result<HttpWatch, SiteError> {
    let (sender, reports) = mpsc::unbounded_channel();
    let (stop, stopping) = oneshot::channel();
    let watch = HttpWatch { env: BTreeMap::new(), by_proxy: false, reports, stop };
    if filter.watch.is_empty() && filter.answer.is_empty() {
        return Ok(watch);
    }
    let reports_bodies = filter.bodies;
    let (mut interception, responder) = client.intercept(sandbox, filter, stopping).await?;
    let mut exchanges = Exchanges {
        seen: HashMap::new(),
        mock_requests: HashMap::new(),
        reports_bodies,
        reported_bodies: HashSet::new(),
        reports: sender,
        responder,
    };
    tokio::spawn(async move {
        let error = loop {
            match interception.next().await {
                Ok(Some((exchange, event))) => exchanges.note(exchange, event),
                Ok(None) => return,
                Err(failure) => break failure.into(),
            }
        };
        exchanges.reports.send(HttpReport::Broken(error)).ok();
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
    responder: Responder,
}

impl Exchanges {
    fn note(&mut self, exchange: u64, event: ExchangeEvent) {
        match event {
            ExchangeEvent::Request { head: RequestHead { method, url, headers }, needs_answer } => {
                let event = HttpEvent { method: method.to_string(), url, status: None, body: None };
                if self.reports_bodies && !headers.contains_key("content-encoding") {
                    self.reported_bodies.insert(exchange);
                }
                if needs_answer {
                    self.mock_requests.insert(exchange, HttpRequest::new(&event, &headers));
                }
                self.reports.send(HttpReport::Seen(exchange, event.clone())).ok();
                self.seen.insert(exchange, event);
            }
            ExchangeEvent::RequestBody(data) => {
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
            ExchangeEvent::RequestEnd { is_complete } => {
                if self.reported_bodies.remove(&exchange) && is_complete {
                    self.reports.send(HttpReport::BodyEnd(exchange)).ok();
                }
                if let Some(request) = self.mock_requests.remove(&exchange).filter(|_| is_complete)
                {
                    tokio::spawn(answer(
                        exchange,
                        request,
                        self.reports.clone(),
                        self.responder.clone(),
                    ));
                }
            }
            ExchangeEvent::Response(head) => {
                if let Some(event) = self.seen.remove(&exchange) {
                    let status = Some(head.status().as_u16());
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
    responder: Responder,
) {
    let HttpResponse { status, headers, body } = request.answer(&reports).await;
    let head = http::Response::builder().status(status);
    let head = headers.into_iter().fold(head, |head, (name, value)| head.header(name, value));
    match head.body(stream::iter([Ok(body.into())])) {
        Ok(response) => responder.respond(exchange, response).await,
        // The headers were checked when the dyno was loaded, but a fleet's job comes from another
        // host.
        Err(error) => drop(reports.send(HttpReport::Broken(SiteError::InvalidResponse(error)))),
    }
}
