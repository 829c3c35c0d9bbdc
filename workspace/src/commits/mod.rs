//! Moves commits between a task and the user's repository, on the user's machine.

mod pull;
mod push;

use std::io;
use std::path::Path;

use bstr::ByteSlice;

pub use self::pull::{Pull, Pulled};
pub use self::push::{Push, prepare_push};
use crate::git::GitError;
use crate::git::command::Git;
use crate::git::object::ObjectId;

#[derive(Debug, thiserror::Error)]
pub enum CommitsError {
    #[error("Cannot use the repository: {0}")]
    Git(#[from] GitError),
    #[error("Cannot copy the commits: {0}")]
    Io(#[from] io::Error),
    #[error("The sandbox's commits were refused, and no branch was changed: {0}")]
    Refused(String),
    #[error("The branch {0} is checked out, so it cannot be moved.")]
    CheckedOut(String),
    #[error("The branch {0} has commits that did not come from this task.")]
    Diverged(String),
    #[error("{0:?} is not a commit of this repository.")]
    NoCommit(String),
    #[error("{0:?} shares no history with the commit that the task was cloned from.")]
    Unrelated(String),
}

impl CommitsError {
    /// What the user can do next.
    pub fn recovery(&self) -> &'static str {
        match self {
            Self::Git(_) => "Remove the cause that Git names, and try again.",
            Self::NoCommit(_) | Self::Unrelated(_) => {
                "Check the revision, and that this is the repository that the task was cloned from."
            }
            Self::Io(_) => "Check that the disk has room, and try again.",
            Self::Refused(_) => "`dynocap apply` takes the task's files without its commits.",
            Self::CheckedOut(_) => "Switch to another branch, and pull again.",
            Self::Diverged(_) => "Rename that branch with `git branch -m`, and pull again.",
        }
    }
}

/// Git in the user's repository, with the user's settings and without hooks.
fn git<'a>(directory: &Path, arguments: &[&str]) -> Git<'a> {
    let git = Git::as_user().current_dir(directory).env("GIT_NO_LAZY_FETCH", "1");
    git.env("GIT_CONFIG_PARAMETERS", "'core.hooksPath=/dev/null'").args(arguments)
}

fn text(git: Git<'_>) -> Result<String, GitError> {
    Ok(git.run()?.to_str_lossy().trim_end().to_owned())
}

/// The branch that is checked out in `directory`, if there is one.
pub fn current_branch(directory: &Path) -> Option<String> {
    text(git(directory, &["branch", "--show-current"])).ok().filter(|name| !name.is_empty())
}

/// Whether `text` is all the digits of an object id.
pub fn is_object_id(text: &str) -> bool {
    ObjectId::from_hex(text.as_bytes()).is_some()
}
