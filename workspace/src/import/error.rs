//! Why a project cannot be imported, and what to do about it.

use std::io;
use std::path::{Path, PathBuf};

use bstr::BString;
use dynocap_layer::LayerError;

use super::{MAX_BYTES, MAX_ENTRIES};
use crate::git::GitError;

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("{0:?} does not exist")]
    NotFound(PathBuf),
    #[error("{0:?} is not a directory")]
    NotADirectory(PathBuf),
    #[error("{0:?} is a Git directory, which has no working files")]
    Bare(PathBuf),
    #[error("{0:?} is dynocap's own directory")]
    Private(PathBuf),
    #[error("the exclude pattern {0:?} can match nothing")]
    BadPattern(String),
    #[error("cannot include {0:?}: the project has no such path")]
    BadInclude(String),
    #[error("the project has more than {MAX_ENTRIES} files and directories")]
    TooManyEntries,
    #[error("the project's files are larger than {} GiB", MAX_BYTES >> 30)]
    TooLarge,
    #[error("cannot run git: {0}")]
    NoGit(#[source] io::Error),
    #[error("git {command} failed: {message}")]
    Git { command: String, message: String },
    #[error("cannot read the Git index {path:?}: {reason}")]
    Index { path: PathBuf, reason: &'static str },
    #[error("cannot clone from this URL: {0}")]
    BadUrl(&'static str),
    #[error("{0:?} is not the name of a branch, tag or commit")]
    BadReference(String),
    #[error("cannot fetch {url}: {message}")]
    Fetch { url: String, message: String },
    #[error("{url} has no branch, tag or commit {reference:?}")]
    UnknownReference { url: String, reference: String },
    #[error("the upload is not a whole, uncompressed tar archive: {0}")]
    Archive(#[source] io::Error),
    #[error("cannot take {path:?} from the upload: {reason}")]
    ArchiveEntry { path: BString, reason: &'static str },
    #[error("cannot {action} {path:?}: {source}")]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error(transparent)]
    Layer(#[from] LayerError),
    #[error("the import was cancelled")]
    Cancelled,
}

impl From<GitError> for ImportError {
    fn from(error: GitError) -> Self {
        match error {
            GitError::NoGit(source) => Self::NoGit(source),
            GitError::Failed { command, message } => Self::Git { command, message },
            GitError::Index { path, reason } => Self::Index { path, reason },
            GitError::Io { action, path, source } => Self::Io { action, path, source },
            GitError::Cancelled => Self::Cancelled,
        }
    }
}

impl ImportError {
    pub(super) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.to_owned(), source }
    }

    /// The next step for the user.
    pub fn recovery(&self) -> String {
        match self {
            Self::NotFound(_) | Self::NotADirectory(_) | Self::Private(_) | Self::BadUrl(_) => {
                "Name a project directory, or an HTTPS or SSH Git URL."
            }
            Self::Bare(_) => "Name a checkout of the repository. `git clone` makes one.",
            Self::BadPattern(_) => "Write it as a line of .gitignore, such as '*.log' or '/data/'.",
            Self::BadInclude(_) => {
                "Name a file or directory by its path from the project's root, such as config/.env."
            }
            Self::TooManyEntries | Self::TooLarge => {
                "Leave paths out with --exclude or .gitignore, or clone a subdirectory."
            }
            Self::NoGit(_) => "Install Git, and put it on the daemon's PATH.",
            _ if self.is_disk_full() => {
                "Free some disk space (`dynocap prune` may), and try again."
            }
            Self::Git { .. } | Self::Index { .. } => {
                "Check the repository with `git status` and `git fsck`, and try again."
            }
            Self::BadReference(_) | Self::UnknownReference { .. } => {
                "Choose a --ref that `git ls-remote` lists, or a commit id."
            }
            Self::Fetch { message, .. } if message.contains("Host key verification failed") => {
                "Check the server's host key, and record it by connecting once with `ssh`."
            }
            Self::Fetch { .. } => {
                "Check the URL with `git ls-remote`. A private repository may need \
                 --git-token-env or --ssh-key."
            }
            Self::Archive(_) | Self::ArchiveEntry { .. } => {
                "Send a plain archive of the project's content, as `tar -cf - -C DIR .` makes."
            }
            Self::Io { .. } | Self::Layer(_) => {
                "Check the path and its permissions, and try again."
            }
            Self::Cancelled => "Run the command again.",
        }
        .to_owned()
    }

    /// Whether the request itself is wrong, whatever the state of the source.
    pub fn is_usage(&self) -> bool {
        matches!(
            self,
            Self::NotADirectory(_)
                | Self::Bare(_)
                | Self::Private(_)
                | Self::BadPattern(_)
                | Self::BadInclude(_)
                | Self::BadUrl(_)
                | Self::BadReference(_)
                | Self::Archive(_)
                | Self::ArchiveEntry { .. }
        )
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::NotFound(_) | Self::UnknownReference { .. })
    }

    pub fn is_disk_full(&self) -> bool {
        match self {
            Self::Io { source, .. } | Self::Layer(LayerError::Io { source, .. }) => {
                matches!(source.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
            }
            Self::Git { message, .. } | Self::Fetch { message, .. } => {
                message.contains("No space left") || message.contains("Out of diskspace")
            }
            _ => false,
        }
    }
}
