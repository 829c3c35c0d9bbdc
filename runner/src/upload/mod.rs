//! Sending a run to a dashboard: the token, the form of an upload, and the requests.

mod assertion;
mod bounded;
mod client;
mod compose;
mod git;
pub mod schema;
pub mod token;

pub use client::{Api, AuthError, DEFAULT_ADDRESS, Destination};
pub use compose::Upload;
pub use git::describe as describe_git;

/// A variable's value without the space around it, unless that leaves nothing.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}
