//! `dynocap attach`.

use dynocap_harness::LocalHarness;
use dynocap_proto::v1::{Kind, SessionResume};
use dynocap_proto::{ErrorCode, Failure};

use super::attachment::Attachment;
use super::{review, with_attach_hint};
use crate::commands::exec::terminal;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::output::sandbox::{label, phase};
use crate::output::{note, safe};

/// Return to a coding agent that `launch` started
#[derive(clap::Args)]
#[command(after_help = "\
This takes the place of any other terminal. If the agent has exited, or its sandbox has stopped,
you choose what becomes of its changes. One that was given --prompt is waited for and finished.

Examples:
  dynocap attach fix")]
pub struct Args {
    /// The task's name or id
    name: String,
    #[command(flatten)]
    terminal: terminal::TerminalOptions,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        let client = context.client().await?;
        let task = client.get_sandbox(&self.name).await?;
        let is_interactive = terminal::is_interactive() && !context.json;
        let terminal = is_interactive.then(terminal::size);
        let resume = SessionResume { sandbox: task.id.clone(), terminal };
        let open =
            async { Attachment::open(&client, &task, client.resume_session(resume).await?).await };
        match open.await {
            Ok(mut attachment) => {
                let ports = attachment.harness().map(LocalHarness::loopback_ports_of);
                attachment.call.allow_ports(ports.unwrap_or_default());
                attachment
                    .follow(context, self.terminal)
                    .await
                    .map_err(|error| with_attach_hint(error, &task))
            }
            Err(Error::Failed(Failure {
                code: ErrorCode::NotFound | ErrorCode::InvalidPhase,
                ..
            })) if is_interactive && task.kind() == Kind::Task => {
                let why = task.stop_reason.as_ref().map(safe::text).unwrap_or_default();
                let (name, phase) = (label(&task), phase(&task));
                note(format!("{name} is {phase}, with no agent in it. {why}").trim_end());
                review::run(context, &client, &task).await
            }
            Err(error) => Err(error),
        }
    }
}
