//! The run's side of one attempt: it answers the worker that holds a job, and notices its silence.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::Subject;
use dynobox_runner::executor::Remains;
use dynobox_runner::record::Record;
use dynobox_runner::site::{Files, SiteError};
use futures::StreamExt;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use tokio::time::{MissedTickBehavior, interval};

use super::calls::{self, Done};
use super::posting::{Claim, Posting};
use crate::Result;
use crate::parcel::Parcel;
use crate::wire::{Ask, Reply, Request, Status};

pub struct Holder<'a> {
    posting: Rc<Posting<'a>>,
    claim: Claim,
    /// The worker has shown that it knows the job to be its own.
    is_confirmed: bool,
    calls: HashMap<u64, CallState>,
    working: FuturesUnordered<LocalBoxFuture<'a, (u64, Result<Done>)>>,
    /// The call that brought the record.
    finish: u64,
}

enum CallState {
    /// With where the worker's latest repetition wants the reply.
    Open(Subject),
    Answered(Reply),
}

pub enum Loss {
    /// The worker never began, so this was no attempt.
    Unconfirmed,
    /// With the worker's name.
    Silent(String),
    Failed(String),
}

impl<'a> Holder<'a> {
    pub fn new(posting: Rc<Posting<'a>>, claim: Claim) -> Self {
        let (calls, working) = Default::default();
        Self { posting, claim, is_confirmed: false, calls, working, finish: 0 }
    }

    /// The record, and whether the worker has files to go with it.
    pub async fn record(&mut self) -> std::result::Result<(Record, bool), Loss> {
        loop {
            if let (number, Done::Finish(record, has_files)) = self.serve().await? {
                self.finish = number;
                return Ok((*record, has_files));
            }
        }
    }

    async fn files(&mut self) -> std::result::Result<Files, SiteError> {
        self.answer(self.finish, Ok(Parcel::Inline(String::new()))).await;
        loop {
            return match self.serve().await {
                Ok((_, Done::Files(files))) => files.map(Files::Copied).map_err(SiteError),
                Ok(_) => continue,
                Err(Loss::Failed(error)) => Err(SiteError(error)),
                Err(_) => Err(SiteError(format!("The worker {} fell silent.", self.claim.worker))),
            };
        }
    }

    /// Answers the worker until it hands something in.
    async fn serve(&mut self) -> std::result::Result<(u64, Done), Loss> {
        let posting = self.posting.clone();
        let (fleet, harness) = (posting.fleet, posting.job.harness.id);
        let connections = || fleet.queue.client.statistics().connects.load(Ordering::Relaxed);
        // Silence is counted in ticks, so that a pause of this process is not held against the worker.
        let (mut ticks, mut silence, mut connection) =
            (interval(Duration::from_secs(1)), 0, connections());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                (Request { claim, ask }, reply) = posting.request() => {
                    if claim == self.claim.id {
                        silence = 0;
                        self.hear(ask, reply).await;
                    } else {
                        posting.reply(reply, &Reply::Stop).await;
                    }
                }
                Some((number, done)) = self.working.next() => match done.map_err(Loss::Failed)? {
                    Done::Answer(answer) => self.answer(number, answer).await,
                    done => return Ok((number, done)),
                },
                _ = ticks.tick() => {
                    let link = fleet.queue.check();
                    // Nor is the server's absence.
                    let is_steady = std::mem::replace(&mut connection, connections()) == connection && link.is_ok();
                    silence = if is_steady { silence + 1 } else { 0 };
                    if !is_steady || silence == 1 {
                        fleet.endure(harness, link).map_err(Loss::Failed)?;
                    }
                    if silence > fleet.lease_seconds {
                        let worker = self.claim.worker.clone();
                        return Err(if self.is_confirmed { Loss::Silent(worker) } else { Loss::Unconfirmed });
                    }
                }
            }
        }
    }

    async fn hear(&mut self, ask: Ask, reply: Subject) {
        let posting = self.posting.clone();
        self.is_confirmed |= !matches!(ask, Ask::Claim { .. });
        match ask {
            Ask::Claim { .. } => posting.reply(reply, &Reply::Go).await,
            Ask::Beat(Status { phase, note }) => {
                (posting.context.on_phase)(phase);
                (posting.context.notify)(&format!("{} {note}", self.claim.worker));
                posting.reply(reply, &Reply::Go).await;
            }
            Ask::Call(number, call) => {
                if let Some(CallState::Answered(answer)) = self.calls.get(&number) {
                    posting.reply(reply, answer).await;
                } else if self.calls.insert(number, CallState::Open(reply)).is_none() {
                    self.working
                        .push(Box::pin(async move { (number, calls::work(&posting, call).await) }));
                }
            }
        }
    }

    async fn answer(&mut self, number: u64, answer: Result<Parcel>) {
        let reply = Reply::Answer(answer);
        if let Some(CallState::Open(to)) =
            self.calls.insert(number, CallState::Answered(reply.clone()))
        {
            self.posting.reply(to, &reply).await;
        }
    }
}

impl Remains for Holder<'_> {
    fn close<'a>(
        mut self: Box<Self>,
        keep: bool,
    ) -> LocalBoxFuture<'a, Option<std::result::Result<Files, SiteError>>>
    where
        Self: 'a,
    {
        Box::pin(async move { if keep { Some(self.files().await) } else { None } })
    }
}
