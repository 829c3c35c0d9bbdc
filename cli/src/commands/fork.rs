//! `dynocap fork`.

use dynocap_proto::v1::ForkSandboxRequest;

use crate::context::Context;
use crate::error::Result;
use crate::options::{new_name, ttl};
use crate::output::json;
use crate::output::sandbox::started;

/// Copy a sandbox, with its files and without its processes
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dynocap exec base -- npm ci    Install once,
  dynocap fork base attempt-1    then try several fixes side by side
  dynocap fork base attempt-2")]
pub struct Args {
    /// The sandbox to copy
    name: String,
    /// A name for the copy
    #[arg(value_parser = new_name)]
    new: String,
    /// The copy's lifetime, 30 to 86400 [default: what the original was created with]
    #[arg(long, value_name = "SECONDS", value_parser = ttl())]
    ttl: Option<u32>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        let mut progress = context.progress();
        progress.step(format!("Copying {}", self.name));
        let ttl_seconds = self.ttl.unwrap_or_default();
        let request = ForkSandboxRequest { sandbox: self.name, name: self.new, ttl_seconds };
        let client = context.client().await?;
        let sandbox = progress.during(client.fork_sandbox(request)).await?;
        progress.finish();
        context.print(json::Started::new(&sandbox, self.ttl), || started(&sandbox))
    }
}
