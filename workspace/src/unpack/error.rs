//! Why an archive cannot be unpacked.

use std::io;
use std::path::PathBuf;

use bstr::BString;

use crate::names;

#[derive(Debug, thiserror::Error)]
pub enum UnpackError {
    /// The archive is malformed or cut off, or its reader failed.
    #[error(transparent)]
    Archive(io::Error),
    #[error("cannot take {path:?} from the archive: {reason}")]
    Entry { path: BString, reason: &'static str },
    /// The entry collides with an existing file, or the disk cannot hold the entry's name.
    #[error("cannot take {path:?} from the archive: {reason}")]
    Clash { path: BString, reason: &'static str },
    #[error("the source is a link to {0:?}, so copy that instead")]
    TopIsLink(BString),
    #[error("{0:?} is a Git directory, where a file from elsewhere could make Git run code")]
    IntoRepository(PathBuf),
    #[error("it holds over {0} files and directories")]
    TooManyEntries(u64),
    #[error("it holds over {} GiB", .0 >> 30)]
    TooLarge(u64),
    #[error("cannot write {path:?}: {source}")]
    Io { path: PathBuf, source: io::Error },
}

impl UnpackError {
    pub(super) fn entry(path: &[u8], reason: &'static str) -> Self {
        Self::Entry { path: names::excerpt(path), reason }
    }
}

/// An error from the archive's reader is returned unchanged, so that the caller can downcast it.
impl From<UnpackError> for io::Error {
    fn from(error: UnpackError) -> Self {
        match error {
            UnpackError::Archive(cause) => cause,
            UnpackError::Io { ref source, .. } => Self::new(source.kind(), error),
            _ => Self::new(io::ErrorKind::InvalidData, error),
        }
    }
}
