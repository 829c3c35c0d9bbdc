//! The errors of preparing a site, and of working in a job's environment.

use std::io;
use std::path::PathBuf;

use dynocap_client::{ErrorCode, Failure};
use dynocap_harness::HarnessError;

use crate::evidence::JobError;
use crate::text::with_hint;

/// Why a site cannot run the jobs that it was given.
#[derive(Debug, thiserror::Error)]
pub enum PrepareError {
    /// Holds a failure for each harness that lacks its program, a credential or safe settings.
    #[error("{}", Vec::from_iter(.0.iter().cloned().map(with_hint)).join("\n"))]
    HarnessesNotReady(Vec<Failure>),
    #[error(transparent)]
    Harness(#[from] HarnessError),
    #[error("A project at {} would cover the sandbox's home.", .0.display())]
    ProjectCoversHome(PathBuf),
    #[error("The skill is also installed at {}, where the harness would find it in every job.", .0.display())]
    SkillIsInstalled(PathBuf),
    #[error("The job needs a project, and came without one.")]
    MissingProject,
    #[error(transparent)]
    UnreadableProject(io::Error),
    #[error(transparent)]
    Daemon(#[from] Failure),
}

impl From<PrepareError> for Failure {
    fn from(error: PrepareError) -> Self {
        match error {
            PrepareError::Daemon(failure) => failure,
            PrepareError::Harness(error) => error.into(),
            PrepareError::ProjectCoversHome(_) => {
                Self::new(ErrorCode::InvalidUsage, error, "Move it to a directory of its own.")
            }
            PrepareError::SkillIsInstalled(_) => Self::new(
                ErrorCode::InvalidUsage,
                error,
                "Leave out --isolation host, or move that copy away.",
            ),
            _ => Self::new(ErrorCode::OperationFailed, error, ""),
        }
    }
}

/// Why an operation in a job's environment failed. Neither the dyno nor the agent is at fault.
#[derive(Debug, thiserror::Error)]
pub enum SiteError {
    #[error(transparent)]
    Daemon(#[from] Failure),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Harness(#[from] HarnessError),
    /// If the daemon caused the error, the I/O error holds the daemon's [`Failure`].
    #[error("Cannot fetch the work directory: {0}")]
    FetchFiles(io::Error),
    #[error("Cannot start the HTTP proxy: {0}.")]
    StartProxy(Box<dyn std::error::Error + Send + Sync>),
    #[error("A mock's response cannot be sent: {0}.")]
    InvalidResponse(http::Error),
    #[error("A helper command failed: {stderr} {note}")]
    ScriptFailed { stderr: String, note: String },
    #[error("A helper command wrote too much.")]
    ScriptWroteTooMuch,
    #[error("The shell did not report its environment.")]
    NoShellEnvironment,
}

impl From<SiteError> for Failure {
    fn from(error: SiteError) -> Self {
        match error {
            SiteError::Daemon(failure) => failure,
            SiteError::Harness(error) => error.into(),
            SiteError::FetchFiles(ref cause) => {
                match cause.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
                    Some(daemon) => Self::new(daemon.code, &error, &daemon.recovery),
                    None => Self::new(ErrorCode::OperationFailed, &error, ""),
                }
            }
            _ => Self::new(ErrorCode::OperationFailed, error, ""),
        }
    }
}

impl From<SiteError> for JobError {
    fn from(error: SiteError) -> Self {
        Failure::from(error).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_and_hint_of_the_daemon_survive_until_the_error_is_shown() {
        let daemon = Failure::new(ErrorCode::DiskFull, "It is full. Really.", "Free some space.");
        assert_eq!(Failure::from(PrepareError::from(daemon.clone())), daemon);
        assert_eq!(Failure::from(SiteError::from(daemon.clone())), daemon);

        let fetching = || SiteError::FetchFiles(io::Error::other(daemon.clone()));
        let message = "Cannot fetch the work directory: It is full. Really.";
        assert_eq!(Failure::from(fetching()), Failure::new(daemon.code, message, &daemon.recovery));
        assert_eq!(JobError::from(fetching()).diagnostics, [format!("{message} Free some space.")]);
    }
}
