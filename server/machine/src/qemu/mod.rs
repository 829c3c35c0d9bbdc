//! The QEMU backend, which runs a microVM under KVM if possible, and under emulation otherwise.

mod accelerator;
mod board;
mod command;
mod discard;
mod saved;
mod spares;
mod template;
mod vsock;

use std::env;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use self::accelerator::Accelerator;
use self::board::Board;
use self::command::{Bus, Command};
pub use self::discard::SPAWNER;
use self::spares::Spares;
use crate::error::{Doing, blocking};
use crate::process::{Launch, find_program, stream_pair};
use crate::qmp::{Monitor, Ram, Vm, layers};
use crate::store::Store;
use crate::vm::{self, BootFiles, Disk, Hardware, Hypervisor};
use crate::work_disk::{WORK, sealed_layers};
use crate::{Backend, BackendKind, Diagnosis, Machine, MachineError, MachineSpec, Size, agent};

/// The MTU is large because a guest's cost is mostly per frame, especially under emulation.
const MTU: u32 = 16000;

#[derive(Clone)]
pub struct Qemu {
    program: PathBuf,
    /// The program's path, size and modification time, which identify a build without running it.
    identity: (PathBuf, u64, i64),
    store: Store,
    /// The path of `vhost-device-vsock`, if guests should use vsock as they do on a Mac.
    vsock_device: Option<PathBuf>,
    accelerator: OnceCell<Accelerator>,
    spares: Spares,
}

/// QEMU with its accelerator chosen.
#[derive(Clone, Copy)]
struct Emulator<'a> {
    qemu: &'a Qemu,
    accelerator: Accelerator,
}

impl Qemu {
    pub fn new(cache: &Path) -> Result<Self, MachineError> {
        let chosen = env::var_os("DYNOCAP_QEMU").filter(|name| !name.is_empty());
        let usual = if agent::is_arm64() { "qemu-system-aarch64" } else { "qemu-system-x86_64" };
        let name = chosen.as_ref().map_or(Path::new(&usual), Path::new);
        let program = find_program(name).ok_or_else(|| MachineError::Unavailable {
            backend: BackendKind::Qemu,
            reason: match chosen {
                Some(_) => format!("DYNOCAP_QEMU names {}, which is no program", name.display()),
                None => format!("{usual} is not installed"),
            },
            remedy: install_advice(),
        })?;
        let metadata = program.metadata().doing(format!("read {}", program.display()))?;
        let identity = (program.clone(), metadata.len(), metadata.mtime());
        let (store, vsock_device) = (Store::new(cache), vsock::device_if_chosen()?);
        let (accelerator, spares) = Default::default();
        Ok(Self { program, identity, store, vsock_device, accelerator, spares })
    }

    /// Fails if the program does not run, or lacks the guests' machine type.
    pub fn diagnose(&self) -> Result<Diagnosis, MachineError> {
        let listed = std::process::Command::new(&self.program).args(["-machine", "help"]).output();
        let wanted = Board::of_guests().machine.split(',').next().unwrap_or_default();
        let has_wanted = |list: &[u8]| {
            String::from_utf8_lossy(list).lines().any(|line| line.split(' ').next() == Some(wanted))
        };
        let problem = match listed {
            Ok(output) if has_wanted(&output.stdout) => return Ok(accelerator::diagnose(self)),
            Ok(output) if output.status.success() => format!("lacks the machine type `{wanted}`"),
            Ok(output) => format!("fails with {}", output.status),
            Err(error) => format!("does not run: {error}"),
        };
        let reason = format!("{} {problem}", self.program.display());
        Err(MachineError::Unavailable {
            backend: BackendKind::Qemu,
            reason,
            remedy: install_advice(),
        })
    }

    fn with(&self, accelerator: Accelerator) -> Emulator<'_> {
        Emulator { qemu: self, accelerator }
    }
}

fn install_advice() -> String {
    let (debian, fedora, arch) = match agent::is_arm64() {
        true => ("qemu-system-arm", "qemu-system-aarch64-core", "qemu-system-aarch64"),
        false => ("qemu-system-x86", "qemu-system-x86-core", "qemu-system-x86"),
    };
    format!(
        "Install QEMU with `sudo apt-get install {debian}`, `sudo dnf install {fedora}` or `sudo \
         pacman -S {arch}`, or name its program in DYNOCAP_QEMU. The `qemu-kvm` of RHEL does not \
         serve. `--backend namespace` needs no QEMU, but is not a VM."
    )
}

