//! `dynocap audit`.

mod text;

use dynocap_client::{AccessKind, AuditEvent, AuditEventKind};
use serde_json::{Value, json};

use crate::context::Context;
use crate::error::Result;
use crate::output::{lossy, print};

/// Show the programs that ran in a sandbox, and the project files that they touched
#[derive(clap::Args)]
#[command(after_help = "\
The sandbox must come from `launch`, or from `clone` or `run` with --audit.

Examples:
  dynocap audit demo           The tree of programs, and the files
  dynocap audit demo --all     The same, with nothing shortened
  dynocap audit demo --json    Every event, in order")]
pub struct Args {
    /// The sandbox's name or id
    name: String,
    /// Show whole command lines, and each file in .git and node_modules
    #[arg(long)]
    all: bool,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        let events = context.client().await?.audit(&self.name).await?;
        if !context.json {
            return print(text::describe(&events, self.all));
        }
        // A record may have millions of events, so only one at a time becomes a `Value`.
        let is_complete = !events.iter().any(|event| matches!(event.kind, AuditEventKind::Gap(_)));
        let events = Vec::from_iter(events.into_iter().map(|event| to_json(event).to_string()));
        print(format_args!(r#"{{"complete":{is_complete},"events":[{}]}}"#, events.join(",")))
    }
}

fn kind_name(kind: AccessKind) -> &'static str {
    match kind {
        AccessKind::Read => "read",
        AccessKind::Written => "written",
        AccessKind::Removed => "removed",
    }
}

fn to_json(AuditEvent { sequence, time_unix_nanos, kind }: AuditEvent) -> Value {
    let words = |words: &[bytes::Bytes]| Vec::from_iter(words.iter().map(|word| lossy(word)));
    // Nanoseconds would be too many for JavaScript's numbers.
    let time = time_unix_nanos / 1_000_000;
    match kind {
        AuditEventKind::Execution(it) => json!({
            "sequence": sequence,
            "timeUnixMs": time,
            "type": "executed",
            "execution": it.id,
            "parent": it.parent,
            "command": it.command,
            "program": lossy(&it.program),
            "invokedAs": lossy(&it.invoked_as),
            "argv": words(&it.argv),
            "cwd": lossy(&it.cwd),
            "interpreter": words(&it.interpreter),
        }),
        AuditEventKind::FileAccess(it) => json!({
            "sequence": sequence,
            "timeUnixMs": time,
            "type": kind_name(it.kind),
            "execution": it.execution,
            "path": lossy(&it.path),
            "created": it.created,
            "previousPath": it.previous_path.as_deref().map(lossy),
        }),
        AuditEventKind::Gap(it) => json!({
            "sequence": sequence,
            "timeUnixMs": time,
            "type": "gap",
            "command": it.command,
            "reason": it.reason,
        }),
    }
}
