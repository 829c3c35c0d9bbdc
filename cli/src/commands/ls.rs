//! `dynocap ls` and `dynocap ps`.

use dynocap_proto::v1::{Kind, Phase, Sandbox};
use indicatif::HumanBytes;

use crate::context::Context;
use crate::error::Result;
use crate::output::table::table;
use crate::output::{json, safe, sandbox, time};

/// List sandboxes and kept results
#[derive(clap::Args)]
#[command(after_help = "\
SIZE is what a task takes on the disk, without the runtime that it shares. APPLIED says whether
`dynocap apply` has applied its result, or a stopped task's changes as they are now.

Examples:
  dynocap ls
  dynocap ls --json | jq -r '.[] | select(.phase == \"running\") | .id'")]
pub struct Args {}

/// List raw sandboxes
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dynocap ps\n  dynocap ps --json")]
pub struct PsArgs {}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        let sandboxes = context.client().await?.list_sandboxes().await?;
        print(context, &sandboxes, "No sandboxes. Start one with `dynocap clone . NAME`.")
    }
}

impl PsArgs {
    pub async fn run(self, context: &Context) -> Result {
        let mut sandboxes = context.client().await?.list_sandboxes().await?;
        sandboxes.retain(|sandbox| sandbox.kind() == Kind::Raw);
        print(context, &sandboxes, "No raw sandboxes. Start one with `dynocap run`.")
    }
}

fn print(context: &Context, sandboxes: &[Sandbox], if_none: &str) -> Result {
    context.print(Vec::from_iter(sandboxes.iter().map(json::Listed::new)), || {
        if sandboxes.is_empty() {
            return if_none.to_owned();
        }
        let header = [
            "NAME/ID",
            "KIND",
            "PHASE",
            "RUNTIME",
            "NETWORK",
            "TTL",
            "RETENTION",
            "SIZE",
            "APPLIED",
        ];
        table(header, sandboxes.iter().map(row))
    })
}

fn row(each: &Sandbox) -> [String; 9] {
    let left = |end: Option<i64>| end.map_or_else(|| "-".to_owned(), time::until);
    let applied = match (each.phase(), each.applied_at_unix) {
        (_, Some(_)) => "yes",
        (Phase::Stopped | Phase::Completed, None) if each.kind() == Kind::Task => "no",
        _ => "-",
    };
    [
        sandbox::label(each),
        sandbox::kind(each).to_owned(),
        sandbox::coloured_phase(each),
        safe::line(&each.runtime),
        sandbox::network(each).unwrap_or("-").to_owned(),
        left(sandbox::deadline(each)),
        left(each.result_expires_at_unix),
        each.size_bytes.map_or_else(|| "-".to_owned(), |bytes| HumanBytes(bytes).to_string()),
        applied.to_owned(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::hostile;

    #[test]
    fn text_from_a_host_stays_text() {
        hostile::assert_is_text(&row(&hostile::sandbox()).concat());
    }
}
