//! Collects a job's HTTP exchanges, and writes the job's recording.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use dynocap_client::intercept::RequestHead;
use dynocap_harness::Access;
use url::Url;

use super::bodies::{MAX_MESSAGE_BYTES, MAX_READ_BYTES, Spool};
use super::conceal::Concealer;
use super::download::Store;
use super::format::{Body, Continues, FORMAT, Fetch, Recording, Response, Turn};
use super::inputs::{self, Inputs};
use super::matching::without_variable_text;
use super::request::{NormalizedRequest, Parts, encoding, text_of};
use super::routes::Routes;
use super::{RecordingPaths, events};
use crate::address::{host_of, host_pattern};
use crate::evidence::{Cause, JobError, JobEvidence, Unreached};
use crate::plan::Job;
use crate::redact::is_credential;

/// A longer response is stored in a separate file, unless the response is from the model.
const MAX_INLINE_BYTES: usize = 8 << 10;
/// The headers that are kept of a model's response. The other headers identify the account or
/// change with each response.
const MODEL_HEADERS: [&str; 2] = ["content-type", "x-should-retry"];
const DROPPED_HEADERS: &str = "age alt-svc anthropic-organization-id cf-ray connection date keep-alive \
    openai-organization openai-project request-id server-timing transfer-encoding x-request-id";
/// How many earlier requests are searched for a common prefix with a new request.
const LOOK_BACK: usize = 32;

pub struct Recorder {
    paths: RecordingPaths,
    inputs: Inputs,
    after_setup: Inputs,
    recording: Recording,
    mocked: Vec<String>,
    routes: Routes,
    concealer: Concealer,
    /// The values of the keys and secrets that the gateway holds for this job.
    keys: Vec<String>,
    /// The exchanges by id, which is the order of their requests.
    exchanges: BTreeMap<u64, Exchange>,
}

struct Exchange {
    url: String,
    /// `None` until the whole request has arrived.
    normalized: Option<NormalizedRequest>,
    reply: Option<Reply>,
}

struct Reply {
    head: http::response::Parts,
    body: Spool,
    is_whole: bool,
}

impl Recorder {
    pub(super) fn new(
        job: &Job,
        inputs: Inputs,
        paths: RecordingPaths,
        access: &[Access],
        secrets: &[(String, String)],
        mut concealer: Concealer,
    ) -> Self {
        let routes = Routes::new(access);
        for url in access.iter().flat_map(|access| &access.route.base_url) {
            concealer.redactor.learn_url(url.as_str());
        }
        let values = secrets.iter().map(|(_, value)| value.clone());
        let keys = access.iter().map(|access| access.secret.clone()).chain(values).collect();
        let recording = Recording {
            format: FORMAT.into(),
            job: job.id.clone(),
            routes: routes.recorded.clone(),
            secret_variables: secrets.iter().map(|(variable, _)| variable.clone()).collect(),
            ..Recording::default()
        };
        let mocked = job.spec.http_mocks.keys().cloned().collect();
        let (after_setup, exchanges) = Default::default();
        Self { paths, inputs, after_setup, recording, mocked, routes, concealer, keys, exchanges }
    }

    /// Starts an exchange. Requests to mocked hosts are not recorded, because mocks also answer in
    /// a replay.
    pub(crate) fn begin(&mut self, id: u64, head: &RequestHead) {
        let url = self.routes.with_aliases(&head.url);
        if !self.mocked.contains(&host_of(&url)) {
            self.exchanges.insert(id, Exchange { url, normalized: None, reply: None });
        }
    }

    /// Takes the output of [`inputs::LIST_INSTRUCTIONS`] after setup.
    pub(crate) fn note_instructions(&mut self, listing: &str) {
        self.after_setup = inputs::after_setup(listing, &self.inputs);
    }

