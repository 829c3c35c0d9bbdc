//! Errors that name what failed, and their gRPC statuses.

use std::error::Error;
use std::fmt::Display;
use std::io::{self, ErrorKind};

use tonic::{Code, Status};

/// Why the user that a request names cannot be used.
#[derive(Debug)]
pub struct UserUnavailable(pub String);

impl Display for UserUnavailable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for UserUnavailable {}

pub trait ErrorContext<T> {
    /// Names the action that failed, and keeps the error's kind.
    fn context(self, action: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> ErrorContext<T> for Result<T, E> {
    fn context(self, action: impl Display) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("cannot {action}: {}", describe(&error)))
        })
    }
}

/// Formats the error and its causes, without the operating system's error number.
pub fn describe(error: &io::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
    let text = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    text.split(" (os error ").next().unwrap_or_default().to_owned()
}

/// Converts an I/O error to the closest gRPC status.
pub fn status(error: io::Error) -> Status {
    let code = match error.kind() {
        _ if error.get_ref().is_some_and(|it| it.is::<UserUnavailable>()) => Code::Unauthenticated,
        ErrorKind::NotFound => Code::NotFound,
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Code::PermissionDenied,
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::OutOfMemory => {
            Code::ResourceExhausted
        }
        ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty => Code::AlreadyExists,
        ErrorKind::InvalidInput | ErrorKind::InvalidFilename | ErrorKind::NotADirectory => {
            Code::InvalidArgument
        }
        ErrorKind::IsADirectory => Code::FailedPrecondition,
        _ => Code::Internal,
    };
    Status::new(code, describe(&error))
}
