//! File locks, which let several daemons share a cache. A lock is released when its process ends.

use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::time::Duration;

use crate::error::{RuntimeError, failed};

#[derive(Clone, Copy)]
pub(crate) enum Access {
    Shared,
    Exclusive,
}

pub(crate) struct Lock {
    _file: File,
}

impl Lock {
    pub fn attempt(path: &Path, access: Access) -> Result<Option<Self>, RuntimeError> {
        let directory = path.parent().expect("a lock lies in a directory");
        fs::create_dir_all(directory).map_err(failed("create", directory))?;
        let file = File::options().create(true).append(true).open(path);
        let file = file.map_err(failed("open", path))?;
        let outcome = match access {
            Access::Shared => file.try_lock_shared(),
            Access::Exclusive => file.try_lock(),
        };
        match outcome {
            Ok(()) => Ok(Some(Self { _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(failed("lock", path)(error)),
        }
    }

    /// Waits for the lock by polling, because a blocking wait could not be cancelled. Calls
    /// `waiting` once if the lock is not free.
    pub async fn take(
        path: &Path,
        access: Access,
        waiting: impl FnOnce(),
    ) -> Result<Self, RuntimeError> {
        let mut waiting = Some(waiting);
        loop {
            if let Some(lock) = Self::attempt(path, access)? {
                return Ok(lock);
            }
            if let Some(waiting) = waiting.take() {
                waiting();
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
