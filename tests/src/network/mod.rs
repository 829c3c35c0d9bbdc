//! A private network for tests: a network namespace, and the servers that run inside it.

mod isolated;
mod origin;
mod routes;

pub use isolated::IsolatedNetwork;
pub use origin::{Origin, Seen};
