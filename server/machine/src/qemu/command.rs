//! Builds QEMU's command line. Files are passed as descriptors, so long paths and special
//! characters cause no trouble.

use std::fs::File;
use std::os::fd::{OwnedFd, RawFd};

use dynocap_guest_protocol::SERIAL_PORTS;

use super::accelerator::Accelerator;
use super::board::{self, Board};
use super::discard;
use crate::Size;
use crate::process::Launch;
use crate::qmp::layer_node;
use crate::vm::{BootFiles, KERNEL_ARGUMENTS};

/// The size that an empty disk slot reports. A restored guest keeps this size whichever file later
/// fills the slot. The wrong size is harmless, because a file system never reads past its own end.
const SLOT_BYTES: u64 = 1 << 44;

pub struct Command(pub Launch, Bus);

/// How the guest's devices are attached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bus {
    /// virtio-mmio, which is quick to boot and to restore. The console is a UART.
    Mmio,
    /// PCI, as on a Mac. The console is a virtio device.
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
            Accelerator::Kvm => ("kvm".to_owned(), "host", ""),
            Accelerator::Tcg => {
                // When its cache of translated code is full, QEMU discards all of it. One short run
                // of Claude Code needs about 400 MiB.
                let cache_mib = (size.memory_mib / 2).clamp(256, 1024);
                (
                    format!("tcg,thread=multi,tb-size={cache_mib}"),
                    board.emulated_cpu,
                    board.emulated,
                )
            }
        };
        command.set(
            "-machine",
            format!("{}{pci}{tuning},memory-backend=ram,suppress-vmdesc=on", board.machine),
        );
        board.firmware.into_iter().for_each(|firmware| command.set("-bios", firmware));
        command.set("-global", "virtio-mmio.force-legacy=false");
        // The saved state of the devices has neither this section nor a description at its end.
        command.set("-global", "migration.send-configuration=off");
        command.set("-accel", accel);
        command.set("-cpu", cpu);
        // With room for only one CPU, the emulator leaves out the atomic instructions by which the
        // guest and QEMU's own threads order their use of a virtio queue.
        let room = if accelerator == Accelerator::Tcg { size.cpus.max(2) } else { size.cpus };
        command.set("-smp", format!("{},maxcpus={room}", size.cpus));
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
    pub fn boot(&mut self, boot_files: BootFiles, accelerator: Accelerator) {
        let arguments = format!("console={} {KERNEL_ARGUMENTS} -- serial", Board::of_guests().uart);
        self.boot_with(boot_files, accelerator, &arguments);
    }

    pub fn boot_with(&mut self, boot_files: BootFiles, accelerator: Accelerator, arguments: &str) {
        let kernel = self.path_of(boot_files.kernel.file);
        let initramfs = self.path_of(boot_files.initramfs.file);
        self.set("-kernel", kernel);
        self.set("-initrd", initramfs);
        self.set("-append", format!("{} {arguments}", board::kernel_tuning(accelerator)));
    }

    pub fn anonymous_memory(&mut self, size: Size) {
        self.set("-object", format!("memory-backend-ram,id=ram,size={}M", size.memory_mib));
    }

    /// Backs the guest's RAM with `file`. The guest's writes reach the file only if `shared` is
    /// set.
    pub fn file_memory(&mut self, size: Size, file: File, shared: bool) {
        let (path, share) = (self.path_of(file), if shared { "on" } else { "off" });
        let size = size.memory_mib;
        self.set(
            "-object",
            format!("memory-backend-file,id=ram,size={size}M,mem-path={path},share={share}"),
        );
    }

    /// Adds a disk. The last of its `upper` layers, if it has any, is writable.
    pub fn disk(
        &mut self,
        name: &str,
        file: Option<File>,
        writable: bool,
        upper: Vec<(u32, File)>,
    ) {
        let source = match file {
            Some(file) => format!("file,filename={},locking=off", self.path_of(file)),
            // The null device sits behind a raw node, so that a spare's slot can get a file later.
            None => format!("raw,file.driver=null-co,file.size={SLOT_BYTES},file.read-zeroes=on"),
        };
        let access = |writable| if writable { "discard=unmap" } else { "read-only=on" };
        self.set("-blockdev", format!("{source},node-name={name},{}", access(writable)));
        let (mut top, count) = (name.to_owned(), upper.len());
        for (index, (number, file)) in upper.into_iter().enumerate() {
            let (below, path) =
                (std::mem::replace(&mut top, layer_node(number)), self.path_of(file));
            let file = format!("file.driver=file,file.filename={path},file.locking=off");
            let access = access(index + 1 == count);
            self.set("-blockdev", format!("qcow2,{file},node-name={top},backing={below},{access}"));
        }
        self.device("virtio-blk", &format!("drive={top},serial={name},num-queues=1"));
    }

    /// Adds a network card on `fd`, which the process must already inherit. Each option in
    /// `options` begins with a comma.
    pub fn nic(&mut self, fd: RawFd, options: &str) {
        self.set("-netdev", format!("socket,id=link,fd={fd}"));
        self.device("virtio-net", &format!("netdev=link,guest_announce=off{options}"));
    }

    /// Adds the device on which the guest reports its free pages, which QEMU then discards.
    pub fn balloon(&mut self) {
        self.0.spawner = &discard::SPAWNER;
        self.device("virtio-balloon", "free-page-reporting=on");
    }

    /// Adds the serial ports. `sockets` is in the order of `SERIAL_PORTS`.
    pub fn serial_ports(&mut self, sockets: [OwnedFd; 2]) {
        self.device("virtio-serial", "max_ports=3");
        for (name, socket) in SERIAL_PORTS.into_iter().zip(sockets) {
            self.socket(name, socket);
            self.set("-device", format!("virtserialport,chardev={name},name={name}"));
        }
    }

    pub fn monitor(&mut self, socket: OwnedFd) {
        self.socket("monitor", socket);
        self.set("-qmp", "chardev:monitor");
    }

    pub fn device(&mut self, kind: &str, options: &str) {
        // By default a PCI device has a boot ROM and the legacy virtio interface, so turn both off.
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
