//! Connects a recorder or a player to a sandbox's gateway, from before setup until after
//! verification.

use std::collections::HashMap;
use std::io;
use std::mem::take;
use std::sync::{Arc, Mutex};

use dynocap_client::Client;
use dynocap_client::archive::CHUNK_BYTES;
use dynocap_client::intercept::{
    ExchangeEvent, InterceptFilter, Interception, RequestHead, Responder,
};
use futures::{StreamExt, stream};
use tokio::sync::watch;
use tokio_util::io::ReaderStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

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
    arriving: HashMap<u64, (RequestHead, Spool)>,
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
        let filter = match &recorder_or_player {
            RecorderOrPlayer::Recorder(_) => {
                let allowed = client.list_connections(sandbox).await?.allow;
                let watch = [allowed, forwarded].concat();
                InterceptFilter { watch, bodies: true, ..Default::default() }
            }
            RecorderOrPlayer::Player(player) => {
                let answer = [player.hosts(), forwarded].concat();
                InterceptFilter { answer, ..Default::default() }
            }
        };
        let stop = CancellationToken::new();
        let (mut interception, responder) =
            client.intercept(sandbox, filter, stop.clone().cancelled_owned()).await?;

        let state = Arc::new(Mutex::new(State { recorder_or_player, arriving: HashMap::new() }));
        let (report, fault) = watch::channel(None);
        let (shared, stopped) = (state.clone(), stop.clone());
        let listening = tokio::spawn(async move {
            let outcome = listen(&mut interception, &shared, &responder).await;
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
    interception: &mut Interception,
    state: &Arc<Mutex<State>>,
    responder: &Responder,
) -> Result<(), JobError> {
    while let Some((exchange, event)) = interception.next().await? {
        let state = state.clone();
        if let Some(answer) = blocking(move || state.lock().unwrap().note(exchange, event)).await? {
            tokio::spawn(send(exchange, answer, responder.clone()));
        }
    }
    Ok(())
}

impl State {
    /// Handles one event. If the event completes a request to the player, returns the player's
    /// answer.
    fn note(&mut self, id: u64, event: ExchangeEvent) -> Result<Option<Option<Answer>>, JobError> {
        match (event, &mut self.recorder_or_player) {
            (ExchangeEvent::Request { head, .. }, recorder_or_player) => {
                if let RecorderOrPlayer::Recorder(recorder) = recorder_or_player {
                    recorder.begin(id, &head);
                }
                self.arriving.insert(id, (head, Spool::new(MAX_MESSAGE_BYTES)));
            }
            (ExchangeEvent::RequestBody(data), _) => {
                self.arriving.entry(id).and_modify(|(_, body)| body.add(&data));
            }
            (ExchangeEvent::RequestEnd { is_complete }, recorder_or_player) => {
                match (self.arriving.remove(&id).filter(|_| is_complete), recorder_or_player) {
                    (Some((head, body)), RecorderOrPlayer::Recorder(to)) => {
                        to.request(id, &head, &body)
                    }
                    (Some((head, body)), RecorderOrPlayer::Player(player)) => {
                        return player.answer(&head, &body).map(Some);
                    }
                    (None, _) => {}
                }
            }
            (ExchangeEvent::Response(head), RecorderOrPlayer::Recorder(to)) => {
                to.response(id, head).map_err(|error| to.unsaved(&error))?;
            }
            (ExchangeEvent::ResponseBody(data), RecorderOrPlayer::Recorder(to)) => {
                to.data(id, &data).map_err(|error| to.unsaved(&error))?;
            }
            (ExchangeEvent::ResponseEnd { is_complete }, RecorderOrPlayer::Recorder(to)) => {
                to.end(id, is_complete)
            }
            _ => {}
        }
        Ok(None)
    }
}

/// Sends the player's answer to the gateway. If `answer` is `None`, the connection is reset.
async fn send(exchange: u64, answer: Option<Answer>, responder: Responder) {
    let Some(Answer { head, content, breaks_off, delay }) = answer else {
        return responder.reset(exchange).await;
    };
    if let Some(delay) = delay {
        delay.wait().await;
    }
    let body = match content {
        Content::Text(text) => stream::iter([Ok(text.into())]).left_stream(),
        Content::File(file) => {
            ReaderStream::with_capacity(tokio::fs::File::from_std(file), CHUNK_BYTES).right_stream()
        }
    };
    let reset = stream::iter(breaks_off.then(|| Err(io::ErrorKind::ConnectionReset.into())));
    responder.respond(exchange, head.map(|()| body.chain(reset))).await;
}
