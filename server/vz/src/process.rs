//! The process that holds a machine.

use std::error::Error;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::{env, io, process};

use serde::{Deserialize, Serialize};

use crate::Settings;
#[cfg(target_os = "macos")]
use crate::framework::VirtualMachine;
#[cfg(target_os = "linux")]
use crate::stand_in::VirtualMachine;
use crate::supervisor::{Ending, Supervisor};

/// The `argv[0]` that makes the executable a machine's process, and that `ps` shows.
pub const PROCESS_NAME: &str = "dynocap-vz";

/// The process's first argument, as JSON.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub settings: Settings,
    /// An inherited stream socket, to be joined to the agent.
    pub agent_descriptor: RawFd,
}

/// Runs a machine and exits, if this is a machine's process. A program that starts machines calls
/// this first, before it parses arguments or opens anything.
pub fn run_if_asked() {
    if env::args_os().next().is_none_or(|name| name != PROCESS_NAME) {
        return;
    }
    let ending = run().unwrap_or_else(|error| Ending::Failed(error.to_string()));
    // The console may have stopped in the middle of a line.
    eprintln!("\n{PROCESS_NAME}: {ending}");
    process::exit(matches!(ending, Ending::Failed(_)).into());
}

fn run() -> Result<Ending, Box<dyn Error>> {
    let order = env::args_os().nth(1).unwrap_or_default();
    let Order { settings, agent_descriptor } = serde_json::from_slice(order.as_encoded_bytes())
        .map_err(|error| format!("the daemon is of another build, so restart it ({error})"))?;
    #[allow(unsafe_code)]
    // SAFETY: the daemon left the descriptor open for us, and nothing else here knows of it.
    let daemon = unsafe { UnixStream::from_raw_fd(agent_descriptor) };

    let supervisor = Supervisor::new(io::stdin());
    let machine = VirtualMachine::start(&settings, supervisor.events())?;
    let ending = supervisor.run(daemon, || machine.dial(settings.agent_port));
    machine.stop();
    Ok(ending)
}
