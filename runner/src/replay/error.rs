//! The errors of opening a directory of recordings, and of checking a recording.

use std::io;
use std::path::PathBuf;

use dynocap_client::{ErrorCode, Failure};

use crate::text::excerpt;

#[derive(Debug, thiserror::Error)]
pub enum RecordingsError {
    #[error("Cannot record into {}: {}.", .0.display(), .1)]
    Unwritable(PathBuf, io::Error),
    #[error("Cannot replay from {}: {}.", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    /// Holds the label of the setup step that copies the fixture or skill.
    #[error("Cannot read {0}: {1}.")]
    UnreadableFixture(String, io::Error),
}

impl From<RecordingsError> for Failure {
    fn from(error: RecordingsError) -> Self {
        match error {
            RecordingsError::Unreadable(..) => {
                Self::new(ErrorCode::NotFound, error, "--record DIR makes recordings.")
            }
            _ => Self::new(ErrorCode::OperationFailed, error, ""),
        }
    }
}

/// What is wrong with a recording that parses.
#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error("turn {0} continues what is not there")]
    MissingStart(usize),
    #[error("{0} is not the status of an answer")]
    Status(u16),
    #[error("{} is not a SHA-256", excerpt(.0))]
    MalformedDigest(String),
    #[error("{} is not a file", .0.display())]
    BodyNotAFile(PathBuf),
    #[error("{} does not have the hash that it is named for", .0.display())]
    BodyChanged(PathBuf),
    #[error("{}: {}", .0.display(), .1)]
    BodyUnreadable(PathBuf, io::Error),
}