    pub(crate) fn request(&mut self, id: u64, head: &RequestHead, body: &Spool) {
        let mut normalized = NormalizedRequest::new(head, body, &self.routes, &mut self.concealer);
        if let NormalizedRequest::Model { parts, .. } = &mut normalized {
            let earlier =
                self.exchanges.values().rev().filter_map(|exchange| match &exchange.normalized {
                    Some(NormalizedRequest::Model { parts, .. }) => Some(parts),
                    _ => None,
                });
            let best = earlier.take(LOOK_BACK).max_by_key(|earlier| shared(earlier, parts));
            if let Some((earlier, count)) = best.map(|earlier| (earlier, shared(earlier, parts))) {
                parts[..count].clone_from_slice(&earlier[..count]);
            }
        }
        self.exchanges.entry(id).and_modify(|exchange| exchange.normalized = Some(normalized));
    }

    pub(crate) fn response(&mut self, id: u64, head: http::Response<()>) -> io::Result<()> {
        let Some(exchange) = self.exchanges.get_mut(&id) else { return Ok(()) };
        if head.status().is_informational() {
            let host = host_of(&exchange.url);
            return Err(io::Error::other(format!("a WebSocket to {host} cannot be replayed")));
        }
        let is_model = self.routes.is_model(&exchange.url);
        let body = Spool::new(if is_model { MAX_MESSAGE_BYTES } else { MAX_READ_BYTES });
        exchange.reply = Some(Reply { head: head.into_parts().0, body, is_whole: false });
        Ok(())
    }

    pub(crate) fn data(&mut self, id: u64, data: &[u8]) -> io::Result<()> {
        let reply = self.exchanges.get_mut(&id).and_then(|exchange| exchange.reply.as_mut());
        reply.map_or(Ok(()), |reply| reply.body.keep(data, &self.paths.bodies))
    }

    pub(crate) fn end(&mut self, id: u64, is_whole: bool) {
        let reply = self.exchanges.get_mut(&id).and_then(|exchange| exchange.reply.as_mut());
        reply.into_iter().for_each(|reply| reply.is_whole = is_whole);
    }

    /// Saves the recording, unless the job has an error. An error says nothing about the agent, so
    /// that run must not replace an earlier recording.
    pub(crate) fn finish(&mut self, evidence: &mut JobEvidence, fault: Option<JobError>) {
        evidence.error = evidence.error.take().or(fault);
        if let Some(error) = &mut evidence.error {
            return error.diagnostics.push("No recording was saved.".into());
        }
        let asked: BTreeSet<_> = self.exchanges.values().map(|each| host_of(&each.url)).collect();
        let Unreached { refused, failed, connected, .. } = &mut evidence.unreached;
        // Connections made during setup were intercepted only for the recording, and must not
        // change a verdict.
        connected.retain(|host| !asked.contains(host));
        let is_served = |host: &String| {
            host == "localhost" || self.routes.has_alias(host) || self.mocked.contains(host)
        };
        let tried =
            refused.iter().chain(&*failed).chain(connected.iter().filter(|h| !is_served(h)));
        self.recording.unreached = tried.cloned().collect();
        self.recording.harness_version =
            evidence.harness.as_ref().and_then(|run| run.version.clone());
        evidence.error = self.save().err().map(|error| self.unsaved(&error));
    }

    pub(crate) fn unsaved(&self, error: &io::Error) -> JobError {
        let message = format!("Cannot record {}: {error}.", self.paths.file.display());
        JobError::new(Cause::Infrastructure, message)
    }