impl Backend for Qemu {
    fn start(&self, spec: MachineSpec) -> BoxFuture<'_, Result<Machine, MachineError>> {
        Box::pin(async move {
            let _starting = self.spares.hold_back();
            let choice = self.accelerator.get_or_try_init(|| accelerator::choose(self, &spec));
            let emulator = self.with(*choice.await?);
            match emulator.start(&spec).await {
                // The kernel patches its own code as it boots, and another emulated CPU can run a
                // stale translation of that code. The guest has run nothing of the user's by then.
                Err(MachineError::Boot { console, .. })
                    if emulator.accelerator == Accelerator::Tcg
                        && spec.memory.is_none()
                        && console.contains("Kernel panic") =>
                {
                    tracing::warn!(
                        console,
                        "an emulated kernel panicked at boot, and is booted again"
                    );
                    emulator.start(&spec).await
                }
                outcome => outcome,
            }
        })
    }

    fn copy_disk<'a>(
        &'a self,
        from: &'a Path,
        machine: Option<&'a Machine>,
        to: &'a Path,
    ) -> BoxFuture<'a, Result<(), MachineError>> {
        const ACTION: &str = "copy the work disk";
        Box::pin(async move {
            if self.vsock_device.is_some() && sealed_layers(from).is_empty() {
                vm::copy_disk(from, to).await
            } else if let Some(machine) = machine {
                vm_of(machine).await?.copy_disk(to).await.doing(ACTION)
            } else {
                let (from, to) = (from.to_owned(), to.to_owned());
                blocking(ACTION, move || layers::copy_stopped(&from, &to)).await
            }
        })
    }

    fn merge_disk<'a>(&'a self, machine: &'a Machine) -> BoxFuture<'a, Result<(), MachineError>> {
        Box::pin(async move {
            let Some(vm) = &machine.qemu else { return Ok(()) };
            vm.lock().await.merge_disk().await.doing("merge the work disk's layers")
        })
    }

    fn can_save_memory(&self) -> bool {
        self.vsock_device.is_none()
    }

    fn save_memory<'a>(
        &'a self,
        machine: &'a Machine,
        disk: &'a Path,
        memory: &'a Path,
    ) -> BoxFuture<'a, Result<(), MachineError>> {
        Box::pin(saved::save(self, machine, disk, memory))
    }

    fn can_resume(&self, memory: &Path) -> bool {
        self.can_save_memory() && saved::fits(self, memory)
    }

    fn drop_spares(&self) {
        self.spares.clear();
    }

    fn mtu(&self) -> u32 {
        if self.vsock_device.is_some() { crate::vz::MTU } else { MTU }
    }
}

impl Hypervisor for Emulator<'_> {
    async fn boot(
        &self,
        boot_files: BootFiles,
        hardware: Hardware,
    ) -> Result<Machine, MachineError> {
        let mut command = self.command(hardware.size);
        command.anonymous_memory(hardware.size);
        command.boot(boot_files, self.accelerator);
        self.launch(command, hardware, None, 0).await
    }
}

impl Emulator<'_> {
    async fn start(self, spec: &MachineSpec) -> Result<Machine, MachineError> {
        let Qemu { vsock_device, store, .. } = self.qemu;
        if let Some(device) = vsock_device {
            vm::start(&vsock::VzEmulator { emulator: self, device }, store, spec).await
        } else if let Some(memory) = &spec.memory {
            saved::resume(self, spec, memory).await
        } else if spec.cold {
            vm::start(&self, store, spec).await
        } else if let Some(directory) = spec.spares.as_ref().filter(|_| !vm::has_disk(spec)) {
            spares::start(self, spec, directory).await
        } else {
            template::start(self, spec).await
        }
    }

    fn command(&self, size: Size) -> Command {
        Command::new(Launch::new("QEMU", &self.qemu.program), self.accelerator, size, Bus::Mmio)
    }

    /// Adds the devices to `command`, and starts QEMU. `origin` is the file that the guest's RAM maps
    /// privately, and `port` is the index of the serial port on which to reach the agent.
    async fn launch(
        &self,
        mut command: Command,
        hardware: Hardware,
        origin: Option<File>,
        port: usize,
    ) -> Result<Machine, MachineError> {
        let directory = hardware.console_log.with_file_name("");
        let of_disk = directory.clone();
        let mut upper =
            blocking("open the work disk", move || layers::open_upper(&of_disk)).await?;
        let numbers = std::iter::once(0).chain(upper.iter().map(|(number, _)| *number));
        let layers = numbers.map(|number| (number, None)).collect();
        for Disk { name, source, writable } in hardware.disks {
            let upper = if name == WORK { std::mem::take(&mut upper) } else { Vec::new() };
            command.disk(name, source.map(|source| source.file), writable, upper);
        }
        let nic = command.0.inherit(hardware.nic);
        command.nic(nic, "");
        command.balloon();
        command.0.inherit(hardware.directory_lock);
        let (first, second, monitor) = (stream_pair()?, stream_pair()?, stream_pair()?);
        command.serial_ports([first.1, second.1]);
        command.monitor(monitor.1);
        let (used, mut idle) = if port == 0 { (first.0, second.0) } else { (second.0, first.0) };
        // A restored guest may still have output for its earlier connection. If that output stayed in
        // the port, a later connection would get it.
        tokio::spawn(async move { tokio::io::copy(&mut idle, &mut tokio::io::sink()).await });

        let process = command.0.spawn(&hardware.console_log).await?;
        let monitor = process.starting(Monitor::new(monitor.0, process.stopper())).await?;
        let ram = Arc::new(Ram { bytes: u64::from(hardware.size.memory_mib) << 20, origin });
        let vm = Vm { monitor, process: process.id, directory, layers, ram, port };
        let mut machine = Machine::new(process, used, self.accelerator.name());
        machine.qemu = Some(Mutex::new(vm));
        Ok(machine)
    }
}

async fn vm_of(machine: &Machine) -> Result<MutexGuard<'_, Vm>, MachineError> {
    let missing = || MachineError::Unsupported("QEMU cannot save this machine".to_owned());
    Ok(machine.qemu.as_ref().ok_or_else(missing)?.lock().await)
}
