//! Sending a run to a dashboard: the token, the form of an upload, and the requests.

mod assertion;
mod bounded;
mod client;
mod compose;
mod credential;
mod fit;
mod git;
mod mocks;
mod repository;
pub mod schema;

pub use client::{AuthError, DEFAULT_ADDRESS, Destination, Identity, SaveError, Saved};
pub use compose::{Composed, Upload};
pub use credential::{Credential, token_page};
pub use git::describe as describe_git;
