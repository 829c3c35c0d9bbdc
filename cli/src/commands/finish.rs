//! `dynocap finish`.

use console::style;
use dynocap_client::{Client, Finished, Report};
use dynocap_proto::v1::{FinishRequest, SensitivePath};

use super::diff::describe_ignored;
use crate::context::Context;
use crate::error::Result;
use crate::interrupt::interruptible;
use crate::output::table::{aligned, fields};
use crate::output::{count, done, json, note, safe, sandbox, time, warn};

/// A longer list would push the other output off the screen. `review.txt` lists every sensitive
/// path.
const MAX_SENSITIVE_SHOWN: usize = 20;

/// Export a task's verified patch and logs, and discard its machine
#[derive(clap::Args)]
#[command(after_help = "\
The checkout is not changed: this prints the command that applies the patch. If the export fails,
the task keeps running. New files that Git ignores are discarded with the machine, unless --keep
matches them. The result is kept for 7 days from the task's creation, or from the finish if that
would leave less than a day.

Examples:
  dynocap finish demo
  dynocap finish demo --keep 'out/*.csv'
  dynocap finish demo --json | jq -r .patch")]
pub struct Args {
    /// The task's name or id
    name: String,
    /// End running commands instead of waiting for them
    #[arg(short, long)]
    force: bool,
    /// Put these paths in the patch although Git ignores them. Written like a line of .gitignore;
    /// may be repeated
    #[arg(long, value_name = "GLOB")]
    keep: Vec<String>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        let request = FinishRequest { sandbox: self.name, force: self.force, keep: self.keep };
        let work = async { finish(context, &context.client().await?, request).await };
        let finished = interruptible(work).await?;
        context.print(json::Finished::new(&finished), || describe(&finished))
    }
}

/// Finishes a task, and prints its progress and its warnings.
pub async fn finish(
    context: &Context,
    client: &Client,
    request: FinishRequest,
) -> Result<Finished> {
    let call = async |report: Report<'_>| client.finish(request, report).await;
    let finished = context.progress().never_silent().call(call).await?;
    finished.result.warnings.iter().for_each(|warning| warn(warning));
    if let Some(ignored) = finished.result.summary.as_ref().and_then(describe_ignored) {
        note(format!("Discarded {ignored}."));
    }
    Ok(finished)
}

pub fn describe(Finished { task, result, sensitive_paths }: &Finished) -> String {
    let changed = result.summary.as_ref().map_or(0, |summary| summary.changed_paths);
    let changes = if changed == 0 { "no changes".into() } else { count(changed, "changed path") };
    let failure =
        format!("at least one failed; see `dynocap logs {} --list`", sandbox::label(task));
    let details = fields([
        ("Patch", Some(safe::line(&result.patch_path))),
        ("Commits", result.bundle_path.as_ref().map(|b| safe::line(b) + " (not verified)")),
        ("Commands", result.prior_command_failure.then_some(failure)),
        ("Kept for", task.result_expires_at_unix.map(time::until)),
    ]);
    let heading = done(format!("Finished {} with {changes}", sandbox::title(task)));
    let mut paragraphs = vec![format!("{heading}\n{details}")];
    if !sensitive_paths.is_empty() {
        paragraphs.push(describe_sensitive(sensitive_paths));
    }
    if changed > 0 {
        paragraphs.push(format!(
            "Your checkout is unchanged. Apply the patch with `dynocap apply {}`, or in the project's \
             directory with:\n  {}",
            sandbox::label(task),
            style(safe::line(&result.apply_command)).cyan()
        ));
    }
    paragraphs.join("\n\n")
}

fn describe_sensitive(sensitive: &[SensitivePath]) -> String {
    let rows = sensitive.iter().take(MAX_SENSITIVE_SHOWN).map(|each| {
        let reason = style(safe::line(&each.reason)).dim().to_string();
        [safe::line(&each.kind), safe::line(&each.path), reason]
    });
    let heading = style("Read these first. They can run code on your machine or in CI:").yellow();
    let mut text = format!("{heading}\n{}", aligned("  ", rows.collect()));
    if sensitive.len() > MAX_SENSITIVE_SHOWN {
        let more = sensitive.len() - MAX_SENSITIVE_SHOWN;
        text += &format!("\n  and {more} more, in review.txt beside the patch");
    }
    text
}

#[cfg(test)]
mod tests {
    use dynocap_proto::v1::{DiffSummary, TaskResult};

    use super::*;
    use crate::output::hostile;

    #[test]
    fn text_from_a_host_stays_text() {
        let text = hostile::TEXT;
        let sensitive = SensitivePath { path: text.into(), kind: text.into(), reason: text.into() };
        let result = TaskResult {
            patch_path: text.into(),
            apply_command: text.into(),
            prior_command_failure: true,
            summary: Some(DiffSummary { changed_paths: 1, ..Default::default() }),
            ..Default::default()
        };
        let finished =
            Finished { task: hostile::sandbox(), result, sensitive_paths: vec![sensitive] };
        hostile::assert_is_text(&describe(&finished));
    }
}
