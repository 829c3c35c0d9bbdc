//! `dynocap apply`.

use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStringExt;
use std::path::{self, PathBuf};
use std::time::Duration;

use dynocap_client::Client;
use dynocap_proto::ErrorCode;
use dynocap_proto::v1::{ApplyRequest, ApplyResponse, Phase};
use dynocap_workspace::apply::wait_and_recover;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::interrupt::interruptible;
use crate::output::question::confirm;
use crate::output::{count, done, json, note, safe, time, warn};

/// How long an interrupted command waits to learn whether the result was applied.
const LAST_QUESTION: Duration = Duration::from_secs(5);

/// Apply a finished or stopped task's changes to your directory, all or nothing
#[derive(clap::Args)]
#[command(after_help = "\
Edits that you made since the clone are merged in where they do not overlap the task's. Otherwise
the conflicts are named and nothing changes. Git's index and history are not touched.

Ctrl-C undoes the apply. After a crash or a power cut, the next dynocap command completes it or
undoes it. Files that you save meanwhile keep your edits.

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
    /// Arguments that apply a task to the directory that it was cloned from.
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
        let applied = match apply(context, &client, request.clone()).await {
            Err(Error::Failed(failure))
                if failure.code == ErrorCode::ConfirmationRequired && can_ask =>
            {
                note(safe::text(&failure.message));
                if !confirm("Apply them?").await? {
                    note("Nothing was changed.");
                    return Err(Error::Exit(1));
                }
                apply(context, &client, ApplyRequest { allow_sensitive: true, ..request }).await?
            }
            applied => applied?,
        };
        context.print(json::Applied::new(&applied), || describe(&applied))
    }
}

/// Applies the result. After a signal or the daemon's death, returns only once the directory is all
/// old or all new.
async fn apply(context: &Context, client: &Client, request: ApplyRequest) -> Result<ApplyResponse> {
    let (name, home) = (request.sandbox.clone(), context.home()?);
    let start = time::now();
    let outcome = interruptible(async { Ok(client.apply(request).await?) }).await;
    match &outcome {
        Err(Error::Exit(_)) => {}
        Err(Error::Failed(failure)) if failure.code == ErrorCode::DaemonUnavailable => {}
        _ => return outcome,
    }
    // A second signal ends the wait. The daemon or the next command then finishes the recovery.
    interruptible(async {
        let recovered = tokio::task::spawn_blocking(move || wait_and_recover(home.path())).await;
        recovered.iter().flatten().for_each(|recovered| warn(&recovered.to_string()));
        if matches!(outcome, Err(Error::Exit(_)))
            && let Ok(Ok(task)) =
                tokio::time::timeout(LAST_QUESTION, client.get_sandbox(&name)).await
        {
            let is_applied = task.applied_at_unix.is_some_and(|time| time >= start);
            note(match task.phase() {
                _ if is_applied => "Interrupted after the whole result was applied.",
                Phase::Completed => "Interrupted. The result was not applied.",
                // A stopped task's apply is recorded only after the apply has ended.
                _ => "Interrupted. The directory has all of the changes or none.",
            });
        }
        outcome
    })
    .await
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
