//! Failures that arise in the client, and not in the daemon.

use std::fmt::Display;
use std::io;

use dynocap_proto::{ErrorCode, Failure};

/// The daemon ended a call without the message that the API promises.
pub fn incomplete_reply() -> Failure {
    Failure::new(
        ErrorCode::IncompatibleDaemon,
        "The daemon's answer is incomplete.",
        "Run `dynocap doctor --fix`.",
    )
}

/// An I/O error on this machine. `what` is the start of the message.
pub fn local_failure(what: impl Display, cause: io::Error) -> Failure {
    use io::ErrorKind::{NotFound, QuotaExceeded, StorageFull};
    let (code, recovery) = match cause.kind() {
        NotFound => (ErrorCode::NotFound, "Check the path."),
        StorageFull | QuotaExceeded => (ErrorCode::DiskFull, "Free some space and try again."),
        _ => (ErrorCode::OperationFailed, "Remove the cause and try again."),
    };
    Failure::new(code, format!("{what}: {cause}."), recovery)
}
