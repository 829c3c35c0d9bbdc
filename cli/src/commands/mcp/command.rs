//! Runs one of `dynocap`'s own commands for a tool, so that the tool and the command validate and
//! reply in the same way.

use std::ffi::OsString;
use std::fmt::Display;

use clap::error::{ContextKind, ContextValue};
use serde_json::Value;

use super::server::Answer;
use crate::error::{Error, Result};
use crate::output::relay::Relay;

/// A command's arguments. Each value is joined to its option with `=`, so a value is never parsed
/// as an option.
#[derive(Default)]
pub struct CommandLine(Vec<OsString>);

impl CommandLine {
    /// Adds the option once for each value. `None` adds nothing.
    pub fn option(mut self, name: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        self.0.extend(values.into_iter().map(|value| format!("--{name}={value}").into()));
        self
    }

    pub fn flag(mut self, name: &str, is_set: bool) -> Self {
        self.0.extend(is_set.then(|| format!("--{name}").into()));
        self
    }

    /// Adds `--` and the operand. No option can be added afterwards.
    pub fn operand(mut self, operand: impl Into<OsString>) -> Self {
        self.0.extend(["--".into(), operand.into()]);
        self
    }

    pub fn parse<A: clap::Args>(self) -> Result<A> {
        let command = A::augment_args(clap::Command::new("dynocap").no_binary_name(true));
        let matches = command.try_get_matches_from(self.0);
        matches.and_then(|matches| A::from_arg_matches(&matches)).map_err(|cause| {
            Error::usage(error_message(&cause), "Correct that argument and call the tool again.")
        })
    }
}

/// Returns clap's error message, with the tool's argument name in place of an option such as
/// `--ttl <SECONDS>`.
fn error_message(cause: &clap::Error) -> String {
    let text = cause.render().to_string();
    let error_message = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
    let Some(ContextValue::String(option)) = cause.get(ContextKind::InvalidArg) else {
        return error_message.to_owned();
    };
    let argument = match option.trim_start_matches('-').split(' ').next().unwrap_or_default() {
        "ttl" => "ttlSeconds",
        "memory" => "memoryMib",
        same => same,
    };
    error_message.replace(option, argument)
}

/// Runs the command, and returns what it would print with `--json`, plus its warnings.
pub async fn answer(command: impl Future<Output = Result>) -> Result<Answer> {
    let relay = Relay::current().expect("the server runs every tool under a relay");
    command.await?;
    let (mut result, warnings) = relay.take();
    if !warnings.is_empty() {
        result["warnings"] = Value::from(warnings);
    }
    Ok(Answer(result))
}
