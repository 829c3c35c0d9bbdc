//! Tests of the lifecycle that need time to pass. They use the real store and home, with a fake
//! clock and machines whose agent runs in this process.

mod agent;
mod backend;
mod daemon;
mod guest_clock;
mod retention;
mod sessions;
mod ttl;
