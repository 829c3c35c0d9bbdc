//! A worker's connection to the run whose job the worker has claimed.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use async_nats::{RequestErrorKind, Subscriber};
use dynobox_runner::dyno::HandlerId;
use dynobox_runner::run::job::{Answer, Callback, HandlerError};
use futures::future::BoxFuture;
use futures::{StreamExt, TryFutureExt};
use serde_json::Value;
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::Queue;
use crate::error::{TransferError, WorkerError};
use crate::payload::Payloads;
use crate::wire::{
    self, Call, HandlerResult, Payload, Reply, Request, Status, Ticket, WorkerMessage,
};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a request waits before it is repeated.
const REPLY_LIMIT: Duration = Duration::from_secs(2);
const CLAIM_TRIES: usize = 3;
/// How long a job continues without an answer, as a number of leases. The run may only be paused,
/// or the queue may be down.
const UNANSWERED_LEASES: u32 = 30;

pub struct RunConnection {
    pub payloads: Payloads,
    pub status: watch::Sender<Status>,
    caller: Caller,
    calls: AtomicU64,
    /// The heartbeat is a separate task, so that a busy job does not make the worker look dead.
    heartbeat: Mutex<AbortOnDropHandle<&'static str>>,
}

#[derive(Clone)]
struct Caller {
    queue: Queue,
    subject: String,
    claim: String,
}

enum NoReply {
    /// The server reports that nobody is subscribed to the job's subject.
    Gone,
    Unanswered,
}

impl RunConnection {
    /// Claims the ticket's job. Returns `None` if the run refuses the claim or does not answer.
    pub async fn claim(queue: &Queue, ticket: &Ticket, worker: &str) -> Option<Self> {
        let stop = queue.subscribe(ticket.key.stop_subject()).await.ok()?;
        let caller = Caller {
            queue: queue.clone(),
            subject: ticket.key.request_subject(),
            claim: queue.unique_id(),
        };
        for _ in 0..CLAIM_TRIES {
            match caller.send(WorkerMessage::Claim { worker: worker.into() }).await {
                Ok(Reply::Continue) => {
                    let (status, changes) = watch::channel(Status::default());
                    let lease = Duration::from_secs(ticket.lease_seconds.into());
                    let heartbeat =
                        tokio::spawn(caller.clone().send_heartbeats(changes, stop, lease));
                    let heartbeat = AbortOnDropHandle::new(heartbeat).into();
                    let payloads = Payloads::new(queue, &ticket.key);
                    return Some(Self { payloads, status, caller, calls: 0.into(), heartbeat });
                }
                Err(NoReply::Unanswered) => {}
                _ => break,
            }
        }
        None
    }

    /// Waits until this worker no longer has the job, and returns the reason. Callers must race
    /// every other wait on the connection against this future.
    pub async fn ended(&self) -> &'static str {
        (&mut *self.heartbeat.lock().await).await.unwrap_or("its heartbeat failed")
    }

    /// Sends a call, and repeats it until the run answers.
    pub async fn call(&self, call: &Call) -> Result<Payload, TransferError> {
        let (number, call) =
            (self.calls.fetch_add(1, Ordering::Relaxed), self.payloads.pack_json(call).await?);
        loop {
            match self.caller.send(WorkerMessage::Call(number, call.clone())).await {
                Ok(Reply::Answer(answer)) => return Ok(answer?),
                _ => sleep(REPLY_LIMIT / 8).await,
            }
        }
    }

    async fn call_handler(
        &self,
        handler: HandlerId,
        input: Value,
        copy: Option<&Path>,
    ) -> Result<Answer, WorkerError> {
        let (payloads, copy) = (&self.payloads, copy.ok_or(WorkerError::NotInSandbox)?);
        let (root, files) = (copy.to_string_lossy().into(), payloads.pack_directory(copy).await?);
        let answer = self.call(&Call::Handler { handler, input, root, files }).await?;
        let HandlerResult { result, gone, changed } = payloads.open_json(&answer).await?;
        let (gone, changed) =
            (payloads.open_bytes(&gone).await?, payloads.open_bytes(&changed).await?);
        Ok(Answer { result, gone, changed })
    }
}

impl Callback for RunConnection {
    fn call<'a>(
        &'a self,
        handler: HandlerId,
        input: Value,
        copy: Option<&'a Path>,
    ) -> BoxFuture<'a, Result<Answer, HandlerError>> {
        Box::pin(self.call_handler(handler, input, copy).map_err(HandlerError::transfer))
    }
}

impl Caller {
    async fn send(&self, message: WorkerMessage) -> Result<Reply, NoReply> {
        self.queue.check_connected().map_err(|_| NoReply::Unanswered)?;
        let request = wire::encode(&Request { claim: self.claim.clone(), message });
        match timeout(REPLY_LIMIT, self.queue.client.request(self.subject.clone(), request.into()))
            .await
        {
            Ok(Ok(reply)) => {
                serde_json::from_slice(&reply.payload).map_err(|_| NoReply::Unanswered)
            }
            Ok(Err(error)) if error.kind() == RequestErrorKind::NoResponders => Err(NoReply::Gone),
            _ => Err(NoReply::Unanswered),
        }
    }

    /// Sends heartbeats until this worker no longer has the job, and returns the reason.
    async fn send_heartbeats(
        self,
        mut status: watch::Receiver<Status>,
        mut stop: Subscriber,
        lease: Duration,
    ) -> &'static str {
        let beating = async {
            // After a server restart, the run seems gone until it reconnects, so allow it a lease.
            let (mut last_answered, mut last_seen) = (Instant::now(), Instant::now());
            loop {
                let now = status.borrow_and_update().clone();
                match self.send(WorkerMessage::Heartbeat(now)).await {
                    Ok(Reply::Stop) => return "the run has given it to another worker",
                    Ok(_) => (last_answered, last_seen) = (Instant::now(), Instant::now()),
                    Err(NoReply::Gone) if last_seen.elapsed() > lease => return "the run is gone",
                    Err(_) if last_answered.elapsed() > lease * UNANSWERED_LEASES => {
                        return "the run does not answer";
                    }
                    Err(NoReply::Gone) => {}
                    Err(NoReply::Unanswered) => last_seen = Instant::now(),
                }
                timeout(HEARTBEAT_INTERVAL, status.changed()).await.ok();
            }
        };
        tokio::select! {
            reason = beating => reason,
            _ = stop.next() => "the run has withdrawn it",
        }
    }
}
