//! A worker's line to the run whose job it holds.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use async_nats::{RequestErrorKind, Subscriber};
use dynobox_runner::dyno::HandlerId;
use dynobox_runner::execute::{Answer, Callback};
use futures::StreamExt;
use futures::future::BoxFuture;
use serde_json::Value;
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::parcel::{Parcel, Parcels};
use crate::wire::{self, Ask, Call, Handled, Reply, Request, Status, Ticket};
use crate::{Queue, Result};

const BEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a request waits before it is repeated.
const REPLY_LIMIT: Duration = Duration::from_secs(2);
const CLAIM_TRIES: usize = 3;
/// How many leases long a job outlasts a run that may only be paused, or a queue that is down.
const PATIENCE: u32 = 30;

pub struct Line {
    pub parcels: Parcels,
    pub status: watch::Sender<Status>,
    caller: Caller,
    calls: AtomicU64,
    /// A task of its own, so that a job's heavy moments do not look like death.
    heart: Mutex<AbortOnDropHandle<&'static str>>,
}

#[derive(Clone)]
struct Caller {
    queue: Queue,
    subject: String,
    claim: String,
}

enum Silence {
    /// The server knows of nobody at the other end.
    Gone,
    Unanswered,
}

impl Line {
    /// None if the job is not to be had.
    pub async fn claim(queue: &Queue, ticket: &Ticket, worker: &str) -> Option<Self> {
        let stop = queue.subscribe(ticket.key.stop()).await.ok()?;
        let caller =
            Caller { queue: queue.clone(), subject: ticket.key.line(), claim: queue.unique() };
        for _ in 0..CLAIM_TRIES {
            match caller.ask(Ask::Claim { worker: worker.into() }).await {
                Ok(Reply::Go) => {
                    let (status, changes) = watch::channel(Status::default());
                    let lease = Duration::from_secs(ticket.lease_seconds.into());
                    let heart = tokio::spawn(caller.clone().beat(changes, stop, lease));
                    let heart = AbortOnDropHandle::new(heart).into();
                    let parcels = Parcels::new(queue, &ticket.key);
                    return Some(Self { parcels, status, caller, calls: 0.into(), heart });
                }
                Err(Silence::Unanswered) => {}
                _ => break,
            }
        }
        None
    }

    /// Why the job is no longer this worker's. Every wait on the line is raced against this.
    pub async fn ended(&self) -> &'static str {
        (&mut *self.heart.lock().await).await.unwrap_or("its heartbeat failed")
    }

    pub async fn call(&self, call: &Call) -> Result<Parcel> {
        let (number, call) =
            (self.calls.fetch_add(1, Ordering::Relaxed), self.parcels.pack_json(call).await?);
        loop {
            match self.caller.ask(Ask::Call(number, call.clone())).await {
                Ok(Reply::Answer(answer)) => return answer,
                _ => sleep(REPLY_LIMIT / 8).await,
            }
        }
    }
}

impl Callback for Line {
    fn call<'a>(
        &'a self,
        handler: HandlerId,
        input: Value,
        copy: Option<&'a Path>,
    ) -> BoxFuture<'a, Result<Answer>> {
        Box::pin(async move {
            let (parcels, copy) = (&self.parcels, copy.ok_or("the job is not in a sandbox")?);
            let (root, files) =
                (copy.to_string_lossy().into(), parcels.pack_directory(copy).await?);
            let answer = self.call(&Call::Handler { handler, input, root, files }).await?;
            let Handled { result, gone, changed } = parcels.open_json(&answer).await?;
            let (gone, changed) =
                (parcels.open_bytes(&gone).await?, parcels.open_bytes(&changed).await?);
            Ok(Answer { result, gone, changed })
        })
    }
}

impl Caller {
    async fn ask(&self, ask: Ask) -> std::result::Result<Reply, Silence> {
        self.queue.check().map_err(|_| Silence::Unanswered)?;
        let request = wire::encode(&Request { claim: self.claim.clone(), ask });
        match timeout(REPLY_LIMIT, self.queue.client.request(self.subject.clone(), request.into()))
            .await
        {
            Ok(Ok(reply)) => {
                serde_json::from_slice(&reply.payload).map_err(|_| Silence::Unanswered)
            }
            Ok(Err(error)) if error.kind() == RequestErrorKind::NoResponders => Err(Silence::Gone),
            _ => Err(Silence::Unanswered),
        }
    }

    async fn beat(
        self,
        mut status: watch::Receiver<Status>,
        mut stop: Subscriber,
        lease: Duration,
    ) -> &'static str {
        let beating = async {
            // After a restart of the server, a run is gone until it has reconnected.
            let (mut answered, mut present) = (Instant::now(), Instant::now());
            loop {
                let now = status.borrow_and_update().clone();
                match self.ask(Ask::Beat(now)).await {
                    Ok(Reply::Stop) => return "the run has given it to another worker",
                    Ok(_) => (answered, present) = (Instant::now(), Instant::now()),
                    Err(Silence::Gone) if present.elapsed() > lease => return "the run is gone",
                    Err(_) if answered.elapsed() > lease * PATIENCE => {
                        return "the run does not answer";
                    }
                    Err(Silence::Gone) => {}
                    Err(Silence::Unanswered) => present = Instant::now(),
                }
                timeout(BEAT_INTERVAL, status.changed()).await.ok();
            }
        };
        tokio::select! {
            reason = beating => reason,
            _ = stop.next() => "the run has withdrawn it",
        }
    }
}
