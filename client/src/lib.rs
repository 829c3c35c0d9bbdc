//! Finds or starts the daemon, and makes typed calls to it.
