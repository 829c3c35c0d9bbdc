//! Prints the error that ended a command, and chooses the exit code.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::ErrorKind;
use console::style;
use dynocap_proto::{ErrorCode, Failure};

use super::{json, note, safe};
use crate::error::Error;

const USAGE: u8 = 2;
const TIMED_OUT: u8 = 124;

pub fn report(error: Error, as_json: bool) -> ExitCode {
    let Failure { code, message, recovery } = match error {
        Error::Exit(code) => return code.into(),
        Error::Failed(failure) => failure,
    };
    let exit_code = match code {
        ErrorCode::InvalidUsage => USAGE,
        ErrorCode::CommandTimeout => TIMED_OUT,
        _ => 1,
    };
    let (message, recovery) = (without_userinfo(&message), without_userinfo(&recovery));
    // Library errors are lower-case clauses, so they are turned into sentences.
    let message = if message.contains('\n') { message } else { sentence(&message) };
    if as_json {
        note(json::line(&json::Failed::new(Failure { code, message, recovery }, Some(exit_code))));
    } else {
        note(format!("{} {}", style("error:").for_stderr().red().bold(), safe::text(message)));
        if !recovery.is_empty() {
            note(format!("{} {}", style("hint:").for_stderr().cyan(), safe::text(recovery)));
        }
    }
    exit_code.into()
}

/// Prints the help or the version if the user asked for either. Otherwise converts clap's error to
/// a usage error.
pub fn from_parse_error(cause: &clap::Error, arguments: &[OsString], as_json: bool) -> Error {
    let is_bare = cause.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand;
    if !cause.use_stderr() || (is_bare && !as_json) {
        // A write error is ignored, because it means that nothing is reading the output.
        let _ = cause.print();
        return Error::Exit(if is_bare { USAGE } else { 0 });
    }
    let mut text = cause.render().to_string();
    // Clap quotes a misplaced KEY=VALUE in its error, and the value may be a secret.
    for argument in arguments.iter().map(|argument| argument.to_string_lossy()) {
        if let Some((key, _)) = argument.split_once('=') {
            text = text.replace(&format!("'{argument}'"), &format!("'{key}=…'"));
        }
    }
    let mut paragraphs = text
        .split("\n\n")
        .map(|paragraph| paragraph.lines().map(str::trim).collect::<Vec<_>>().join(" "));
    let message = paragraphs.next().filter(|_| !is_bare);
    let message = message.as_deref().unwrap_or("a command is required");
    let mut advice: Vec<_> = paragraphs
        .filter(|paragraph| paragraph.starts_with("tip: ") || paragraph.starts_with("Usage: "))
        .map(|paragraph| paragraph.strip_prefix("tip: ").map_or(paragraph.clone(), sentence))
        .collect();
    advice.push("Add --help for the options and examples.".to_owned());
    Error::usage(message.trim_start_matches("error: "), advice.join("\n      "))
}

fn sentence(clause: &str) -> String {
    let mut sentence = clause.to_owned();
    // Only these words are capitalised. Any other first word may be the name of a sandbox or a
    // program.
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
