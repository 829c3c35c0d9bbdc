//! How a command fails: the one place that picks the exit code and words the report.

use std::ffi::OsString;
use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use clap::error::ErrorKind;
use console::style;
use dynobox_runner::site::SiteError;
use dynocap_proto::{ErrorCode, Failure};
use serde_json::json;

use crate::output::{note, safe};

pub type Result<T = ()> = std::result::Result<T, Error>;

const USAGE: u8 = 2;
const TIMED_OUT: u8 = 124;

#[derive(Debug)]
pub enum Error {
    Failed(Failure),
    /// Ends with this code and no report: a guest's status, or a failure already explained.
    Exit(u8),
}

impl Error {
    pub fn new(code: ErrorCode, message: impl Display, recovery: impl Display) -> Self {
        Self::Failed(Failure::new(code, message, recovery))
    }

    pub fn usage(message: impl Display, recovery: impl Display) -> Self {
        Self::new(ErrorCode::InvalidUsage, message, recovery)
    }

    /// A failure of this machine's own files or streams. `what` begins the sentence.
    pub fn io(what: impl Display, cause: io::Error) -> Self {
        use io::ErrorKind::{NotFound, QuotaExceeded, StorageFull};
        let (code, recovery) = match cause.kind() {
            NotFound => (ErrorCode::NotFound, "Check the path."),
            StorageFull | QuotaExceeded => (ErrorCode::DiskFull, "Free some space and try again."),
            _ => (ErrorCode::OperationFailed, "Remove the cause and try again."),
        };
        Self::new(code, format!("{what}: {cause}."), recovery)
    }

    /// The daemon ended a call without the message that the API promises.
    pub fn incomplete() -> Self {
        Self::new(
            ErrorCode::IncompatibleDaemon,
            "The daemon's answer is incomplete.",
            "Run `dynocap doctor --fix`.",
        )
    }

    /// Ends as a shell reports a program that this signal killed.
    pub fn signalled(signal: u8) -> Self {
        Self::Exit(128 + signal)
    }

    pub fn report(self, as_json: bool) -> ExitCode {
        let Failure { code, message, recovery } = match self {
            Self::Exit(code) => return code.into(),
            Self::Failed(failure) => failure,
        };
        let exit_code = match code {
            ErrorCode::InvalidUsage => USAGE,
            ErrorCode::CommandTimeout => TIMED_OUT,
            _ => 1,
        };
        let (message, recovery) = (without_userinfo(&message), without_userinfo(&recovery));
        // Libraries word their errors as clauses.
        let message = if message.contains('\n') { message } else { sentence(&message) };
        if as_json {
            note(json!({"error": {
                "code": code.as_str(),
                "message": message,
                "recovery": recovery,
                "exitCode": exit_code,
            }}));
        } else {
            note(format!("{} {}", style("error:").for_stderr().red().bold(), safe::text(message)));
            if !recovery.is_empty() {
                note(format!("{} {}", style("hint:").for_stderr().cyan(), safe::text(recovery)));
            }
        }
        exit_code.into()
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Error> for SiteError {
    fn from(error: Error) -> Self {
        match error {
            Error::Failed(failure) => failure.into(),
            Error::Exit(code) => Self(format!("An option failed with code {code}.")),
        }
    }
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        Self::Failed(status.into())
    }
}

/// Prints the help or the version if that is what clap stopped for, and otherwise restates its
/// complaint as a usage error.
pub fn unparsed(cause: &clap::Error, arguments: &[OsString], as_json: bool) -> Error {
    let is_bare = cause.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand;
    if !cause.use_stderr() || (is_bare && !as_json) {
        // A reader that has gone needs no help.
        let _ = cause.print();
        return Error::Exit(if is_bare { USAGE } else { 0 });
    }
    let mut text = cause.render().to_string();
    // A misplaced KEY=VALUE is quoted back, and its value may be a secret.
    for argument in arguments.iter().map(|argument| argument.to_string_lossy()) {
        if let Some((key, _)) = argument.split_once('=') {
            text = text.replace(&format!("'{argument}'"), &format!("'{key}=…'"));
        }
    }
    let mut paragraphs = text
        .split("\n\n")
        .map(|paragraph| paragraph.lines().map(str::trim).collect::<Vec<_>>().join(" "));
    let complaint = paragraphs.next().filter(|_| !is_bare);
    let complaint = complaint.as_deref().unwrap_or("a command is required");
    let mut advice: Vec<_> = paragraphs
        .filter(|paragraph| paragraph.starts_with("tip: ") || paragraph.starts_with("Usage: "))
        .map(|paragraph| paragraph.strip_prefix("tip: ").map_or(paragraph.clone(), sentence))
        .collect();
    advice.push("Add --help for the options and examples.".to_owned());
    Error::usage(complaint.trim_start_matches("error: "), advice.join("\n      "))
}

fn sentence(clause: &str) -> String {
    let mut sentence = clause.to_owned();
    // Any other first word may be the name of a sandbox or a program, which keeps its case.
    let openers = "a an the this there no cannot could invalid unexpected unrecognized some to";
    if openers.split(' ').any(|opener| clause.split(' ').next() == Some(opener)) {
        sentence[..1].make_ascii_uppercase();
    }
    if !sentence.ends_with(['.', '?']) {
        sentence.push('.');
    }
    sentence
}

/// Drops the `user:password@` of every URL in `text`.
fn without_userinfo(text: &str) -> String {
    let mut parts = text.split("://");
    let mut clean = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let authority = part.split(|c: char| c == '/' || c.is_whitespace()).next().unwrap_or(part);
        clean.push_str("://");
        clean.push_str(&part[authority.rfind('@').map_or(0, |at| at + 1)..]);
    }
    clean
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn userinfo_is_dropped_from_every_url() {
        assert_eq!(
            without_userinfo("'https://me:p@ss@a.test/x@y' and ssh://git@b.test me@c.test"),
            "'https://a.test/x@y' and ssh://b.test me@c.test"
        );
    }
}
