//! The `dynobox run` side of one attempt at a job: answers the worker that claimed the job, and
//! detects when that worker stops responding.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::Subject;
use dynobox_runner::evidence::JobEvidence;
use dynobox_runner::run::executor::FinishedJob;
use dynobox_runner::run::site::Files;
use dynocap_client::Failure;
use futures::StreamExt;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use tokio::time::{MissedTickBehavior, interval};

use super::calls::{self, CallOutcome};
use super::queued_job::{Claim, QueuedJob};
use crate::error::{RunError, TransferError};
use crate::wire::{Payload, Reply, Request, Status, WorkerMessage};

pub struct ClaimedJob<'a> {
    queued_job: Rc<QueuedJob<'a>>,
    claim: Claim,
    /// Whether the worker has sent anything after its claim, which shows that it got the job.
    is_confirmed: bool,
    calls: HashMap<u64, CallState>,
    calls_in_progress:
        FuturesUnordered<LocalBoxFuture<'a, (u64, Result<CallOutcome, TransferError>)>>,
    /// The number of the `Finish` call, which brought the evidence.
    finish_call: u64,
}

enum CallState {
    /// The call is being served. Holds the reply subject of the worker's latest retry.
    Open(Subject),
    Answered(Reply),
}

/// Why an attempt ended without evidence.
pub enum AttemptError {
    /// The worker never started the job, so the attempt does not count.
    Unconfirmed,
    /// The named worker stopped sending heartbeats.
    Silent(String),
    Failed(RunError),
}

impl<'a> ClaimedJob<'a> {
    pub fn new(queued_job: Rc<QueuedJob<'a>>, claim: Claim) -> Self {
        let (calls, calls_in_progress) = Default::default();
        Self { queued_job, claim, is_confirmed: false, calls, calls_in_progress, finish_call: 0 }
    }

    /// Waits for the job's evidence. Also returns whether the worker can send the job's files.
    pub async fn evidence(&mut self) -> Result<(JobEvidence, bool), AttemptError> {
        loop {
            if let (number, CallOutcome::Finish(evidence, has_files)) = self.serve().await? {
                self.finish_call = number;
                return Ok((*evidence, has_files));
            }
        }
    }

    /// Answers the worker's `Finish` call and waits for the job's files. The answer is what tells
    /// the worker to send the files.
    async fn files(&mut self) -> Result<Files, RunError> {
        self.answer(self.finish_call, Ok(Payload::Inline(String::new()))).await;
        loop {
            return match self.serve().await {
                Ok((_, CallOutcome::Files(files))) => Ok(Files::Copied(files?)),
                Ok(_) => continue,
                Err(AttemptError::Failed(error)) => Err(error),
                Err(_) => Err(RunError::WorkerSilent(self.claim.worker.clone())),
            };
        }
    }

    /// Answers the worker until it submits the evidence or the files.
    async fn serve(&mut self) -> Result<(u64, CallOutcome), AttemptError> {
        let queued_job = self.queued_job.clone();
        let (fleet, harness) = (queued_job.fleet, queued_job.job.harness.id);
        let connect_count = || fleet.queue.client.statistics().connects.load(Ordering::Relaxed);
        // Silence is counted in ticks, not by the clock, so that a pause of this process does not
        // count against the worker.
        let (mut ticks, mut silent_ticks, mut last_connect_count) =
            (interval(Duration::from_secs(1)), 0, connect_count());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                (Request { claim, message }, reply) = queued_job.request() => {
                    if claim == self.claim.id {
                        silent_ticks = 0;
                        self.handle_message(message, reply).await;
                    } else {
                        queued_job.reply(reply, &Reply::Stop).await;
                    }
                }
                Some((number, outcome)) = self.calls_in_progress.next() => {
                    match outcome.map_err(|error| AttemptError::Failed(error.into()))? {
                        CallOutcome::Answer(answer) => self.answer(number, answer).await,
                        outcome => return Ok((number, outcome)),
                    }
                }
                _ = ticks.tick() => {
                    let connected = fleet.queue.check_connected().map_err(Failure::from);
                    // Time without a connection to the NATS server is not silence either.
                    let previous = std::mem::replace(&mut last_connect_count, connect_count());
                    let stayed_connected = previous == last_connect_count && connected.is_ok();
                    silent_ticks = if stayed_connected { silent_ticks + 1 } else { 0 };
                    // All jobs of one harness share an outage timer, and fail when it expires. The
                    // first tick after a message clears the timer, because the message shows that
                    // the NATS server and a worker are up. Later ticks must not clear it, or a job
                    // on a dead worker would keep the other jobs from timing out.
                    if !stayed_connected || silent_ticks == 1 {
                        fleet.tolerate_outage(harness, connected).map_err(AttemptError::Failed)?;
                    }
                    if silent_ticks > fleet.lease_seconds {
                        return Err(if self.is_confirmed {
                            AttemptError::Silent(self.claim.worker.clone())
                        } else {
                            AttemptError::Unconfirmed
                        });
                    }
                }
            }
        }
    }

    async fn handle_message(&mut self, message: WorkerMessage, reply: Subject) {
        let queued_job = self.queued_job.clone();
        self.is_confirmed |= !matches!(message, WorkerMessage::Claim { .. });
        match message {
            WorkerMessage::Claim { .. } => queued_job.reply(reply, &Reply::Continue).await,
            WorkerMessage::Heartbeat(Status { phase, note }) => {
                (queued_job.context.on_phase)(phase);
                (queued_job.context.notify)(&format!("{} {note}", self.claim.worker));
                queued_job.reply(reply, &Reply::Continue).await;
            }
            WorkerMessage::Call(number, call) => {
                if let Some(CallState::Answered(answer)) = self.calls.get(&number) {
                    queued_job.reply(reply, answer).await;
                } else if self.calls.insert(number, CallState::Open(reply)).is_none() {
                    self.calls_in_progress.push(Box::pin(async move {
                        (number, calls::serve(&queued_job, call).await)
                    }));
                }
            }
        }
    }

    async fn answer(&mut self, number: u64, answer: Result<Payload, RunError>) {
        let reply = Reply::Answer(answer.map_err(Into::into));
        if let Some(CallState::Open(to)) =
            self.calls.insert(number, CallState::Answered(reply.clone()))
        {
            self.queued_job.reply(to, &reply).await;
        }
    }
}

impl FinishedJob for ClaimedJob<'_> {
    fn close<'a>(
        mut self: Box<Self>,
        keep: bool,
    ) -> LocalBoxFuture<'a, Option<Result<Files, Failure>>>
    where
        Self: 'a,
    {
        Box::pin(async move {
            if keep { Some(self.files().await.map_err(Failure::from)) } else { None }
        })
    }
}
