//! The QEMU backend: a microVM under KVM, or else under emulation.

mod accelerator;
mod command;
mod monitor;
mod template;

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use futures::future::BoxFuture;
use tokio::sync::OnceCell;

use self::accelerator::Accelerator;
use self::command::Command;
use self::monitor::Monitor;
use crate::error::Doing;
use crate::process::{find_program, stream_pair};
use crate::store::Store;
use crate::vm::{self, Hardware, Hypervisor, Software};
use crate::{Backend, BackendKind, Diagnosis, Machine, MachineError, MachineSpec, Size};

/// Large, since each frame costs an emulated guest far more than each byte.
const MTU: u32 = 16000;

pub struct Qemu {
    program: PathBuf,
    /// Changes with every other build of the program, and costs no run of it.
    identity: (PathBuf, u64, i64),
    store: Store,
    accelerator: OnceCell<Accelerator>,
}

/// QEMU with its accelerator chosen.
#[derive(Clone, Copy)]
struct Emulator<'a> {
    qemu: &'a Qemu,
    accelerator: Accelerator,
}

/// The serial port on which to reach the agent.
enum Port {
    Setup,
    Agent,
}

impl Qemu {
    pub fn new(cache: &Path) -> Result<Self, MachineError> {
        let chosen = env::var_os("DYNOCAP_QEMU").filter(|name| !name.is_empty());
        let usual = format!("qemu-system-{}", env::consts::ARCH);
        let name = chosen.as_ref().map_or(Path::new(&usual), Path::new);
        let program = find_program(name).ok_or_else(|| MachineError::Unavailable {
            backend: BackendKind::Qemu,
            reason: match chosen {
                Some(_) => format!("DYNOCAP_QEMU names {}, which is no program", name.display()),
                None => format!("{usual} is not installed"),
            },
            remedy: format!(
                "Install QEMU (on Debian and Ubuntu: `sudo apt-get install {}`), or name its program \
                 in DYNOCAP_QEMU. `--backend namespace` needs no QEMU, but is not a VM.",
                if cfg!(target_arch = "x86_64") { "qemu-system-x86" } else { "qemu-system-arm" }
            ),
        })?;
        let metadata = program.metadata().doing(format!("read {}", program.display()))?;
        let identity = (program.clone(), metadata.len(), metadata.mtime());
        Ok(Self { program, identity, store: Store::new(cache), accelerator: OnceCell::new() })
    }

    pub fn diagnose(&self) -> Diagnosis {
        accelerator::diagnose(self)
    }

    fn with(&self, accelerator: Accelerator) -> Emulator<'_> {
        Emulator { qemu: self, accelerator }
    }
}

impl Backend for Qemu {
    fn start(&self, spec: MachineSpec) -> BoxFuture<'_, Result<Machine, MachineError>> {
        Box::pin(async move {
            let choice = self.accelerator.get_or_try_init(|| accelerator::choose(self, &spec));
            let emulator = self.with(*choice.await?);
            if spec.cold {
                vm::start(&emulator, &self.store, &spec).await
            } else {
                template::start(emulator, &spec).await
            }
        })
    }

    fn copy_disk(&self, from: &Path, to: &Path) -> BoxFuture<'_, Result<(), MachineError>> {
        Box::pin(vm::copy_disk(from, to))
    }

    fn mtu(&self) -> u32 {
        MTU
    }
}

impl Hypervisor for Emulator<'_> {
    async fn boot(&self, software: Software, hardware: Hardware) -> Result<Machine, MachineError> {
        let mut command = self.command(hardware.size);
        command.anonymous_memory(hardware.size);
        command.boot(software, self.accelerator);
        let (machine, monitor) = self.launch(command, hardware, Port::Agent).await?;
        tokio::spawn(monitor.watch(machine.process.stopper()));
        Ok(machine)
    }
}

impl Emulator<'_> {
    fn command(&self, size: Size) -> Command {
        Command::new(&self.qemu.program, self.accelerator, size)
    }

    /// Adds the devices, and runs QEMU.
    async fn launch(
        &self,
        mut command: Command,
        hardware: Hardware,
        port: Port,
    ) -> Result<(Machine, Monitor), MachineError> {
        hardware.disks.into_iter().for_each(|disk| command.disk(disk));
        command.nic(hardware.nic);
        command.0.inherit(hardware.occupancy);
        let (setup, agent, monitor) = (stream_pair()?, stream_pair()?, stream_pair()?);
        command.serial_ports([setup.1, agent.1]);
        command.monitor(monitor.1);
        let (used, idle) = match port {
            Port::Setup => (setup.0, agent.0),
            Port::Agent => (agent.0, setup.0),
        };
        // QEMU holds the other end of the idle port itself, so the guest never sees it closed.
        command.0.inherit(idle.into_std().doing("create a socket pair")?);

        let process = command.0.spawn(&hardware.console_log).await?;
        let monitor = process.starting(Monitor::new(monitor.0)).await?;
        Ok((Machine::new(process, used, self.accelerator.name()), monitor))
    }
}
