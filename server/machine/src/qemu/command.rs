//! QEMU's command line. Files are passed as descriptors, so no path's length or spelling matters.

use std::fs::File;
use std::os::fd::{OwnedFd, RawFd};

use dynocap_proto::guest::SERIAL_PORTS;

use super::accelerator::Accelerator;
use super::board::{self, Board};
use crate::Size;
use crate::process::Launch;
use crate::vm::{KERNEL_ARGUMENTS, Software};

/// The size of an empty slot. A restored guest goes on believing in it, whatever file then fills
/// the slot, which does no harm: a file system never reaches past its own end.
const SLOT_BYTES: u64 = 1 << 44;

pub struct Command(pub Launch, Bus);

/// How the guest's devices are attached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bus {
    /// Quick to boot and to restore. The console is a UART.
    Mmio,
    /// As on a Mac. The console is a virtio device.
    Pci,
}

impl Command {
    pub fn new(launch: Launch, accelerator: Accelerator, size: Size, bus: Bus) -> Self {
        let mut command = Self(launch, bus);
        command.0.command.args(["-nodefaults", "-no-user-config", "-no-reboot"]);
        command.set("-display", "none");
        command.set(
            "-sandbox",
            "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
        );
        let board = Board::of_guests();
        let pci = if bus == Bus::Pci { board.pci } else { "" };
        let (accel, cpu, tuning) = match accelerator {
            Accelerator::Kvm => ("kvm", "host", ""),
            Accelerator::Tcg => {
                ("tcg,thread=multi,tb-size=256", board.emulated_cpu, board.emulated)
            }
        };
        command.set("-machine", format!("{}{pci}{tuning},memory-backend=ram", board.machine));
        command.set("-global", "virtio-mmio.force-legacy=false");
        command.set("-accel", accel);
        command.set("-cpu", cpu);
        command.set("-smp", size.cpus.to_string());
        command.set("-m", format!("{}M", size.memory_mib));
        command.set("-chardev", "file,id=console,path=/proc/self/fd/2,append=on");
        match bus {
            Bus::Mmio => command.set("-serial", "chardev:console"),
            Bus::Pci => {
                command.device("virtio-serial", "max_ports=1");
                command.set("-device", "virtconsole,chardev=console");
            }
        }
        command
    }

    /// Boots a guest whose agent is reached on a serial port.
    pub fn boot(&mut self, software: Software, accelerator: Accelerator) {
        let arguments = format!("console={} {KERNEL_ARGUMENTS} -- serial", Board::of_guests().uart);
        self.boot_with(software, accelerator, &arguments);
    }

    pub fn boot_with(&mut self, software: Software, accelerator: Accelerator, arguments: &str) {
        let kernel = self.path_of(software.kernel.file);
        let initramfs = self.path_of(software.initramfs.file);
        self.set("-kernel", kernel);
        self.set("-initrd", initramfs);
        self.set("-append", format!("{} {arguments}", board::kernel_tuning(accelerator)));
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

    pub fn disk(&mut self, name: &str, file: Option<File>, writable: bool) {
        let source = match file {
            Some(file) => format!("file,filename={},locking=off", self.path_of(file)),
            // Behind a raw node, so that a spare's slot can be given a file later.
            None => format!("raw,file.driver=null-co,file.size={SLOT_BYTES},file.read-zeroes=on"),
        };
        let access = if writable { "discard=unmap" } else { "read-only=on" };
        self.set("-blockdev", format!("{source},node-name={name},{access}"));
        self.device("virtio-blk", &format!("drive={name},serial={name},num-queues=1"));
    }

    /// The socket is already inherited. Each of the further `options` begins with a comma.
    pub fn nic(&mut self, fd: RawFd, options: &str) {
        self.set("-netdev", format!("socket,id=link,fd={fd}"));
        self.device("virtio-net", &format!("netdev=link,guest_announce=off{options}"));
    }

    /// In the order of `SERIAL_PORTS`.
    pub fn serial_ports(&mut self, sockets: [OwnedFd; 2]) {
        self.device("virtio-serial", "max_ports=3");
        for (name, socket) in SERIAL_PORTS.into_iter().zip(sockets) {
            self.socket(name, socket);
            self.set("-device", format!("virtserialport,chardev={name},name={name}"));
        }
    }

    pub fn monitor(&mut self, socket: OwnedFd) {
        self.socket("monitor", socket);
        self.set("-mon", "chardev=monitor,mode=control");
    }

    pub fn device(&mut self, kind: &str, options: &str) {
        // A PCI device would bring a boot ROM, and the pre-standard interface.
        let bus = if self.1 == Bus::Pci { "pci,romfile=,disable-legacy=on" } else { "device" };
        self.set("-device", format!("{kind}-{bus},{options}"));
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