    fn save(&mut self) -> io::Result<()> {
        let mut recording = std::mem::take(&mut self.recording);
        // All secrets are learnt before anything is redacted, because a secret that a late response
        // reveals may also occur in an early request.
        let exchanges = std::mem::take(&mut self.exchanges);
        for Exchange { url, reply, .. } in exchanges.values() {
            let Some(Reply { head, body, .. }) = reply else { continue };
            let (text, redactor) =
                (body.long_text(&encoding(&head.headers)), &mut self.concealer.redactor);
            match self.routes.is_model(url) {
                true => redactor.learn_model_message("", &head.headers, text.as_deref()),
                false => redactor.learn_message("", &head.headers, text.as_deref()),
            }
        }
        self.inputs.values().for_each(|text| self.concealer.redactor.learn_text(text));
        recording.mentioned = self.concealer.name_mentioned();
        recording.inputs = inputs::without_repeats(&self.inputs);
        recording.after_setup = inputs::without_repeats(&self.after_setup);
        let store = Store::new(&self.paths.bodies, &self.concealer.redactor, &self.keys);

        let mut turns: Vec<(String, Parts, Option<Response>, bool)> = Vec::new();
        for Exchange { url, normalized, reply } in exchanges.into_values() {
            let Some(normalized) = normalized else { continue };
            recording.hosts.extend(Url::parse(&url).as_ref().map(host_pattern));
            let failed = reply.as_ref().is_none_or(|reply| {
                !reply.is_whole || reply.head.status == 429 || reply.head.status.as_u16() >= 500
            });
            let response =
                reply.map(|reply| self.stored(reply, &normalized, &store)).transpose()?;
            match normalized {
                NormalizedRequest::Model { url, parts } => {
                    // A failed request that the harness retried is dropped, so that a replay does
                    // not wait for the retry.
                    turns.retain(|(_, earlier, _, failed)| !(*failed && *earlier == parts));
                    turns.push((url, parts, response, failed));
                }
                NormalizedRequest::Other(request) => {
                    recording.requests.push(Fetch { request, response })
                }
            }
        }
        // Downloads run concurrently, so they are sorted to keep the recording stable.
        recording.requests.sort_by_cached_key(|fetch| without_variable_text(&fetch.request.url));
        for (index, (url, parts, response, _)) in turns.iter().enumerate() {
            let earlier = (index.saturating_sub(LOOK_BACK)..index)
                .map(|turn| Continues { turn: turn + 1, parts: shared(&turns[turn].1, parts) });
            let continues = earlier.max_by_key(|c| c.parts).filter(|c| c.parts > 0);
            let own = parts.iter().skip(continues.map_or(0, |c| c.parts));
            let (url, request) = (url.clone(), own.map(|part| (**part).clone()).collect());
            let turn = Turn { url, continues, request, response: response.clone() };
            recording.conversation.push(turn);
        }
        recording.each_text(&mut |text| *text = self.concealer.conceal(text));
        recording.write(&self.paths.file)
    }

    fn stored(
        &self,
        reply: Reply,
        normalized: &NormalizedRequest,
        store: &Store,
    ) -> io::Result<Response> {
        let Reply { head, body, is_whole } = reply;
        let is_model = matches!(normalized, NormalizedRequest::Model { .. });
        let has_no_body =
            matches!(normalized, NormalizedRequest::Other(request) if request.method == "HEAD");
        let encoding = encoding(&head.headers);
        let (body, is_decoded) =
            match body.text(&encoding).map(|text| self.routes.with_aliases(&text)) {
                Some(text) if is_model => (self.answer_of_model(text), true),
                Some(text) if text.len() <= MAX_INLINE_BYTES => (Body::Text(text), true),
                Some(text) => (store.text(&text)?, true),
                None => store.bytes(body, &encoding)?,
            };
        let is_kept = |name: &str| match name {
            "content-encoding" => !is_decoded || has_no_body,
            "content-length" => has_no_body,
            _ if is_model => MODEL_HEADERS.contains(&name),
            _ => !is_credential(name) && !DROPPED_HEADERS.split(' ').any(|each| each == name),
        };
        let headers = (head.headers.iter().filter(|(name, _)| is_kept(name.as_str())))
            .map(|(name, value)| self.routes.with_aliases(&format!("{name}: {}", text_of(value))))
            .collect();
        // A model's response never counts as interrupted, because a harness may disconnect once it
        // has the last event.
        Ok(Response {
            status: head.status.as_u16(),
            headers,
            body,
            broke_off: !is_whole && !is_model,
        })
    }

    /// Stores a model's response as events with their pieces joined. The raw text is stored instead
    /// if a secret would still span several events, as when parallel tool calls are interleaved.
    /// The redactor finds such a secret only in the raw text.
    fn answer_of_model(&self, text: String) -> Body {
        let is_joined = |list: &Vec<_>| !self.concealer.redactor.is_in_pieces(&events::write(list));
        events::read(&text).filter(is_joined).map_or(Body::Text(text), Body::Events)
    }
}

/// The number of equal parts at the start of two requests.
fn shared(a: &Parts, b: &Parts) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
