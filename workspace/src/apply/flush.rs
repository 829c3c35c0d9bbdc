//! Flushes many files and directories to disk, in about the time of a few flushes.
//!
//! A Linux file system serves all waiting `fsync` calls with one commit, so the calls are made from
//! many threads. `syncfs` would also wait for every other program's writes. On macOS, `fsync` only
//! hands the data to the drive, and one `F_FULLFSYNC` afterwards empties the drive's cache.

use std::os::fd::{AsFd, OwnedFd};
use std::{io, thread};

use rustix::fs;
use rustix::io::Errno;

const THREADS: usize = 32;

/// Flushes the file that `open` returns for each item, and then `last`, which must be on the same
/// disk.
pub fn all<T: Sync>(
    items: &[T],
    open: impl Fn(&T) -> io::Result<Option<OwnedFd>> + Sync,
    last: impl AsFd,
) -> io::Result<()> {
    let flush = &|chunk: &[T]| chunk.iter().try_for_each(|item| open(item)?.map_or(Ok(()), fsync));
    thread::scope(|scope| {
        let chunks = items.chunks(items.len().div_ceil(THREADS).max(1));
        let start = |chunk| thread::Builder::new().spawn_scoped(scope, move || flush(chunk));
        let threads = chunks.map(start).collect::<io::Result<Vec<_>>>()?;
        threads.into_iter().try_for_each(|thread| thread.join().expect("flushing does not panic"))
    })?;
    one(last)
}

/// Flushes a file's content or a directory's entries, including the drive's cache.
pub fn one(file: impl AsFd) -> io::Result<()> {
    // Network file systems refuse this call, and offer only `fsync`.
    #[cfg(target_os = "macos")]
    if fs::fcntl_fullfsync(&file).is_ok() {
        return Ok(());
    }
    fsync(file)
}

fn fsync(file: impl AsFd) -> io::Result<()> {
    match fs::fsync(file) {
        // Some file systems cannot flush a directory.
        Err(Errno::INVAL | Errno::NOTSUP) => Ok(()),
        result => Ok(result?),
    }
}
