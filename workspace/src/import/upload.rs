//! Unpacks a project that a client uploaded, without letting the archive affect the rest of the
//! host.

use std::fs;
use std::io::Read;
use std::path::Path;

use super::ImportError;
use crate::git::GitError;
use crate::unpack::{Options, UnpackError, unpack};

/// Unpacks a plain tar archive into `into`, which is missing or empty, for [`Selection::of`].
///
/// [`Selection::of`]: super::Selection::of
pub fn unpack_upload(tar: impl Read, into: &Path) -> Result<(), ImportError> {
    unpack(tar, into, Options::UPLOAD).map_err(|error| match error {
        UnpackError::Archive(cause) => ImportError::Archive(cause),
        UnpackError::Entry { path, reason } | UnpackError::Clash { path, reason } => {
            ImportError::ArchiveEntry { path, reason }
        }
        UnpackError::TooManyEntries(_) => ImportError::TooManyEntries,
        UnpackError::TooLarge(_) => ImportError::TooLarge,
        UnpackError::Io { path, source } => {
            source.downcast::<GitError>().map_or_else(ImportError::io("write", &path), Into::into)
        }
        UnpackError::TopIsLink(_) | UnpackError::IntoRepository(_) => {
            ImportError::Archive(error.into())
        }
    })?;
    // Even an empty `.git` stops the import from finding a repository above `into`.
    fs::create_dir_all(into.join(".git")).map_err(ImportError::io("write to", into))
}
