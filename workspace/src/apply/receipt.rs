//! Records that a result has been applied, as an empty file beside the result's directory.
//!
//! Any process that completes an apply can write the file, without a database. The file's
//! modification time is the time of the latest apply.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{self, OFlags};

use super::flush;
use super::target::Target;

const SUFFIX: &str = ".applied";

fn path(result: &Path) -> PathBuf {
    let mut receipt = result.as_os_str().to_owned();
    receipt.push(SUFFIX);
    receipt.into()
}

/// When the result in the directory `result` was last applied, in seconds since the Unix epoch.
pub fn applied_at(result: &Path) -> Option<i64> {
    Some(path(result).symlink_metadata().ok()?.mtime())
}

/// Deletes the record of an apply. Call this when the result is about to gain changes that were not
/// applied.
pub fn unmark_applied(result: &Path) -> io::Result<()> {
    applied_at(result).map_or(Ok(()), |_| std::fs::remove_file(path(result)))
}

/// Records an apply that was made from a copy of the result.
pub fn mark_applied(result: &Path) -> io::Result<()> {
    let (parent, name) = result.parent().zip(result.file_name()).ok_or(io::ErrorKind::NotFound)?;
    write_within(parent, name.as_encoded_bytes())
}

/// Writes the receipt without following any link below `directory`. A result that has just been
/// purged needs no receipt.
pub(super) fn write_within(directory: &Path, result: &[u8]) -> io::Result<()> {
    let write = || {
        let (parent, name) = Target::open(directory)?.parent(result)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let name = [name, SUFFIX.as_bytes()].concat();
        let file = File::from(fs::openat(&parent, name, flags, fs::Mode::from_raw_mode(0o600))?);
        file.set_modified(SystemTime::now())?;
        flush::one(parent)
    };
    write()
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
