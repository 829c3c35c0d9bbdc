//! A small internet for tests: a network namespace, and the servers that live in it.

mod island;
mod origin;
mod routes;

pub use island::Island;
pub use origin::{Origin, Seen};
