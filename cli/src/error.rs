//! How a command fails: the one place that picks the exit code and words the report.

use std::fmt::Display;
use std::io;

use dynocap_proto::{ErrorCode, Failure};

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Debug)]
pub enum Error {
    Failed(Failure),
    /// Ends with this code and no report: a guest's status, or a failure already explained.
    Exit(u8),
}

impl Error {
    pub fn new(code: ErrorCode, message: impl Display, recovery: impl Display) -> Self {
        Self::Failed(Failure::new(code, message, recovery))
    }

    pub fn usage(message: impl Display, recovery: impl Display) -> Self {
        Self::new(ErrorCode::InvalidUsage, message, recovery)
    }

    /// A failure of this machine's own files or streams. `what` begins the sentence.
    pub fn io(what: impl Display, cause: io::Error) -> Self {
        use io::ErrorKind::{NotFound, QuotaExceeded, StorageFull};
        let (code, recovery) = match cause.kind() {
            NotFound => (ErrorCode::NotFound, "Check the path."),
            StorageFull | QuotaExceeded => (ErrorCode::DiskFull, "Free some space and try again."),
            _ => (ErrorCode::OperationFailed, "Remove the cause and try again."),
        };
        Self::new(code, format!("{what}: {cause}."), recovery)
    }

    /// The daemon ended a call without the message that the API promises.
    pub fn incomplete() -> Self {
        Self::new(
            ErrorCode::IncompatibleDaemon,
            "The daemon's answer is incomplete.",
            "Run `dynocap doctor --fix`.",
        )
    }

    /// Ends as a shell reports a program that this signal killed.
    pub fn signalled(signal: u8) -> Self {
        Self::Exit(128 + signal)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        Self::Failed(status.into())
    }
}
