//! Why running Git or reading its files failed.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error("cannot run git: {0}")]
    NoGit(#[source] io::Error),
    #[error("git {command} failed: {message}")]
    Failed { command: String, message: String },
    #[error("cannot read the Git index {path:?}: {reason}")]
    Index { path: PathBuf, reason: &'static str },
    #[error("cannot {action} {path:?}: {source}")]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("git was cancelled")]
    Cancelled,
}

impl GitError {
    pub(super) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.to_owned(), source }
    }
}
