//! `dynocap task`: the main commands under the names that scripts use.

use super::{clone, exec, finish};
use crate::context::Context;
use crate::error::Result;

/// Start, use and finish a task that needs no name
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  id=$(dynocap task start . --json | jq -r .id)
  dynocap task exec \"$id\" -- make test
  dynocap task finish \"$id\"")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Start(Box<clone::TaskArgs>),
    Exec(exec::Args),
    Finish(finish::Args),
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        match self.command {
            Command::Start(args) => args.run(context).await,
            Command::Exec(args) => args.run(context).await,
            Command::Finish(args) => args.run(context).await,
        }
    }
}
