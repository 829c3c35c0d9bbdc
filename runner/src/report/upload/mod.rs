//! Sending a run to a dashboard: the token, the form of an upload, and the requests.

mod assertion;
mod bounded;
mod client;
mod compose;
mod credential;
mod git;
pub mod schema;
pub mod token;

use url::Url;

pub use client::{AuthError, DEFAULT_ADDRESS, Destination};
pub use compose::Upload;
pub use credential::{Credential, token_page};
pub use git::describe as describe_git;

/// None unless `text` is an http or https URL.
fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// A variable's value without the space around it, unless that leaves nothing.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}
