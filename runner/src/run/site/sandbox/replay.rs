//! Connects a recorder or a player to a sandbox's gateway, from before setup until after
//! verification.

use std::collections::HashMap;
use std::io;
use std::mem::take;
use std::sync::{Arc, Mutex};

use dynocap_client::archive::CHUNK_BYTES;
use dynocap_client::{Client, v1};
use futures::StreamExt;
use tokio::io::AsyncRead;
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::ReaderStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use v1::http_answer::Part;
use v1::intercept_http_request::Input;
use v1::intercept_http_response::Event;

use crate::blocking;
use crate::evidence::{JobError, JobEvidence};
use crate::replay::{Answer, Content, MAX_MESSAGE_BYTES, RecorderOrPlayer, Spool};
use crate::run::site::SiteError;

pub struct ReplaySession {
    state: Arc<Mutex<State>>,
    /// The first error that stops the job. The channel closes after the gateway's last event.
    fault: watch::Receiver<Option<JobError>>,
    stop: CancellationToken,
    _listening: AbortOnDropHandle<()>,
}

struct State {
    recorder_or_player: RecorderOrPlayer,
    /// The requests whose body is still coming.
    arriving: HashMap<u64, (v1::HttpRequestHead, Spool)>,
}

impl ReplaySession {
    /// Variables for every command, which turn off the update checks of package managers. Such a
    /// check races with the real work, so its request and notice would appear in some runs only.
    pub const ENV: [&str; 2] =
        ["npm_config_update_notifier=false", "PIP_DISABLE_PIP_VERSION_CHECK=1"];

    /// Starts intercepting the sandbox's traffic. `forwarded` holds the `localhost:PORT` patterns
    /// of the guest's ports that lead to a model.
    pub async fn start(
        client: &Client,
        sandbox: &str,
        recorder_or_player: RecorderOrPlayer,
        forwarded: Vec<String>,
    ) -> Result<Self, SiteError> {
        let mut start = v1::InterceptStart { sandbox: sandbox.into(), ..Default::default() };
        match &recorder_or_player {
            RecorderOrPlayer::Recorder(_) => {
                let request = v1::ListConnectionsRequest { sandbox: sandbox.into() };
                let allowed = client.network().list_connections(request).await?.into_inner().allow;
                (start.watch, start.bodies) = ([allowed, forwarded].concat(), true);
            }
            RecorderOrPlayer::Player(player) => start.answer = [player.hosts(), forwarded].concat(),
        }
        let ((inputs, queued), stop) = (mpsc::channel(4), CancellationToken::new());
        inputs.send(Input::Start(start)).await.ok();
        let requests = ReceiverStream::new(queued).take_until(stop.clone().cancelled_owned());
        let requests = requests.map(|input| v1::InterceptHttpRequest { input: Some(input) });
        let mut events = client.network().intercept_http(requests).await?.into_inner();
        events.message().await?;

        let state = Arc::new(Mutex::new(State { recorder_or_player, arriving: HashMap::new() }));
        let (report, fault) = watch::channel(None);
        let (shared, stopped) = (state.clone(), stop.clone());
        let listening = tokio::spawn(async move {
            let outcome = listen(&mut events, &shared, &inputs, &stopped).await;
            report.send_replace(outcome.err());
            // The call is kept open. Otherwise the harness would get connection errors and report
            // those instead of the real cause.
            stopped.cancelled().await;
        });
        Ok(Self { state, fault, stop, _listening: AbortOnDropHandle::new(listening) })
    }

    /// Takes the output of [`crate::replay::LIST_INSTRUCTIONS`] after setup.
    pub fn note_instructions(&self, listing: &str) -> Result<(), JobError> {
        match &mut self.state.lock().unwrap().recorder_or_player {
            RecorderOrPlayer::Recorder(recorder) => {
                recorder.note_instructions(listing);
                Ok(())
            }
            RecorderOrPlayer::Player(player) => player.check_instructions(listing),
        }
    }

    /// Waits for an error that stops the job. The future never completes if there is no such error.
    pub async fn fault(&self) -> JobError {
        let fault = self.fault.clone().wait_for(Option::is_some).await.ok().and_then(|f| f.clone());
        match fault {
            Some(fault) => fault,
            None => std::future::pending().await,
        }
    }

