//! One job's presence on the queue, from its first ticket until it is over or withdrawn.

use std::cell::Cell;
use std::time::Duration;

use async_nats::{Subject, Subscriber};
use dynobox_runner::execute::Context;
use dynobox_runner::job::Job;
use dynobox_runner::record::Phase;
use futures::StreamExt;
use tokio::sync::Mutex;

use super::Fleet;
use crate::Result;
use crate::parcel::Parcels;
use crate::wire::{self, Ask, Key, Order, Reply, Request, Ticket};

/// How often a waiting job makes sure of its ticket.
const LOOK_INTERVAL: Duration = Duration::from_secs(3);

pub struct Posting<'a> {
    pub fleet: &'a Fleet,
    pub job: &'a Job,
    pub context: &'a Context<'a>,
    pub parcels: Parcels,
    key: Key,
    requests: Mutex<Subscriber>,
    /// The place in the stream of a ticket that nobody has taken.
    ticket: Cell<Option<u64>>,
}

pub struct Claim {
    pub id: String,
    pub worker: String,
}

impl<'a> Posting<'a> {
    pub async fn new(fleet: &'a Fleet, job: &'a Job, context: &'a Context<'a>) -> Result<Self> {
        let key = Key::new(&fleet.id, fleet.posted.replace(fleet.posted.get() + 1));
        // A client that is cut off queues its commands, and would make each job wait for room there.
        while let Err(error) = fleet.queue.check() {
            fleet.endure(job.harness.id, Err(error))?;
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        let requests = Mutex::new(fleet.queue.subscribe(key.line()).await?);
        let parcels = Parcels::new(&fleet.queue, &key);
        Ok(Self { fleet, job, context, parcels, key, requests, ticket: Cell::new(None) })
    }

    /// Keeps a ticket on the queue until a worker claims the job.
    pub async fn wait_for_claim(&self) -> Result<Claim> {
        (self.context.notify)("Waiting for a worker");
        let claimed = async {
            loop {
                let (Request { claim, ask }, reply) = self.request().await;
                if let Ask::Claim { worker } = ask {
                    self.ticket.set(None);
                    return (Claim { id: claim, worker }, reply);
                }
                self.reply(reply, &Reply::Stop).await;
            }
        };
        let queued = async {
            loop {
                let outcome = self.ensure_ticket().await;
                (self.context.notify)(outcome.as_ref().err().map_or("Waiting for a worker", |e| e));
                if let Err(error) = self.fleet.endure(self.job.harness.id, outcome) {
                    return error;
                }
                tokio::time::sleep(LOOK_INTERVAL).await;
            }
        };
        let (claim, reply) = tokio::select! {
            claimed = claimed => claimed,
            error = queued => return Err(error),
        };
        self.reply(reply, &Reply::Go).await;
        (self.context.on_phase)(Phase::Starting);
        Ok(claim)
    }

    async fn ensure_ticket(&self) -> Result<()> {
        let (Fleet { queue, .. }, harness) = (self.fleet, self.job.harness.id);
        queue.find_worker(harness).await?;
        let ensure = async {
            if self.ticket.get().is_none() || !queue.holds(harness, &self.key).await? {
                let order = Order {
                    job: self.job.clone(),
                    project: self
                        .job
                        .project
                        .as_ref()
                        .map(|root| self.fleet.projects[root].clone()),
                    share_project: self.fleet.share_project,
                };
                let order = self.parcels.pack_json(&order).await?;
                let ticket = Ticket {
                    key: self.key.clone(),
                    lease_seconds: self.fleet.lease_seconds,
                    order,
                };
                self.ticket.set(Some(queue.put(harness, &ticket).await?));
            }
            Ok(())
        };
        // An upload waits for a server that has gone, and nothing else would end that wait.
        let cut_off = async {
            loop {
                tokio::time::sleep(LOOK_INTERVAL).await;
                queue.check()?;
            }
        };
        let outcome = tokio::select! {
            outcome = ensure => outcome,
            outcome = cut_off => outcome,
        };
        if outcome.is_err() {
            queue.repair().await;
        }
        outcome
    }

    /// The next request that can be read and answered.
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
        self.fleet.queue.tell(to.to_string(), wire::encode(reply)).await;
    }
}

impl Drop for Posting<'_> {
    fn drop(&mut self) {
        let (queue, stop, ticket) = (self.fleet.queue.clone(), self.key.stop(), self.ticket.get());
        self.fleet.chores.spawn(async move {
            queue.tell(stop, Vec::new()).await;
            if let Some(sequence) = ticket {
                queue.remove(sequence).await;
            }
        });
        self.fleet.delete(self.parcels.take_stored());
    }
}
