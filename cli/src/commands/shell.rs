//! `dynocap shell`.

use dynocap_proto::v1::ExecStart;

use super::exec::{GuestOptions, Session, terminal};
use crate::context::Context;
use crate::error::{Error, Result};

/// Open an interactive shell in a sandbox
#[derive(clap::Args)]
#[command(after_help = "\
The shell has no deadline, and leaving it leaves the sandbox running.

Examples:
  dynocap shell demo
  dynocap shell demo --user root")]
pub struct Args {
    /// The sandbox's name or id
    name: String,
    #[command(flatten)]
    terminal: terminal::TerminalOptions,
    #[command(flatten)]
    guest: GuestOptions,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        context.refuse_json("shell")?;
        if !terminal::is_interactive() {
            return Err(Error::usage(
                "`dynocap shell` needs an interactive terminal.",
                format!("In a script, use `dynocap exec {} -- sh -c 'COMMAND'`.", self.name),
            ));
        }
        // The prompt shows the sandbox's name, so users can tell this shell from the host's.
        let prompt = format!("PS1=({}) $PWD \\$ ", self.name);
        let mut start = ExecStart { argv: vec!["/bin/sh".into()], ..self.guest.start(self.name)? };
        start.env.insert(0, prompt.into());
        let screen = Some(self.terminal.screen());
        Session { start, screen, reads_stdin: true }.run(&context.client().await?).await
    }
}
