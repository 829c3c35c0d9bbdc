//! Why a mock or its handler gave no response. Each message is a clause that follows "The mock
//! failed:".

use std::io;

use dynocap_client::Failure;

use crate::dyno::Problem;
use crate::text::with_hint;

#[derive(Debug, thiserror::Error)]
pub enum HandlerError {
    #[error("the dyno's script is not loaded")]
    NoScript,
    /// The handler threw an error or timed out, or its process ended.
    #[error("{0}")]
    Script(Problem),
    /// The handler's copy of the work directory cannot be read.
    #[error(transparent)]
    UnreadableCopy(#[from] io::Error),
    /// The call or the job's files could not be passed between the job and the handler's host, or
    /// that host reported an error.
    #[error("{}", with_hint(.0.clone()))]
    Transfer(Failure),
}

impl HandlerError {
    pub fn transfer(error: impl Into<Failure>) -> Self {
        Self::Transfer(error.into())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum MockError {
    #[error("there is no such mock")]
    UnknownCommand,
    #[error("there is none for this host")]
    UnknownHost,
    #[error(transparent)]
    MalformedUrl(#[from] url::ParseError),
    /// Holds the number of the call, counted from 1.
    #[error("call {0} came after its responses were exhausted")]
    Exhausted(usize),
    #[error(transparent)]
    Handler(#[from] HandlerError),
    #[error("its result is invalid: {0}")]
    InvalidResult(Problem),
}
