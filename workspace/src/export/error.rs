//! Why an export fails.

use std::io;

use bstr::BString;
use dynocap_layer::LayerError;

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    /// The connection to the guest failed.
    #[error("The sandbox did not deliver its changes: {0}")]
    Guest(String),
    #[error("The export was refused: {0}.")]
    Refused(#[from] Refusal),
    #[error("The result could not be written or read: {0}")]
    Io(#[from] io::Error),
    #[error("The imported files could not be read: {0}")]
    Baseline(#[from] LayerError),
    #[error("The patch failed verification: {0}.")]
    Unverified(String),
    #[error("The pattern {0:?} of --keep matches no new or changed file.")]
    NothingToKeep(String),
    #[error("The task has changed nothing at {0:?}.")]
    Unchanged(BString),
    #[error("The task has no path {0:?}, or Git ignores it.")]
    NoSuchPath(BString),
}

/// A rule or a limit that the guest broke. Paths are shown escaped, because the guest chose them.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the sandbox listed {0:?}, which is not a file name")]
    BadName(BString),
    #[error("the sandbox listed {0:?} twice")]
    Repeated(BString),
    #[error("the sandbox gave the link {0:?} a target that no link can have")]
    BadTarget(BString),
    #[error("the sandbox sent something that was not asked for")]
    Unasked,
    #[error("the sandbox's answer for {0:?} was cut off")]
    CutOff(BString),
    #[error("the changes exceed the limit of {limit} {unit} at {path:?}")]
    Limit { limit: u64, unit: &'static str, path: BString },
    #[error("matching the ignore rules against the new paths took too many steps, at {0:?}")]
    IgnoreRules(BString),
}

impl ExportError {
    /// What the user can do next.
    pub fn recovery(&self) -> String {
        match self {
            Self::Guest(_) => "The task's work is kept. Run the command again.",
            Self::Refused(Refusal::Limit { .. }) => {
                "Delete that path in the sandbox or add it to .gitignore, and run the command again."
            }
            Self::Refused(Refusal::IgnoreRules(_)) => {
                "In the sandbox, shorten the .gitignore files above that path or delete new files, and run the command again."
            }
            Self::Refused(_) => {
                "The sandbox's agent may have been tampered with. Look at its files with `dynocap exec` before you trust them."
            }
            Self::NothingToKeep(_) => {
                "Correct the pattern or leave it out. `dynocap diff` names the ignored paths. A task that is already finished no longer has them."
            }
            Self::Unchanged(_) | Self::NoSuchPath(_) => "Give a path from the project's root. `dynocap diff NAME --name-only` lists them.",
            Self::Io(_) => {
                "Check that the disk of dynocap's home has room, and run the command again."
            }
            Self::Baseline(_) | Self::Unverified(_) => {
                "The task's work is kept: save it with `dynocap cp`, and run `dynocap doctor`."
            }
        }
        .to_owned()
    }
}
