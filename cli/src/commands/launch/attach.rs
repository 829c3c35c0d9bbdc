//! `dynocap attach`.

use dynocap_harness::LocalHarness;
use dynocap_proto::v1::attach_session_request::Input;
use dynocap_proto::v1::{Kind, SessionResume};
use dynocap_proto::{ErrorCode, Failure};

use super::link::Link;
use super::{review, still_there};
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
        let is_attended = terminal::is_interactive() && !context.json;
        let terminal = is_attended.then(terminal::size);
        let resume = Input::Resume(SessionResume { sandbox: task.id.clone(), terminal });
        match Link::open(&client, &task, resume).await {
            Ok(mut link) => {
                link.ports =
                    link.harness().map(LocalHarness::loopback_ports_of).unwrap_or_default();
                link.follow(context, self.terminal).await.map_err(|error| still_there(error, &task))
            }
            Err(Error::Failed(Failure {
                code: ErrorCode::NotFound | ErrorCode::InvalidPhase,
                ..
            })) if is_attended && task.kind() == Kind::Task => {
                let why = task.stop_reason.as_ref().map(safe::text).unwrap_or_default();
                let (name, phase) = (label(&task), phase(&task));
                note(format!("{name} is {phase}, with no agent in it. {why}").trim_end());
                review::run(context, &client, &task).await
            }
            Err(error) => Err(error),
        }
    }
}
