//! File operations for the cache, and a helper that runs them outside the async threads.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use dynocap_layer::Digest;
use sha2::{Digest as _, Sha256};

use crate::error::{RuntimeError, failed};

pub(crate) fn hash(mut content: impl Read) -> io::Result<Digest> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    loop {
        match content.read(&mut buffer)? {
            0 => return Ok(Digest(hasher.finalize().into())),
            count => hasher.update(&buffer[..count]),
        }
    }
}

pub(crate) fn write_durably(path: &Path, content: &[u8]) -> io::Result<()> {
    fs::write(path, content)?;
    File::open(path)?.sync_all()
}

pub(crate) fn size_of(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size_of(&entry.path())).sum(),
        Err(_) => path.symlink_metadata().map_or(0, |metadata| metadata.len()),
    }
}

/// Deletes a file or directory if it exists, and returns the bytes freed.
pub(crate) fn delete(path: &Path) -> Result<u64, RuntimeError> {
    let Ok(metadata) = path.symlink_metadata() else { return Ok(0) };
    let size = size_of(path);
    let outcome = if metadata.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    outcome.map(|()| size).map_err(failed("delete", path))
}

/// Runs `work` on a blocking thread. A panic in `work` is propagated to the caller.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The async runtime is shutting down, and is about to drop this task.
        Err(_) => std::future::pending().await,
    }
}
