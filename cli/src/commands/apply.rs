//! `dynocap apply`.

use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStringExt;
use std::path::{self, PathBuf};

use dynocap_proto::ErrorCode;
use dynocap_proto::v1::{ApplyRequest, ApplyResponse};
use serde_json::json;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::output::question::confirm;
use crate::output::{count, done, lossy, note, safe};

/// Apply a finished or stopped task's changes to your directory, all or nothing
#[derive(clap::Args)]
#[command(after_help = "\
Edits that you made since the clone are merged in where they do not overlap the task's. Otherwise
the conflicts are named and nothing changes. Git's index and history are not touched.

Examples:
  dynocap apply demo
  dynocap apply demo ../other-checkout --yes")]
pub struct Args {
    /// The task's name or id
    name: String,
    /// Where to apply them [default: the directory that the task was cloned from]
    #[arg(value_name = "DIR")]
    directory: Option<PathBuf>,
    /// Apply changes to sensitive paths without asking
    #[arg(short, long)]
    yes: bool,
}

impl Args {
    /// For the directory that the task was cloned from.
    pub fn to_source(name: &str) -> Self {
        Self { name: name.to_owned(), directory: None, yes: false }
    }

    pub async fn run(self, context: &Context) -> Result {
        let directory = self.directory.map(path::absolute).transpose();
        let directory = directory.map_err(|cause| Error::io("Cannot find the directory", cause))?;
        let request = ApplyRequest {
            sandbox: self.name,
            directory: directory.unwrap_or_default().into_os_string().into_vec().into(),
            allow_sensitive: self.yes,
        };
        let client = context.client().await?;
        let can_ask = !context.json && io::stdin().is_terminal() && io::stderr().is_terminal();
        let applied = match client.apply(request.clone()).await {
            Err(failure) if failure.code == ErrorCode::ConfirmationRequired && can_ask => {
                note(safe::text(&failure.message));
                if !confirm("Apply them?").await? {
                    note("Nothing was changed.");
                    return Err(Error::Exit(1));
                }
                client.apply(ApplyRequest { allow_sensitive: true, ..request }).await?
            }
            applied => applied?,
        };
        let merged: Vec<_> = applied.merged_paths.iter().map(|path| lossy(path)).collect();
        let json = json!({
            "changedPaths": applied.changed_paths,
            "directory": lossy(&applied.directory),
            "mergedPaths": merged,
        });
        context.print(json, || describe(&applied))
    }
}

fn describe(applied: &ApplyResponse) -> String {
    let directory = safe::line(&applied.directory);
    if applied.changed_paths == 0 {
        return done(format!("Nothing to apply: {directory} is up to date"));
    }
    let mut text =
        done(format!("Applied {} to {directory}", count(applied.changed_paths, "change")));
    for path in &applied.merged_paths {
        text += &format!("\n  merged with your edits: {}", safe::line(path));
    }
    text
}
