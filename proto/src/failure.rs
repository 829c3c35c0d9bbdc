//! The API's error type, and its conversion to and from a gRPC status.

use std::collections::HashMap;
use std::fmt;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

const DOMAIN: &str = "dynocap";

macro_rules! error_codes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $grpc:ident;)*) => {
        /// The stable part of an error, for programs to match on.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ErrorCode {
            $($(#[$doc])* $variant,)*
        }

        impl ErrorCode {
            #[cfg(test)]
            const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            fn grpc(self) -> Code {
                match self {
                    $(Self::$variant => Code::$grpc,)*
                }
            }
        }
    };
}

error_codes! {
    /// The request is invalid, whatever state the daemon is in.
    InvalidUsage = "invalid_usage", InvalidArgument;
    NotFound = "not_found", NotFound;
    AlreadyExists = "already_exists", AlreadyExists;
    /// The sandbox's phase does not allow the operation.
    InvalidPhase = "invalid_phase", FailedPrecondition;
    /// This host cannot run the backend.
    BackendUnavailable = "backend_unavailable", FailedPrecondition;
    /// The host has no memory for another sandbox.
    NoCapacity = "no_capacity", ResourceExhausted;
    /// The host's disk is full.
    DiskFull = "disk_full", ResourceExhausted;
    /// The changes that the guest sent broke a rule or a limit.
    ExportRefused = "export_refused", DataLoss;
    /// The result overlaps edits made since the import.
    Conflict = "conflict", Aborted;
    /// The result has sensitive paths.
    ConfirmationRequired = "confirmation_required", FailedPrecondition;
    /// The credential was revoked, or is not for this host.
    Unauthenticated = "unauthenticated", Unauthenticated;
    /// The host's operator does not allow remote clients to do this.
    PermissionDenied = "permission_denied", PermissionDenied;
    /// A remote client has reached one of its quotas.
    QuotaExceeded = "quota_exceeded", ResourceExhausted;
    /// The guest has no such account, or its backend cannot act as that account.
    UserUnavailable = "user_unavailable", FailedPrecondition;
    /// These three are for a file in the guest, from `ReadFile` and `WriteFile`.
    FileNotFound = "file_not_found", NotFound;
    FileAccessDenied = "file_access_denied", PermissionDenied;
    IsADirectory = "is_a_directory", FailedPrecondition;
    CommandTimeout = "command_timeout", DeadlineExceeded;
    DaemonUnavailable = "daemon_unavailable", Unavailable;
    IncompatibleDaemon = "incompatible_daemon", Unimplemented;
    OperationFailed = "operation_failed", Internal;
}

/// What failed and why, and what to do next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub code: ErrorCode,
    pub message: String,
    pub recovery: String,
}

impl Failure {
    pub fn new(code: ErrorCode, message: impl fmt::Display, recovery: impl fmt::Display) -> Self {
        Self { code, message: message.to_string(), recovery: recovery.to_string() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        let metadata = HashMap::from([("recovery".to_owned(), failure.recovery)]);
        let details = ErrorDetails::with_error_info(failure.code.as_str(), DOMAIN, metadata);
        Self::with_error_details(failure.code.grpc(), failure.message, details)
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        if let Some(mut info) = status.get_details_error_info().filter(|i| i.domain == DOMAIN) {
            // A newer daemon may know codes that this build does not.
            let code = ErrorCode::from_name(&info.reason).unwrap_or(ErrorCode::OperationFailed);
            let recovery = info.metadata.remove("recovery").unwrap_or_default();
            return Self::new(code, status.message(), recovery);
        }
        // The daemon's own errors all carry details, so this status came from the transport.
        match status.code() {
            Code::Unimplemented => Self::new(
                ErrorCode::IncompatibleDaemon,
                "The daemon is from an older build that lacks this call.",
                "Run `dynocap doctor --fix` to restart it.",
            ),
            Code::OutOfRange => Self::new(
                ErrorCode::InvalidUsage,
                status.message(),
                "Keep each request under 4 MiB.",
            ),
            _ => Self::new(
                ErrorCode::DaemonUnavailable,
                format!("The connection to the daemon failed: {}", root_cause(&status)),
                "Run the command again. Work in a task is kept: `dynocap ls` shows its phase.",
            ),
        }
    }
}

/// The message of the innermost error. The outer errors say only "transport error".
fn root_cause(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_converts_to_a_status_and_back() {
        let failure = Failure::new(ErrorCode::NotFound, "No sandbox «é».", "Run `dynocap ls`.");
        let status = Status::from(failure.clone());
        assert_eq!(status.code(), Code::NotFound);
        assert_eq!(Failure::from(status), failure);
    }

    #[test]
    fn the_docs_list_every_code_with_its_status() {
        let table = include_str!("../../docs/api.md").split("| Reason |").nth(1).unwrap();
        let rows = table.lines().skip(2).take_while(|line| line.starts_with('|'));
        let listed = rows.map(|row| row.split('`').collect::<Vec<_>>());
        let listed = listed.map(|parts| (parts[1], parts[3].replace('_', "")));
        let real = |code: &ErrorCode| (code.as_str(), format!("{:?}", code.grpc()).to_uppercase());
        assert_eq!(listed.collect::<Vec<_>>(), ErrorCode::ALL.iter().map(real).collect::<Vec<_>>());
    }

    #[test]
    fn a_status_without_details_is_a_connection_or_version_error() {
        assert_eq!(Failure::from(Status::unknown("reset")).code, ErrorCode::DaemonUnavailable);
        assert_eq!(Failure::from(Status::unimplemented("")).code, ErrorCode::IncompatibleDaemon);
    }
}
