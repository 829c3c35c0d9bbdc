//! Errors that name what failed, and their gRPC statuses.

use std::error::Error;
use std::fmt::Display;
use std::io::{self, ErrorKind};

use tonic::{Code, Status};

pub trait Doing<T> {
    /// Names the action that failed, and keeps the error's kind.
    fn doing(self, action: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: impl Display) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("cannot {action}: {}", describe(&error)))
        })
    }
}

/// The error with its causes, and without the system's error number.
pub fn describe(error: &io::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
    let text = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    text.split(" (os error ").next().unwrap_or_default().to_owned()
}

pub fn status(error: io::Error) -> Status {
    let code = match error.kind() {
        ErrorKind::NotFound => Code::NotFound,
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Code::PermissionDenied,
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::OutOfMemory => {
            Code::ResourceExhausted
        }
        ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty => Code::AlreadyExists,
        ErrorKind::InvalidInput
        | ErrorKind::InvalidFilename
        | ErrorKind::NotADirectory
        | ErrorKind::IsADirectory => Code::InvalidArgument,
        _ => Code::Internal,
    };
    Status::new(code, describe(&error))
}
