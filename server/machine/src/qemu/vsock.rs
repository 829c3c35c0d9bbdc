//! QEMU as a stand-in for Virtualization.framework, chosen with `DYNOCAP_QEMU_TRANSPORT=vsock`.
//!
//! The machine is described, held and reached by the `vz` backend's code, and the guest sees what
//! it would on a Mac: a cold boot, PCI devices, its console on `hvc0`, and the daemon on vsock.

use std::env;
use std::path::{Path, PathBuf};

use dynocap_vz::Settings;

use super::Emulator;
use super::command::{Bus, Command};
use super::monitor::Monitor;
use crate::process::{find_program, stream_pair};
use crate::vm::{Hardware, Hypervisor, Software, Source};
use crate::vz::Holder;
use crate::{BackendKind, Machine, MachineError};

const DEVICE: &str = "vhost-device-vsock";

pub struct StandIn<'a> {
    pub emulator: Emulator<'a>,
    pub device: &'a Path,
}

/// The program that provides the vsock device, if that transport is asked for.
pub fn device_if_chosen() -> Result<Option<PathBuf>, MachineError> {
    let unavailable = |reason, remedy: &str| MachineError::Unavailable {
        backend: BackendKind::Qemu,
        reason,
        remedy: format!("{remedy}, or unset DYNOCAP_QEMU_TRANSPORT. Then restart the daemon."),
    };
    let transport = env::var_os("DYNOCAP_QEMU_TRANSPORT").unwrap_or_default();
    match transport.to_str() {
        Some("" | "serial") => Ok(None),
        Some("vsock") => find_program(Path::new(DEVICE)).map(Some).ok_or_else(|| {
            let reason = format!("the vsock transport needs {DEVICE}, which is not on PATH");
            unavailable(reason, "Run `cargo install --locked vhost-device-vsock`")
        }),
        _ => {
            let reason = format!("DYNOCAP_QEMU_TRANSPORT is {transport:?}");
            Err(unavailable(reason, "Set it to `serial` or `vsock`"))
        }
    }
}

impl Hypervisor for StandIn<'_> {
    async fn boot(&self, software: Software, hardware: Hardware) -> Result<Machine, MachineError> {
        let Emulator { qemu, accelerator } = self.emulator;
        let size = hardware.size;
        let (holder, mut launch, settings) = Holder::plan(software, hardware)?;
        launch.command.arg(self.device).arg(&qemu.program);

        let mut command = Command::new(launch, accelerator, size, Bus::Pci);
        self.add_devices(&mut command, &settings)?;
        let (monitor, theirs) = stream_pair()?;
        command.monitor(theirs);

        let machine = holder.start(command.0, accelerator.name()).await?;
        let monitor = machine.process.starting(Monitor::new(monitor)).await?;
        tokio::spawn(monitor.watch(machine.process.stopper()));
        Ok(machine)
    }
}

impl StandIn<'_> {
    /// Reads the settings alone, as the framework would, so that a fault in them shows here too.
    fn add_devices(&self, command: &mut Command, settings: &Settings) -> Result<(), MachineError> {
        // The vsock device is another process, which must see the guest's memory.
        let memory = format!("memory-backend-memfd,id=ram,size={}M,share=on", settings.memory_mib);
        command.set("-object", memory);
        let software = Software {
            kernel: Source::open(&settings.kernel, false)?,
            initramfs: Source::open(&settings.initramfs, false)?,
        };
        command.boot_with(software, self.emulator.accelerator, &settings.command_line);
        for disk in &settings.disks {
            let source = Source::open(&disk.path, !disk.read_only)?;
            command.disk(&disk.serial, Some(source.file), !disk.read_only);
        }
        if let Some(network) = &settings.network {
            let options = format!(",mac={},host_mtu={}", network.mac_address, network.mtu);
            command.nic(network.descriptor, &options);
        }
        command.set("-object", "rng-builtin,id=entropy");
        command.device("virtio-rng", "rng=entropy");
        Ok(())
    }
}
