//! The entry point of the process that runs one machine.

use std::error::Error;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::{env, io, process};

use serde::{Deserialize, Serialize};

use crate::Settings;
#[cfg(target_os = "macos")]
use crate::framework::VirtualMachine;
#[cfg(target_os = "linux")]
use crate::qemu::VirtualMachine;
use crate::supervisor::{ExitReason, Supervisor};

/// The `argv[0]` that tells the executable to run a machine. `ps` shows this name.
pub const PROCESS_NAME: &str = "dynocap-vz";

/// The process's first command-line argument, encoded as JSON.
#[derive(Serialize, Deserialize)]
pub struct ProcessArguments {
    pub settings: Settings,
    /// An inherited stream socket, whose bytes are relayed to and from the guest agent.
    pub agent_descriptor: RawFd,
}

/// If this process was started as [`PROCESS_NAME`], runs the machine and exits. A program that
/// starts machines must call this function before it parses arguments or opens anything.
pub fn run_if_asked() {
    if env::args_os().next().is_none_or(|name| name != PROCESS_NAME) {
        return;
    }
    let exit_reason = run().unwrap_or_else(|error| ExitReason::Failed(error.to_string()));
    // The console may have stopped in the middle of a line.
    eprintln!("\n{PROCESS_NAME}: {exit_reason}");
    process::exit(matches!(exit_reason, ExitReason::Failed(_)).into());
}

fn run() -> Result<ExitReason, Box<dyn Error>> {
    let arguments = env::args_os().nth(1).unwrap_or_default();
    let ProcessArguments { settings, agent_descriptor } =
        serde_json::from_slice(arguments.as_encoded_bytes())
            .map_err(|error| format!("the daemon is of another build, so restart it ({error})"))?;
    #[allow(unsafe_code)]
    // SAFETY: the daemon left the descriptor open for this process, and no other code here uses it.
    let daemon = unsafe { UnixStream::from_raw_fd(agent_descriptor) };

    let supervisor = Supervisor::new(io::stdin());
    let machine = VirtualMachine::start(&settings, supervisor.events())?;
    let exit_reason = supervisor.run(daemon, || machine.dial(settings.agent_port));
    machine.stop();
    Ok(exit_reason)
}
