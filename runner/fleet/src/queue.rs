//! The work queue of tickets, and the subjects around it.

use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::object_store::{self, ObjectStore};
use async_nats::jetstream::stream::{self, LastRawMessageErrorKind, RetentionPolicy, Stream};
use async_nats::jetstream::{self, Context, Message};
use async_nats::{Client, Subscriber};
use dynobox_runner::harness::HarnessId;
use futures::StreamExt;
use tokio::time::timeout;

use crate::wire::{self, Key, Ticket};
use crate::{Access, Result};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
const STREAM: &str = "DYNOBOX_JOBS";
const BUCKET: &str = "dynobox";
/// A live run replaces a ticket that has expired, so this only clears those of dead runs.
const TICKET_AGE: Duration = Duration::from_secs(600);
/// A run deletes its objects. This is for one that was killed.
pub const OBJECT_AGE: Duration = Duration::from_secs(6 * 3600);
/// For a worker that dies between taking a ticket and claiming its job.
const ACK_WAIT: Duration = Duration::from_secs(15);
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
/// Twice an object's chunk.
const MIN_PAYLOAD: usize = 256 << 10;

#[derive(Clone)]
pub struct Queue {
    pub(crate) client: Client,
    pub(crate) objects: ObjectStore,
    jetstream: Context,
    tickets: Stream,
    /// Without any password.
    pub(crate) address: String,
}

impl Queue {
    /// Makes the streams if they are not there. `log` is told when the connection changes.
    pub async fn connect(access: &Access, log: fn(&str)) -> Result<Self> {
        let (client, address) = access.connect(log).await?;
        if client.max_payload() < MIN_PAYLOAD {
            return Err(format!("The server at {address} needs a `max_payload` of 256KB or more."));
        }
        let jetstream = jetstream::new(client.clone());
        let (tickets, objects) = streams(&jetstream).await.map_err(|cause| {
            format!(
                "Cannot use JetStream at {address}: {cause}. Start nats-server with -js, and let \
                 this user reach JetStream."
            )
        })?;
        Ok(Self { client, objects, jetstream, tickets, address })
    }

    /// For after a failure, as the server may have come back without its data.
    pub(crate) async fn repair(&self) {
        if self.check().is_ok() {
            streams(&self.jetstream).await.ok();
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.client.connection_state() {
            State::Connected => Ok(()),
            _ => Err(format!("The queue at {} cannot be reached.", self.address)),
        }
    }

    pub(crate) fn unique(&self) -> String {
        self.client.new_inbox().rsplit('.').next().unwrap_or_default().into()
    }

    pub(crate) async fn subscribe(&self, subject: String) -> Result<Subscriber> {
        self.bounded(self.client.subscribe(subject)).await
    }

    /// Sends a message that may be lost.
    pub(crate) async fn tell(&self, subject: String, payload: Vec<u8>) {
        self.bounded(self.client.publish(subject, payload.into())).await.ok();
    }

    /// Returns the ticket's place in the stream.
    pub(crate) async fn put(&self, harness: HarnessId, ticket: &Ticket) -> Result<u64> {
        let (subject, payload) = (jobs(harness, &ticket.key), wire::encode(ticket).into());
        let stored = async { self.jetstream.publish(subject, payload).await?.await };
        let sequence = self.bounded(stored).await?.sequence;
        self.tell(workers(harness), Vec::new()).await;
        Ok(sequence)
    }

    pub(crate) async fn holds(&self, harness: HarnessId, key: &Key) -> Result<bool> {
        let found = async {
            match self.tickets.get_last_raw_message_by_subject(&jobs(harness, key)).await {
                Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(false),
                found => found.map(|_| true),
            }
        };
        self.bounded(found).await
    }

    pub(crate) async fn remove(&self, sequence: u64) {
        self.bounded(self.tickets.delete_message(sequence)).await.ok();
    }

    pub(crate) async fn find_worker(&self, harness: HarnessId) -> Result<()> {
        self.check()?;
        self.bounded(self.client.request(workers(harness), "".into())).await.map(drop).map_err(|_| {
            format!(
                "No worker at {} offers {harness}. Start `dynobox worker` {VERSION} on a host that \
                 has the harness and its key.",
                self.address
            )
        })
    }

    /// All workers that offer a harness share one.
    pub(crate) async fn consumer(&self, harness: HarnessId) -> Result<PullConsumer> {
        let config = pull::Config {
            durable_name: Some(pool(harness).replace('.', "-")),
            filter_subject: jobs(harness, "*"),
            ack_policy: AckPolicy::Explicit,
            ack_wait: ACK_WAIT,
            ..Default::default()
        };
        self.bounded(self.tickets.create_consumer(config)).await
    }

    /// The next ticket, if one is there now. A request that waited could not be taken back when
    /// another harness's job fills the slot.
    pub(crate) async fn take(&self, consumer: &PullConsumer) -> Result<Option<Message>> {
        let next =
            async { consumer.fetch().max_messages(1).messages().await?.next().await.transpose() };
        self.bounded::<_, async_nats::Error>(next).await
    }

    async fn bounded<T, E: ToString>(
        &self,
        call: impl Future<Output = std::result::Result<T, E>>,
    ) -> Result<T> {
        let cause = match timeout(ANSWER_LIMIT, call).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it does not answer".into(),
        };
        Err(format!("The queue at {} failed: {cause}.", self.address))
    }
}

/// Those that exist keep their settings, so that an operator may replicate or bound them.
async fn streams(
    jetstream: &Context,
) -> std::result::Result<(Stream, ObjectStore), async_nats::Error> {
    let tickets = stream::Config {
        name: STREAM.into(),
        subjects: vec!["dynobox.jobs.>".into()],
        retention: RetentionPolicy::WorkQueue,
        max_age: TICKET_AGE,
        ..Default::default()
    };
    let tickets = jetstream.get_or_create_stream(tickets).await?;
    if let Ok(objects) = jetstream.get_object_store(BUCKET).await {
        return Ok((tickets, objects));
    }
    let config =
        object_store::Config { bucket: BUCKET.into(), max_age: OBJECT_AGE, ..Default::default() };
    Ok((tickets, jetstream.create_object_store(config).await?))
}

/// A job goes only to a worker of the same version, which cannot overlook a part of it.
fn pool(harness: HarnessId) -> String {
    format!("{}.{harness}", VERSION.replace('.', "_"))
}

fn jobs(harness: HarnessId, key: impl std::fmt::Display) -> String {
    format!("dynobox.jobs.{}.{key}", pool(harness))
}

/// Any message here makes idle workers look at the queue, and a request shows that there are some.
pub fn workers(harness: HarnessId) -> String {
    format!("dynobox.workers.{}", pool(harness))
}
