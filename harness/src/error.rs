//! The error of finding, installing or configuring a harness.

use std::io;

use dynocap_client::{ErrorCode, Failure};

/// A sentence that states the problem, usually followed by a sentence of advice.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct HarnessError(pub String);

impl From<io::Error> for HarnessError {
    fn from(error: io::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<Failure> for HarnessError {
    fn from(failure: Failure) -> Self {
        Self(format!("{} {}", failure.message, failure.recovery).trim_end().to_owned())
    }
}

impl From<tonic::Status> for HarnessError {
    fn from(status: tonic::Status) -> Self {
        Failure::from(status).into()
    }
}

impl From<HarnessError> for Failure {
    fn from(error: HarnessError) -> Self {
        Self::new(ErrorCode::OperationFailed, error, "")
    }
}
