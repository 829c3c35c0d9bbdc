//! `dynocap run`.

use dynocap_client::Report;

use crate::context::Context;
use crate::error::Result;
use crate::interrupt::interruptible;
use crate::options::machine::MachineOptions;
use crate::options::new_name;
use crate::output::json;
use crate::output::sandbox::started;

/// Start a raw sandbox, which has no project
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dynocap run --name scratch
  dynocap run --name py --runtime python:3.14 --network filtered")]
pub struct Args {
    /// A name for it [default: a generated one]
    #[arg(long, value_parser = new_name)]
    name: Option<String>,
    #[command(flatten)]
    machine: MachineOptions,
    /// Wait until the host has memory for it, instead of failing
    #[arg(long)]
    wait_for_room: bool,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        let mut request = self.machine.request(self.name, context)?;
        request.wait_for_room = self.wait_for_room;
        let ttl = request.ttl_seconds;
        let client = context.client().await?;
        let sandbox = interruptible(async {
            self.machine.runtime.send_context(&mut request.runtime, &client, context).await?;
            let create = async |report: Report<'_>| client.create_sandbox(request, report).await;
            context.progress().call(create).await
        })
        .await?;
        context.print(json::Started::new(&sandbox, Some(ttl)), || started(&sandbox))
    }
}
