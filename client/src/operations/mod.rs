//! The methods of [`Client`](crate::Client) that take more than one plain call.
//!
//! A remote host shares no disk with this machine, so `project` imports a project here and uploads
//! it, and `results` downloads results. Each method also works with a local daemon.

mod apply;
mod forward;
mod project;
mod results;

pub use forward::{Forward, ReverseForward};
pub use project::{Preview, import_failure};

/// A callback that receives the progress of a transfer.
pub type Report<'a> = &'a (dyn Fn(dynocap_proto::v1::Progress) + Sync);

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("the work does not panic")
}
