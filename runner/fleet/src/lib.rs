//! Runs jobs on many hosts through a NATS JetStream queue.
