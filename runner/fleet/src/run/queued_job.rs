//! One job on the queue, from its first ticket until the job ends or is withdrawn.

use std::cell::Cell;
use std::time::Duration;

use async_nats::{Subject, Subscriber};
use dynobox_runner::evidence::Phase;
use dynobox_runner::plan::Job;
use dynobox_runner::run::job::Context;
use dynobox_runner::text::with_hint;
use dynocap_client::Failure;
use futures::StreamExt;
use tokio::sync::Mutex;

use super::Fleet;
use crate::error::RunError;
use crate::payload::Payloads;
use crate::wire::{self, JobKey, JobRequest, Reply, Request, Ticket, WorkerMessage};

/// How often a waiting job checks that its ticket is still on the queue.
const TICKET_CHECK_INTERVAL: Duration = Duration::from_secs(3);

pub struct QueuedJob<'a> {
    pub fleet: &'a Fleet,
    pub job: &'a Job,
    pub context: &'a Context<'a>,
    pub payloads: Payloads,
    key: JobKey,
    requests: Mutex<Subscriber>,
    /// The sequence number of the job's ticket, until a worker claims the job.
    ticket: Cell<Option<u64>>,
}

pub struct Claim {
    pub id: String,
    pub worker: String,
}

impl<'a> QueuedJob<'a> {
    pub async fn new(
        fleet: &'a Fleet,
        job: &'a Job,
        context: &'a Context<'a>,
    ) -> Result<Self, RunError> {
        let key = JobKey::new(&fleet.id, fleet.queued_count.replace(fleet.queued_count.get() + 1));
        // Wait for the connection first. A disconnected client buffers its commands, and each job
        // would block until that buffer had room.
        while let Err(error) = fleet.queue.check_connected() {
            fleet.tolerate_outage(job.harness.id, Err(error.into()))?;
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        let requests = Mutex::new(fleet.queue.subscribe(key.request_subject()).await?);
        let payloads = Payloads::new(&fleet.queue, &key);
        Ok(Self { fleet, job, context, payloads, key, requests, ticket: Cell::new(None) })
    }

    /// Keeps a ticket on the queue until a worker claims the job.
    pub async fn wait_for_claim(&self) -> Result<Claim, RunError> {
        (self.context.notify)("Waiting for a worker");
        let claimed = async {
            loop {
                let (Request { claim, message }, reply) = self.request().await;
                if let WorkerMessage::Claim { worker } = message {
                    self.ticket.set(None);
                    return (Claim { id: claim, worker }, reply);
                }
                self.reply(reply, &Reply::Stop).await;
            }
        };
        let queued = async {
            loop {
                let outcome = self.ensure_ticket().await.map_err(Failure::from);
                let problem = outcome.clone().err().map(with_hint);
                (self.context.notify)(problem.as_deref().unwrap_or("Waiting for a worker"));
                if let Err(error) = self.fleet.tolerate_outage(self.job.harness.id, outcome) {
                    return error;
                }
                tokio::time::sleep(TICKET_CHECK_INTERVAL).await;
            }
        };
        let (claim, reply) = tokio::select! {
            claimed = claimed => claimed,
            error = queued => return Err(error),
        };
        self.reply(reply, &Reply::Continue).await;
        (self.context.on_phase)(Phase::Starting);
        Ok(claim)
    }

    async fn ensure_ticket(&self) -> Result<(), RunError> {
        let (Fleet { queue, .. }, harness) = (self.fleet, self.job.harness.id);
        queue.find_worker(harness).await?;
        let ensure = async {
            if self.ticket.get().is_none() || !queue.has_ticket(harness, &self.key).await? {
                let job_request = JobRequest {
                    job: self.job.clone(),
                    project: self
                        .job
                        .project
                        .as_ref()
                        .map(|root| self.fleet.projects[root].clone()),
                    share_project: self.fleet.share_project,
                };
                let job_request = self.payloads.pack_json(&job_request).await?;
                let ticket = Ticket {
                    key: self.key.clone(),
                    lease_seconds: self.fleet.lease_seconds,
                    job_request,
                };
                self.ticket.set(Some(queue.put(harness, &ticket).await?));
            }
            Ok(())
        };
        // An upload waits without limit for an unreachable server, so watch the connection too.
        let disconnected = async {
            loop {
                tokio::time::sleep(TICKET_CHECK_INTERVAL).await;
                queue.check_connected()?;
            }
        };
        let outcome = tokio::select! {
            outcome = ensure => outcome,
            outcome = disconnected => outcome,
        };
        if outcome.is_err() {
            queue.repair().await;
        }
        outcome
    }

    /// Waits for the next request. Skips messages that are malformed or have no reply subject.
    pub async fn request(&self) -> (Request, Subject) {
        let mut requests = self.requests.lock().await;
        while let Some(message) = requests.next().await {
            if let (Ok(request), Some(reply)) =
                (serde_json::from_slice(&message.payload), message.reply)
            {
                return (request, reply);
            }
        }
        std::future::pending().await
    }

    pub async fn reply(&self, to: Subject, reply: &Reply) {
        self.fleet.queue.publish(to.to_string(), wire::encode(reply)).await;
    }
}

impl Drop for QueuedJob<'_> {
    fn drop(&mut self) {
        let (queue, stop, ticket) =
            (self.fleet.queue.clone(), self.key.stop_subject(), self.ticket.get());
        self.fleet.cleanup_tasks.spawn(async move {
            queue.publish(stop, Vec::new()).await;
            if let Some(sequence) = ticket {
                queue.remove(sequence).await;
            }
        });
        self.fleet.delete(self.payloads.take_stored());
    }
}
