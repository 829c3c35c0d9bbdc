//! `dynocap daemon`.

use std::os::unix::process::CommandExt;
use std::process::Command;

use dynocap_client::{Client, daemon_program};

use crate::context::Context;
use crate::error::{Error, Result};
use crate::output::{done, json};

/// Run the daemon in the foreground, or stop it
#[derive(clap::Args)]
#[command(after_help = "\
Other commands start the daemon when they need it, so this is for watching its log.

Examples:
  dynocap daemon --verbose
  dynocap daemon --stop")]
pub struct Args {
    /// Stop the daemon and wait for it. Running tasks stop too, and keep their work
    #[arg(long)]
    stop: bool,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        let home = context.home()?;
        let is_remote = context.host()?.is_some();
        if self.stop {
            let stopped = if is_remote {
                context.client().await?.request_stop(false).await.map(|()| true)?
            } else {
                Client::stop_daemon(&home, false).await?
            };
            return context.print(json::DaemonStopped { stopped }, || {
                if stopped { done("Stopped the daemon") } else { "No daemon is running.".into() }
            });
        }
        context.refuse_json("daemon")?;
        if is_remote {
            let message = "A daemon cannot be started on another host.";
            return Err(Error::usage(
                message,
                "Run `dynocapd --listen` there, or add `--host local`.",
            ));
        }
        // Executing `dynocapd` keeps the server's code out of this program, which therefore loads
        // faster.
        let program = daemon_program()?;
        let cause = Command::new(&program)
            .arg("--home")
            .arg(home.path())
            .args(context.verbose.then_some("--verbose"))
            .args((!console::colors_enabled_stderr()).then_some("--no-color"))
            .exec();
        Err(Error::io(format!("Cannot run {}", program.display()), cause))
    }
}
