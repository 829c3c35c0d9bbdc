//! A small internet for tests: a network namespace, and the servers that live in it.

mod isolated;
mod origin;
mod routes;

pub use isolated::IsolatedNetwork;
pub use origin::{Origin, Seen};
