//! Why two reports cannot be compared.

use std::path::PathBuf;

use dynocap_client::{ErrorCode, Failure};

use crate::report::ndjson::ReadError;

#[derive(Debug, thiserror::Error)]
pub enum CompareError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("{} has no jobs.", .0.display())]
    NoJobs(PathBuf),
    #[error("The reports have no scenario and harness in common.")]
    NothingInCommon,
}

impl From<CompareError> for Failure {
    fn from(error: CompareError) -> Self {
        let hint = match error {
            CompareError::Read(error) => return error.into(),
            CompareError::NoJobs(_) => "`dynobox run --reporter json` writes them.",
            CompareError::NothingInCommon => {
                "A scenario's id holds its file's path, so make both runs from the same directory."
            }
        };
        Self::new(ErrorCode::InvalidUsage, error, hint)
    }
}
