//! `dynocap run`, and the function that creates a sandbox for both `run` and `clone`.

use dynocap_client::Client;
use dynocap_proto::v1::create_sandbox_response::Event;
use dynocap_proto::v1::{CreateSandboxRequest, Sandbox};

use crate::context::Context;
use crate::error::{Error, Result};
use crate::interrupt::interruptible;
use crate::options::machine::MachineOptions;
use crate::options::new_name;
use crate::output::progress::{Progress, Steps};
use crate::output::sandbox::{started, started_json};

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
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        let request = self.machine.request(self.name, context)?;
        let ttl = request.ttl_seconds;
        let client = context.client().await?;
        let sandbox = interruptible(create(&client, request, context.progress())).await?;
        context.print(started_json(&sandbox, Some(ttl)), || started(&sandbox))
    }
}

/// Creates a sandbox. Dropping the future cancels the call, and the daemon then removes the
/// unfinished sandbox.
pub async fn create(
    client: &Client,
    mut request: CreateSandboxRequest,
    mut progress: Progress,
) -> Result<Sandbox> {
    if let Some(source) = &mut request.source {
        let send = |steps: Steps| async move {
            client.send_project(source, &|step| drop(steps.send(step))).await
        };
        progress.follow(send).await?.into_iter().for_each(|warning| progress.warn(warning));
    }
    let mut events = client.sandboxes().create_sandbox(request).await?.into_inner();
    loop {
        match progress.during(events.message()).await?.ok_or_else(Error::incomplete)?.event {
            Some(Event::Progress(step)) => progress.update(step),
            Some(Event::Warning(warning)) => progress.warn(warning),
            Some(Event::Sandbox(sandbox)) => {
                progress.finish();
                return Ok(sandbox);
            }
            None => {}
        }
    }
}
