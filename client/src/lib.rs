//! Finds or starts the daemon, and makes typed calls to it.
//!
//! ```no_run
//! # async fn example() -> Result<(), dynocap_client::Failure> {
//! use dynocap_client::{Client, Home};
//!
//! let client = Client::connect_or_start(&Home::locate(None)?).await?;
//! for sandbox in client.list_sandboxes().await? {
//!     println!("{}", sandbox.id);
//! }
//! # Ok(())
//! # }
//! ```

pub mod archive;
mod client;
mod daemon;
mod home;
pub mod layer;
mod operations;
mod program;
mod remote;
mod user_network;

pub use client::Client;
pub use dynocap_proto::{ErrorCode, Failure, v1};
pub use home::Home;
pub use operations::{Forward, Preview, Report, ReverseForward, import_failure};
pub use program::{build_id, daemon_program};
pub use remote::Host;
pub use user_network::network_of_user;
