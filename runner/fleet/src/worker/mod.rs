//! The side of `dynobox worker`: it takes jobs as it has room, and runs each in a sandbox.

mod attempt;
mod cache;
mod line;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::PullConsumer;
use dynobox_runner::execute::Versions;
use dynobox_runner::harness::HarnessId;
use dynobox_runner::site::SandboxOptions;
use dynobox_runner::text::{count, note};
use dynocap_client::Home;
use futures::{FutureExt, StreamExt, stream};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::wire::Ticket;
use crate::{Queue, Result, queue};
use attempt::Attempt;
use cache::Cache;
use line::Line;

/// How often an idle worker looks at the queue when nobody has told it to.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const EXAMINATION_INTERVAL: Duration = Duration::from_secs(10);
const REMEMBERED_RUNS: usize = 256;

pub struct Worker {
    pub queue: Queue,
    pub home: Home,
    pub harnesses: Vec<HarnessId>,
    pub slots: usize,
    /// For every job, whatever it says.
    pub sandbox: SandboxOptions,
}

/// What a worker's jobs share.
struct Shift {
    worker: Worker,
    name: String,
    cache: Cache,
    /// By run, so that a harness that is upgraded is asked again.
    versions: RefCell<HashMap<String, Rc<Versions>>>,
    /// Rung when a ticket has been queued.
    bell: Arc<Notify>,
    /// Given up while the host is broken, or a run with no other worker would wait for ever.
    presence: RefCell<Option<AbortOnDropHandle<()>>>,
    /// A host that is broken would fail jobs faster than the others could run them.
    is_suspect: Cell<bool>,
}

impl Worker {
    /// Works until it is dropped, which ends its jobs. Only a failure to begin is returned.
    pub async fn run(self) -> Result<()> {
        note("Trying a sandbox. The first one on a host prepares its runtime");
        self.examine().await?;
        let cache = Cache::open(self.home.path().join("fleet"))?;
        let mut consumers = Vec::new();
        for &harness in &self.harnesses {
            consumers.push((harness, self.queue.consumer(harness).await?));
        }
        let bell = Arc::new(Notify::new());
        let presence = Some(self.listen(bell.clone()).await?).into();
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let name = format!("{host}/{}", std::process::id());
        let harnesses: Vec<_> = self.harnesses.iter().map(|id| id.as_str()).collect();
        let (harnesses, slots) = (harnesses.join(", "), count(self.slots, "slot"));
        note(&format!(
            "Worker {name} is ready at {}, with {slots}, for {harnesses}",
            self.queue.address
        ));
        Shift {
            worker: self,
            name,
            cache,
            versions: RefCell::default(),
            bell,
            presence,
            is_suspect: false.into(),
        }
        .work(consumers)
        .await;
        Ok(())
    }

    /// Shows runs that their harness has a worker, and rings `bell` for each new ticket.
    async fn listen(&self, bell: Arc<Notify>) -> Result<AbortOnDropHandle<()>> {
        let (queue, mut calls) = (self.queue.clone(), Vec::new());
        for &harness in &self.harnesses {
            calls.push(queue.subscribe(queue::workers(harness)).await?);
        }
        Ok(AbortOnDropHandle::new(tokio::spawn(async move {
            let mut calls = stream::select_all(calls);
            while let Some(call) = calls.next().await {
                match call.reply {
                    Some(reply) => queue.tell(reply.to_string(), Vec::new()).await,
                    None => bell.notify_one(),
                }
            }
        })))
    }

    async fn examine(&self) -> Result<()> {
        let offered = self.harnesses.iter().try_for_each(|&id| self.sandbox.offers(id));
        offered.map_err(|error| error.0)?;
        self.sandbox.try_out(&self.home, &|_| ()).await.map_err(|error| error.0)
    }
}

impl Shift {
    async fn work(&self, consumers: Vec<(HarnessId, PullConsumer)>) {
        // One job starts at a time. While the daemon makes it wait for memory, the host has no room,
        // and the next job is better left to another.
        let door = &Semaphore::new(1);
        let taken = stream::unfold(consumers, |mut consumers| async move {
            let entering = door.acquire().await.ok()?;
            Some(((self.next(&mut consumers).await, entering), consumers))
        });
        let jobs = taken.for_each_concurrent(self.worker.slots, |((ticket, line), entering)| {
            // A job that makes this code panic must not take the others with it.
            AssertUnwindSafe(Attempt::new(self, line, entering).run(ticket))
                .catch_unwind()
                .map(drop)
        });
        jobs.await;
    }

    /// The next job that its run lets this worker have.
    async fn next(&self, consumers: &mut [(HarnessId, PullConsumer)]) -> (Ticket, Line) {
        let queue = &self.worker.queue;
        loop {
            while self.is_suspect.get() && !self.is_sound().await {
                sleep(EXAMINATION_INTERVAL).await;
            }
            let Some(message) = self.poll(consumers).await else {
                timeout(POLL_INTERVAL, self.bell.notified()).await.ok();
                continue;
            };
            let claimed = match serde_json::from_slice::<Ticket>(&message.payload) {
                Ok(ticket) => {
                    Line::claim(queue, &ticket, &self.name).await.map(|line| (ticket, line))
                }
                Err(error) => {
                    note(&format!("Discarded a ticket that cannot be read: {error}"));
                    None
                }
            };
            // The ticket has served, whatever came of it: a run that still waits queues another.
            message.ack().await.ok();
            if let Some(claimed) = claimed {
                return claimed;
            }
        }
    }

    /// Gives the harnesses turns.
    async fn poll(&self, consumers: &mut [(HarnessId, PullConsumer)]) -> Option<Message> {
        let queue = &self.worker.queue;
        for _ in 0..consumers.len() {
            queue.check().ok()?;
            consumers.rotate_left(1);
            let (harness, consumer) = &consumers[0];
            match queue.take(consumer).await {
                Ok(None) => {}
                Ok(message) => return message,
                Err(error) => {
                    note(&error);
                    queue.repair().await;
                    queue.consumer(*harness).await.ok();
                }
            }
        }
        None
    }

    /// Whether this host can run a job at all. It takes none until that is known.
    async fn is_sound(&self) -> bool {
        self.is_suspect.set(true);
        let mut examined = self.worker.examine().await;
        if examined.is_err() {
            self.presence.take();
        } else if self.presence.borrow().is_none() {
            let presence = self.worker.listen(self.bell.clone()).await;
            examined = presence.map(|presence| drop(self.presence.replace(Some(presence))));
        }
        self.is_suspect.set(examined.is_err());
        examined.map_err(|error| note(&format!("Taking no jobs for now: {error}"))).is_ok()
    }

    fn versions(&self, run: &str) -> Rc<Versions> {
        let versions = &mut *self.versions.borrow_mut();
        if versions.len() > REMEMBERED_RUNS {
            versions.clear();
        }
        versions.entry(run.into()).or_default().clone()
    }
}