    /// Saves the recording, or checks that the job followed its recording. A problem becomes the
    /// evidence's error.
    pub async fn finish(&self, evidence: &mut JobEvidence) {
        self.stop.cancel();
        let mut fault = self.fault.clone();
        if matches!(self.state.lock().unwrap().recorder_or_player, RecorderOrPlayer::Recorder(_)) {
            while fault.changed().await.is_ok() {}
        }
        let (state, fault, mut taken) =
            (self.state.clone(), fault.borrow().clone(), take(evidence));
        *evidence = blocking(move || {
            match &mut state.lock().unwrap().recorder_or_player {
                RecorderOrPlayer::Recorder(recorder) => recorder.finish(&mut taken, fault),
                RecorderOrPlayer::Player(player) => player.finish(&mut taken, fault),
            }
            taken
        })
        .await;
    }
}

async fn listen(
    events: &mut tonic::Streaming<v1::InterceptHttpResponse>,
    state: &Arc<Mutex<State>>,
    inputs: &mpsc::Sender<Input>,
    stopped: &CancellationToken,
) -> Result<(), JobError> {
    while let Some(message) = events.message().await.map_err(SiteError::from)? {
        let (state, exchange) = (state.clone(), message.exchange);
        let Some(event) = message.event else { continue };
        if let Some(answer) = blocking(move || state.lock().unwrap().note(exchange, event)).await? {
            tokio::spawn(send(exchange, answer, inputs.clone()));
        }
    }
    match stopped.is_cancelled() {
        true => Ok(()),
        false => Err(SiteError::InterceptionEnded.into()),
    }
}

impl State {
    /// Handles one event. If the event completes a request to the player, returns the player's
    /// answer.
    fn note(&mut self, id: u64, event: Event) -> Result<Option<Option<Answer>>, JobError> {
        match (event, &mut self.recorder_or_player) {
            (Event::Request(head), recorder_or_player) => {
                if let RecorderOrPlayer::Recorder(recorder) = recorder_or_player {
                    recorder.begin(id, &head);
                }
                self.arriving.insert(id, (head, Spool::new(MAX_MESSAGE_BYTES)));
            }
            (Event::RequestBody(data), _) => {
                self.arriving.entry(id).and_modify(|(_, body)| body.add(&data));
            }
            (Event::RequestEnd(end), recorder_or_player) => {
                match (
                    self.arriving.remove(&id).filter(|_| end.error.is_empty()),
                    recorder_or_player,
                ) {
                    (Some((head, body)), RecorderOrPlayer::Recorder(to)) => {
                        to.request(id, &head, &body)
                    }
                    (Some((head, body)), RecorderOrPlayer::Player(player)) => {
                        return player.answer(&head, &body).map(Some);
                    }
                    (None, _) => {}
                }
            }
            (Event::Response(head), RecorderOrPlayer::Recorder(to)) => {
                to.response(id, head).map_err(|error| to.unsaved(&error))?;
            }
            (Event::ResponseBody(data), RecorderOrPlayer::Recorder(to)) => {
                to.data(id, &data).map_err(|error| to.unsaved(&error))?;
            }
            (Event::ResponseEnd(end), RecorderOrPlayer::Recorder(to)) => {
                to.end(id, end.error.is_empty())
            }
            _ => {}
        }
        Ok(None)
    }
}

/// Sends the player's answer to the gateway. If `answer` is `None`, the connection is reset.
async fn send(exchange: u64, answer: Option<Answer>, inputs: mpsc::Sender<Input>) {
    let send = |part| inputs.send(Input::Answer(v1::HttpAnswer { exchange, part: Some(part) }));
    let sent = async {
        let Answer { head, content, breaks_off } = answer.ok_or(io::ErrorKind::ConnectionReset)?;
        let content: Box<dyn AsyncRead + Send + Unpin> = match content {
            Content::Text(text) => Box::new(io::Cursor::new(text)),
            Content::File(file) => Box::new(tokio::fs::File::from_std(file)),
        };
        send(Part::Head(head)).await.map_err(io::Error::other)?;
        let mut chunks = ReaderStream::with_capacity(content, CHUNK_BYTES);
        while let Some(chunk) = chunks.next().await {
            send(Part::Body(chunk?)).await.map_err(io::Error::other)?;
        }
        if breaks_off { Err(io::Error::from(io::ErrorKind::ConnectionReset)) } else { Ok(()) }
    };
    let error = sent.await.err().map(|error| error.to_string()).unwrap_or_default();
    send(Part::End(v1::HttpEnd { error })).await.ok();
}
