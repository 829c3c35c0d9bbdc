//! The error that ends a `dynobox` command.

use std::io;

use dynobox_dashboard::StoreError;
use dynobox_fleet::{ConnectError, RunError, WorkerError};
use dynobox_runner::dyno::StarterError;
use dynobox_runner::plan::PlanError;
use dynobox_runner::replay::RecordingsError;
use dynobox_runner::report::ReadError;
use dynobox_runner::report::compare::CompareError;
use dynobox_runner::report::upload::AuthError;
use dynobox_runner::run::regrade::RegradeError;
use dynobox_runner::run::site::PrepareError;
use dynobox_runner::text::with_hint;
use dynocap_client::Failure;
use dynocap_harness::HarnessError;

use crate::error::Error;

pub struct CommandError {
    /// The path that was being read.
    pub path: Option<String>,
    /// What failed, followed by the hint if there is one.
    pub message: String,
}

/// Implements `From` for each of the types, with `$text` as the function that gives the message.
/// One implementation for every `Display` type would silently drop the hint of a [`Failure`].
macro_rules! convert {
    ($text:expr; $($error:ty),*) => {$(
        impl From<$error> for CommandError {
            fn from(error: $error) -> Self {
                Self { path: None, message: $text(error) }
            }
        }
    )*};
}

convert!(with_hint; Failure, HarnessError, PrepareError, RecordingsError, ReadError, CompareError);
convert!(with_hint; RegradeError, ConnectError, RunError, WorkerError);
convert!(message; &str, String, io::Error, serde_json::Error);
convert!(message; StarterError, PlanError, AuthError, StoreError);

fn message(error: impl ToString) -> String {
    error.to_string()
}

/// Converts the errors of the options that `dynobox` shares with `dynocap`.
impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        match error {
            Error::Failed(failure) => failure.into(),
            Error::Exit(code) => format!("An option failed with code {code}.").into(),
        }
    }
}
