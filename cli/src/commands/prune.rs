//! `dynocap prune`.

use indicatif::HumanBytes;

use crate::context::Context;
use crate::error::Result;
use crate::output::{done, json};

/// Free the downloads, templates and layers that nothing uses
#[derive(clap::Args)]
#[command(after_help = "\
Sandboxes, results and prepared runtimes stay.

Examples:
  dynocap prune")]
pub struct Args {}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        let freed = context.client().await?.prune().await?;
        context.print(json::Pruned { freed_bytes: freed }, || {
            done(format!("Freed {}", HumanBytes(freed)))
        })
    }
}
