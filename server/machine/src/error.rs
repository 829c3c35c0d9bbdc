//! Why a machine did not start.

use std::io;

use crate::BackendKind;

#[derive(Debug, thiserror::Error)]
pub enum MachineError {
    #[error("the {backend} backend cannot run on this host: {reason}")]
    Unavailable { backend: BackendKind, reason: String, remedy: String },
    #[error("{0}")]
    Unsupported(String),
    /// The machine died or did not respond.
    #[error("the sandbox did not start: {reason}{}", quote_console(console))]
    Boot { reason: String, console: String },
    /// The machine ran, and its agent reported a failure.
    #[error("the sandbox could not be set up: {reason}{}", quote_console(console))]
    Setup { reason: String, console: String },
    #[error("cannot {action}: {source}")]
    Io { action: String, source: io::Error },
}

impl MachineError {
    /// What the user should do next.
    pub fn recovery(&self) -> String {
        match self {
            Self::Unavailable { remedy, .. } => remedy,
            Self::Unsupported(_) => "Change the request to fit, and try again.",
            _ if self.is_disk_full() => {
                "Free some space on the host, for example with `dynocap prune`, and try again."
            }
            Self::Boot { .. } | Self::Setup { .. } | Self::Io { .. } => {
                "Run `dynocap doctor`, then try again."
            }
        }
        .to_owned()
    }

    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::Unavailable { .. })
    }

    /// Whether the host's disk is full.
    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { source, .. } if matches!(source.kind(), StorageFull | QuotaExceeded))
    }
}

fn quote_console(console: &str) -> String {
    if console.is_empty() {
        return String::new();
    }
    console.lines().fold("\nThe end of its console:".to_owned(), |text, line| text + "\n  " + line)
}

/// Converts an I/O error into a `MachineError` that names the action which failed.
pub(crate) trait Doing<T> {
    fn doing(self, action: impl Into<String>) -> Result<T, MachineError>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: impl Into<String>) -> Result<T, MachineError> {
        self.map_err(|source| MachineError::Io { action: action.into(), source: source.into() })
    }
}

/// Runs blocking file operations on a thread outside the async runtime's workers.
pub(crate) async fn blocking<T: Send + 'static>(
    action: &str,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, MachineError> {
    tokio::task::spawn_blocking(work).await.doing(action)?.doing(action)
}
