//! Starting the process that holds a machine, and being that process.

use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::{env, io};

use serde::{Deserialize, Serialize};

use crate::Settings;

/// The `argv[0]` that makes the executable a machine's process, and that `ps` shows.
const NAME: &str = "dynocap-vz";

#[derive(Serialize, Deserialize)]
struct Order {
    /// Passed on, since a daemon that dies at once would already have been replaced as the parent.
    daemon_pid: u32,
    settings: Settings,
}

/// The command that runs a machine for as long as the calling process lives.
pub fn command(settings: Settings) -> io::Result<Command> {
    let order = Order { daemon_pid: process::id(), settings };
    let mut command = Command::new(env::current_exe()?);
    command.arg0(NAME).arg(serde_json::to_string(&order)?);
    Ok(command)
}

/// Runs a machine and exits, if [`command`] started this process. A program that can be the daemon
/// calls this first, before it parses arguments or starts threads.
pub fn run_if_asked() {
    let mut arguments = env::args_os();
    if arguments.next().is_none_or(|name| name != NAME) {
        return;
    }
    let reason =
        match serde_json::from_slice(arguments.next().unwrap_or_default().as_encoded_bytes()) {
            Ok(order) => run(order),
            Err(error) => format!(
                "the daemon's executable was replaced while it ran ({error}); \
             run `dynocap daemon --stop` and try again"
            ),
        };
    eprintln!("{reason}");
    process::exit(1);
}

/// Why this host cannot run machines, if it cannot.
pub fn unsupported_reason() -> Option<&'static str> {
    #[cfg(target_os = "macos")]
    return crate::framework::unsupported_reason();
    #[cfg(not(target_os = "macos"))]
    Some("it needs macOS")
}

/// Returns why the machine ended.
#[cfg(target_os = "macos")]
fn run(order: Order) -> String {
    use std::os::fd::AsFd;

    use crate::framework::VirtualMachine;
    use crate::supervisor::Supervisor;

    let supervise = || -> Result<String, Box<dyn std::error::Error>> {
        order.settings.check_files()?;
        let daemon = io::stdin().as_fd().try_clone_to_owned()?.into();
        let supervisor = Supervisor::new(order.daemon_pid);
        let machine = VirtualMachine::start(&order.settings, supervisor.events())?;
        let ending = supervisor.run(daemon, || machine.dial(order.settings.agent_port));
        machine.stop();
        Ok(ending.to_string())
    };
    supervise().unwrap_or_else(|error| error.to_string())
}

#[cfg(not(target_os = "macos"))]
fn run(_: Order) -> String {
    "Virtualization.framework needs macOS".to_owned()
}
