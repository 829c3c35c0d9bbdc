//! The Virtualization.framework backend, and the daemon's side of a machine's process.
//!
//! Apple cannot restore one saved machine several times at once, so every start is a boot.

#[cfg(target_os = "macos")]
mod backend;
mod settings;

use std::env;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use dynocap_vz::{PROCESS_NAME, ProcessArguments, Settings};

#[cfg(target_os = "macos")]
pub use self::backend::Vz;
use crate::error::Doing;
use crate::process::{Launch, stream_pair};
use crate::vm::{Hardware, Software};
use crate::{Machine, MachineError};

/// Our ends of the process that is to hold a machine. `dynocap_vz` describes the other ends.
pub struct Holder {
    agent: tokio::net::UnixStream,
    lifeline: UnixStream,
    console_log: PathBuf,
}

impl Holder {
    /// Also returns the process's command, and the settings that it was given.
    pub fn plan(
        software: Software,
        hardware: Hardware,
    ) -> Result<(Self, Launch, Settings), MachineError> {
        let settings = settings::describe(&software, &hardware).doing("describe the machine")?;
        let program = env::current_exe().doing("find the daemon's executable")?;
        let mut launch = Launch::new("the VM's process", &program);
        launch.inherit(hardware.nic);
        launch.inherit(hardware.occupancy);
        let (agent, theirs) = stream_pair()?;
        let arguments = ProcessArguments { settings, agent_descriptor: launch.inherit(theirs) };
        let argument = serde_json::to_string(&arguments).doing("describe the machine")?;
        let (lifeline, stdin) = UnixStream::pair().doing("create a socket pair")?;
        launch.command.arg0(PROCESS_NAME).arg(argument).stdin(OwnedFd::from(stdin));
        if let Some(directory) = hardware.console_log.parent() {
            launch.command.current_dir(directory);
        }
        Ok((
            Self { agent, lifeline, console_log: hardware.console_log },
            launch,
            arguments.settings,
        ))
    }

    pub async fn start(
        self,
        launch: Launch,
        accelerator: &'static str,
    ) -> Result<Machine, MachineError> {
        let Self { agent, lifeline, console_log } = self;
        let process = launch.spawn(&console_log).await?;
        // The guest runs in a service of the system. Killing our process would end that too, but
        // only after we had called the work disk free.
        process.stopper().kill_with(move || drop(lifeline.shutdown(Shutdown::Both)));
        Ok(Machine::new(process, agent, accelerator))
    }
}
