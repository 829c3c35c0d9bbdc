//! `dynocap diff`.

use bytes::Bytes;
use dynocap_client::Client;
use dynocap_proto::v1::DiffSummary;

use crate::context::Context;
use crate::error::Result;
use crate::output::safe::{self, Controls};
use crate::output::streams::{GuestStream, Stream};
use crate::output::{count, note};

/// Print a task's changes as a Git patch
#[derive(clap::Args)]
#[command(after_help = "\
The task is not disturbed. After `finish`, this prints the kept patch.

Examples:
  dynocap diff demo
  dynocap diff demo | git apply --stat")]
pub struct Args {
    /// The task's name or id
    name: String,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        context.refuse_json("diff")?;
        show(&context.client().await?, &self.name).await
    }
}

pub async fn show(client: &Client, task: &str) -> Result {
    let mut stdout = GuestStream::new(Stream::Stdout, Controls::Show);
    let is_coloured = Stream::Stdout.is_terminal() && console::colors_enabled();
    let mut colorizer = is_coloured.then(Colorizer::default);
    let print = |piece: Bytes| match &mut colorizer {
        Some(colorizer) => stdout.write(&colorizer.colorize(&piece)),
        None => stdout.write(&piece),
    };
    let summary = client.diff(task, print).await?;
    drop(stdout);
    if summary.changed_paths == 0 && Stream::Stdout.is_terminal() {
        note("No changes.");
    }
    if let Some(ignored) = describe_ignored(&summary) {
        note(format!("Left out {ignored}. `dynocap finish --keep GLOB` takes such paths too."));
    }
    if !summary.left_out_names.is_empty() {
        let names: Vec<_> = summary.left_out_names.iter().map(safe::line).collect();
        note(format!("Left out changes that would destroy your own files: {}.", names.join(", ")));
    }
    Ok(())
}

/// For example "2 new paths that Git ignores: node_modules/, out/". `None` if there are none.
pub fn describe_ignored(summary: &DiffSummary) -> Option<String> {
    const MAX_SHOWN: usize = 10;
    let total = Some(summary.ignored_paths).filter(|total| *total > 0)?;
    let mut text = format!("{} that Git ignores", count(total, "new path"));
    let shown: Vec<_> = summary.ignored_names.iter().take(MAX_SHOWN).map(safe::line).collect();
    if !shown.is_empty() {
        text += &format!(": {}", shown.join(", "));
        if total > shown.len() as u64 {
            text += &format!(" and {} more", total - shown.len() as u64);
        }
    }
    Some(text)
}

/// Colours a patch as Git does. Every line sets its own colour, so an escape sequence in one line
/// cannot affect the next.
#[derive(Default)]
struct Colorizer {
    in_line: bool,
    in_hunks: bool,
}

impl Colorizer {
    fn colorize(&mut self, patch: &[u8]) -> Vec<u8> {
        let mut colorized = Vec::new();
        for piece in patch.split_inclusive(|byte| *byte == b'\n') {
            if !self.in_line {
                self.in_hunks = piece[0] == b'@' || (self.in_hunks && piece[0] != b'd');
                colorized.extend_from_slice(match piece[0] {
                    _ if !self.in_hunks => b"\x1b[0;1m",
                    b'@' => b"\x1b[0;36m",
                    b'+' => b"\x1b[0;32m",
                    b'-' => b"\x1b[0;31m",
                    _ => b"\x1b[0m",
                });
            }
            colorized.extend_from_slice(piece);
            self.in_line = !piece.ends_with(b"\n");
        }
        colorized
    }
}
