//! The Virtualization.framework backend, and the daemon's side of the process that runs a machine.
//!
//! The framework cannot restore one saved machine several times at once, so every start is a boot.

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
pub use self::settings::MTU;
use crate::error::Doing;
use crate::process::{Launch, stream_pair};
use crate::vm::{BootFiles, Hardware};
use crate::{Machine, MachineError};

/// The daemon's ends of the sockets to a machine's process. `dynocap_vz` describes the other ends.
pub struct VzProcess {
    agent: tokio::net::UnixStream,
    liveness_pipe: UnixStream,
    console_log: PathBuf,
}

impl VzProcess {
    /// Creates the sockets. Also returns the process's command and the settings that it will
    /// receive.
    pub fn plan(
        boot_files: BootFiles,
        hardware: Hardware,
    ) -> Result<(Self, Launch, Settings), MachineError> {
        let settings = settings::describe(&boot_files, &hardware).doing("describe the machine")?;
        let program = env::current_exe().doing("find the daemon's executable")?;
        let mut launch = Launch::new("the VM's process", &program);
        launch.inherit(hardware.nic);
        launch.inherit(hardware.directory_lock);
        let (agent, theirs) = stream_pair()?;
        let arguments = ProcessArguments { settings, agent_descriptor: launch.inherit(theirs) };
        let argument = serde_json::to_string(&arguments).doing("describe the machine")?;
        let (liveness_pipe, stdin) = UnixStream::pair().doing("create a socket pair")?;
        launch.command.arg0(PROCESS_NAME).arg(argument).stdin(OwnedFd::from(stdin));
        if let Some(directory) = hardware.console_log.parent() {
            launch.command.current_dir(directory);
        }
        Ok((
            Self { agent, liveness_pipe, console_log: hardware.console_log },
            launch,
            arguments.settings,
        ))
    }

    pub async fn start(
        self,
        launch: Launch,
        accelerator: &'static str,
    ) -> Result<Machine, MachineError> {
        let Self { agent, liveness_pipe, console_log } = self;
        let process = launch.spawn(&console_log).await?;
        // Ask the process to stop the guest, which runs in a system service. Killing the process
        // would also stop the guest, but only after the work disk's lock had been released.
        process.stopper().kill_with(move || drop(liveness_pipe.shutdown(Shutdown::Both)));
        Ok(Machine::new(process, agent, accelerator))
    }
}
