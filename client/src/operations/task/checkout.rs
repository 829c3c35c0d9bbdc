//! Fetches a URL on this machine, where the user's Git credentials are.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use dynocap_proto::Failure;
use dynocap_workspace::import::{self, Remote};
use tempfile::TempDir;
use tokio::sync::oneshot;

use crate::failure::local_failure;
use crate::operations::import_failure;

/// A temporary checkout of a URL. Dropping the checkout stops Git, and then deletes the files.
pub struct Checkout {
    cancelled: Arc<AtomicBool>,
    git: Option<JoinHandle<()>>,
    directory: TempDir,
}

impl Checkout {
    pub async fn fetch(remote: Remote, scratch: &Path) -> Result<Self, Failure> {
        let directory = TempDir::with_prefix_in("fetch-", scratch)
            .map_err(|cause| local_failure("Cannot make a temporary directory", cause))?;
        let mut checkout = Self { cancelled: Arc::default(), git: None, directory };
        let into = checkout.path().to_owned();
        let (cancelled, (ended, end)) = (checkout.cancelled.clone(), oneshot::channel());
        checkout.git = Some(thread::spawn(move || {
            let is_cancelled = || cancelled.load(Ordering::Relaxed);
            let _ = ended.send(import::fetch(&remote, &into, &is_cancelled));
        }));
        end.await.expect("fetching does not panic").map_err(|error| import_failure(&error))?;
        Ok(checkout)
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
        let _ = self.git.take().map(JoinHandle::join);
    }
}
