//! The errors of reading and writing layers.

use std::io;
use std::path::{Path, PathBuf};

use bstr::BString;

#[derive(Debug, thiserror::Error)]
pub enum LayerError {
    #[error("cannot {action} {path:?}: {source}")]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    /// The reader given to `add_file` failed. The file was not added, and the writer is still
    /// usable.
    #[error("cannot read the content of {path:?}: {source}")]
    Content { path: BString, source: io::Error },
    #[error("cannot store {path:?}: {reason}")]
    BadEntry { path: BString, reason: &'static str },
    #[error("not a whole, uncompressed tar archive: {0}")]
    Archive(#[source] io::Error),
    #[error("the layer {path:?} is damaged: {reason}")]
    Damaged { path: PathBuf, reason: String },
    #[error("the layer {path:?} has format {version}, which this version cannot read")]
    Version { path: PathBuf, version: u32 },
    #[error("a layer holds at most 16 TiB and 4 billion entries")]
    TooLarge,
}

impl LayerError {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.to_owned(), source }
    }

    pub(crate) fn bad_entry(path: &[u8], reason: &'static str) -> Self {
        Self::BadEntry { path: path.into(), reason }
    }

    pub(crate) fn damaged(path: &Path, reason: impl Into<String>) -> Self {
        Self::Damaged { path: path.to_owned(), reason: reason.into() }
    }
}
