//! A private network for tests: a network namespace, and the servers that run inside it.

mod isolated;
mod origin;
mod routes;

pub use isolated::IsolatedNetwork;
pub(crate) use origin::tls_acceptor;
pub use origin::{Origin, Seen};
