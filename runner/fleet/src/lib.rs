//! Runs jobs on many hosts through a NATS JetStream queue.
//!
//! A run puts a ticket for a job on the `queue`, and a worker that has room takes it. From then on
//! the two speak directly (`wire`): the worker claims the job, beats while it works, calls for files
//! and handlers, and hands in the record. What is large goes through the object store (`parcel`).
//!
//! The run alone decides who holds a job. It grants one claim at a time, and queues the job again
//! if the ticket vanishes or the holder falls silent. So a job is counted once, whatever the server
//! repeats or forgets, and neither side keeps any state that must outlast it.

mod access;
mod parcel;
mod queue;
mod run;
mod wire;
mod worker;

pub use access::Access;
pub use queue::Queue;
pub use run::{Fleet, FleetOptions};
pub use worker::Worker;

/// Every failure here ends as a sentence for the user, in a job's record or on stderr.
type Result<T> = std::result::Result<T, String>;
