//! QEMU's command line. Files are passed as descriptors, so no path's length or spelling matters.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;

use dynocap_proto::guest::SERIAL_PORTS;

use super::accelerator::Accelerator;
use crate::Size;
use crate::process::Launch;
use crate::vm::{Disk, KERNEL_ARGUMENTS, Software};

/// The size of an empty slot. A restored guest goes on believing in it, whatever file then fills
/// the slot, which does no harm: a file system never reaches past its own end.
const SLOT_BYTES: u64 = 1 << 44;

pub struct Command(pub Launch);

impl Command {
    pub fn new(program: &Path, accelerator: Accelerator, size: Size) -> Self {
        let mut command = Self(Launch::new("QEMU", program));
        command.0.command.args(["-nodefaults", "-no-user-config", "-no-reboot"]);
        command.set("-display", "none");
        command.set(
            "-sandbox",
            "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
        );
        // The guest's kernel finds virtio-mmio devices only through ACPI.
        command.set("-machine", "microvm,acpi=on,rtc=on,memory-backend=ram");
        command.set("-global", "virtio-mmio.force-legacy=false");
        let (accel, cpu) = match accelerator {
            Accelerator::Kvm => ("kvm", "host"),
            // Emulation is slow at the string instructions that ERMS and FSRM invite, and at a
            // fifth level of page tables.
            Accelerator::Tcg => ("tcg,thread=multi,tb-size=256", "max,erms=off,fsrm=off,la57=off"),
        };
        command.set("-accel", accel);
        command.set("-cpu", cpu);
        command.set("-smp", size.cpus.to_string());
        command.set("-m", format!("{}M", size.memory_mib));
        command.set("-chardev", "file,id=console,path=/proc/self/fd/2,append=on");
        command.set("-serial", "chardev:console");
        command
    }

    pub fn boot(&mut self, software: Software, accelerator: Accelerator) {
        let tuning = match accelerator {
            Accelerator::Kvm => String::new(),
            // An emulated CPU does not speculate. Calibrating its timer can hang the boot.
            Accelerator::Tcg => format!(
                "mitigations=off init_on_alloc=0 no_timer_check tsc=reliable tsc_early_khz={}",
                super::accelerator::host_tsc_khz()
            ),
        };
        let (kernel, initramfs) = (self.path_of(software.kernel), self.path_of(software.initramfs));
        self.set("-kernel", kernel);
        self.set("-initrd", initramfs);
        self.set(
            "-append",
            format!("console=ttyS0 reboot=t {KERNEL_ARGUMENTS} {tuning} -- serial"),
        );
    }

    pub fn anonymous_memory(&mut self, size: Size) {
        self.set("-object", format!("memory-backend-ram,id=ram,size={}M", size.memory_mib));
    }

    /// RAM in a file, to which the guest's writes go only if `shared`.
    pub fn file_memory(&mut self, size: Size, file: File, shared: bool) {
        let (path, share) = (self.path_of(file), if shared { "on" } else { "off" });
        let size = size.memory_mib;
        self.set(
            "-object",
            format!("memory-backend-file,id=ram,size={size}M,mem-path={path},share={share}"),
        );
    }

    pub fn disk(&mut self, Disk { name, file, writable }: Disk) {
        let source = match file {
            Some(file) => format!("file,filename={},locking=off", self.path_of(file)),
            None => format!("null-co,size={SLOT_BYTES},read-zeroes=on"),
        };
        let access = if writable { "discard=unmap" } else { "read-only=on" };
        self.set("-blockdev", format!("{source},node-name={name},{access}"));
        self.set("-device", format!("virtio-blk-device,drive={name},serial={name},num-queues=1"));
    }

    pub fn nic(&mut self, socket: OwnedFd) {
        let fd = self.0.inherit(socket);
        self.set("-netdev", format!("socket,id=link,fd={fd}"));
        self.set("-device", "virtio-net-device,netdev=link,guest_announce=off");
    }

    /// In the order of `SERIAL_PORTS`.
    pub fn serial_ports(&mut self, sockets: [OwnedFd; 2]) {
        self.set("-device", "virtio-serial-device,max_ports=3");
        for (name, socket) in SERIAL_PORTS.into_iter().zip(sockets) {
            self.socket(name, socket);
            self.set("-device", format!("virtserialport,chardev={name},name={name}"));
        }
    }

    pub fn monitor(&mut self, socket: OwnedFd) {
        self.socket("monitor", socket);
        self.set("-mon", "chardev=monitor,mode=control");
    }

    pub fn set(&mut self, option: &str, value: impl AsRef<str>) {
        self.0.command.args([option, value.as_ref()]);
    }

    fn socket(&mut self, id: &str, socket: OwnedFd) {
        let fd = self.0.inherit(socket);
        self.set("-chardev", format!("socket,id={id},fd={fd}"));
    }

    fn path_of(&mut self, file: File) -> String {
        format!("/proc/self/fd/{}", self.0.inherit(file))
    }
}
