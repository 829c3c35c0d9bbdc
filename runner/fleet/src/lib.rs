//! Runs jobs on many hosts through a NATS JetStream queue.
//!
//! A run puts a ticket for each job on the `queue`, and a worker with a free slot takes the ticket.
//! From then on the run and the worker exchange the messages in `wire` directly. The worker claims
//! the job, sends heartbeats while it works, asks for files and handler calls, and submits the
//! job's evidence. Large data goes through the object store (`payload`).
//!
//! Only the run decides which worker has a job. The run grants one claim at a time, and queues the
//! job again if the ticket disappears or the worker stops sending heartbeats. So a job is counted
//! once even if the server repeats or loses messages, and neither side needs state that outlives
//! its process.

mod access;
mod error;
mod payload;
mod queue;
mod run;
mod wire;
mod worker;

pub use access::Access;
pub use error::{ConnectError, RunError, WorkerError};
pub use queue::Queue;
pub use run::{Fleet, FleetOptions};
pub use worker::Worker;
