//! The work disk, and finding a VM's disks by name.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use rustix::fs::{FallocateFlags, fallocate, fstatvfs, syncfs};
use rustix::mount::MountFlags;

use crate::error::Doing;
use crate::{Isolation, root};

/// Mounting an overlay needs blocks and inodes. These files hold some back for the next start, in
/// case commands fill the disk.
const BALLAST: &str = "work/ballast";
const BALLAST_FILES: u32 = 16;
const BALLAST_FILE_BYTES: u64 = 256 << 10;

/// With less room than this, writes are already failing.
const NEARLY_FULL_BYTES: u64 = 1 << 20;

const FIFREEZE: u32 = 0xc004_5877;
const FITHAW: u32 = 0xc004_5878;

/// The device whose virtio serial number is `name`. Its place differs between buses.
pub fn find(name: &str) -> io::Result<&'static Path> {
    static DISKS: OnceLock<Vec<(String, PathBuf)>> = OnceLock::new();
    let disks = DISKS.get_or_init(|| {
        let entries = fs::read_dir("/sys/block").into_iter().flatten().flatten();
        entries
            .filter_map(|entry| {
                let serial = fs::read_to_string(entry.path().join("serial")).ok()?;
                Some((serial.trim().to_owned(), Path::new("/dev").join(entry.file_name())))
            })
            .collect()
    });
    let disk = disks.iter().find(|(serial, _)| serial == name);
    disk.map(|(_, path)| path.as_path())
        .ok_or_else(|| io::Error::other(format!("the machine has no disk named {name}")))
}

/// The runtime's `mke2fs`, set to make a journalled file system while writing as little as it can.
pub fn format_command() -> io::Result<Command> {
    root::mount_layer_disk("runtime")?;
    root::share_kernel_mounts("runtime", Isolation::Vm)?;
    let mut command = Command::new("mke2fs");
    command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    command.args(["-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-i", "8192", "-m", "0"]);
    command.args(["-O", "has_journal,extent,flex_bg,sparse_super2,uninit_bg,^resize_inode"]);
    // The disk is new, so all that is not written reads as zeroes.
    command.args(["-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0"]);
    command.arg(find("work")?);
    #[allow(unsafe_code)]
    // SAFETY: the closure makes only system calls.
    unsafe {
        command.pre_exec(|| {
            rustix::process::chroot(c"runtime")?;
            Ok(rustix::process::chdir(c"/")?)
        });
    }
    Ok(command)
}

/// Where all of the sandbox's writes go: ext4 in a VM, else a directory of the host.
pub struct WorkDisk {
    directory: File,
    isolation: Isolation,
}

impl WorkDisk {
    pub fn mount(isolation: Isolation) -> io::Result<Self> {
        if isolation == Isolation::Vm {
            let options = "noinit_itable,no_prefetch_block_bitmaps,errors=remount-ro";
            root::mount(find("work")?, "ext4", "work", MountFlags::NOATIME, options)?;
        }
        let disk = Self { directory: File::open("work")?, isolation };
        if disk.is_full() && fs::remove_dir_all(BALLAST).is_ok() {
            disk.sync()?;
        }
        Ok(disk)
    }

    /// Takes as much ballast as there is room for.
    pub fn take_ballast(&self) {
        if self.isolation == Isolation::Vm && fs::create_dir(BALLAST).is_ok() {
            for index in 0..BALLAST_FILES {
                if let Ok(file) = File::create(format!("{BALLAST}/{index}")) {
                    let _ = fallocate(file, FallocateFlags::empty(), 0, BALLAST_FILE_BYTES);
                }
            }
        }
    }

    /// Puts all writes where they outlive the machine. The host's own files need nothing for that.
    pub fn sync(&self) -> io::Result<()> {
        match self.isolation {
            Isolation::Vm => syncfs(&self.directory).doing("sync the work disk"),
            Isolation::Namespace => Ok(()),
        }
    }

    pub fn is_full(&self) -> bool {
        fstatvfs(&self.directory).is_ok_and(|room| {
            // Some file systems count no inodes at all.
            let no_inodes = room.f_files > 0 && room.f_favail < 8;
            no_inodes || room.f_bavail.saturating_mul(room.f_frsize) < NEARLY_FULL_BYTES
        })
    }

    /// Runs `during` while nothing can write to the disk.
    pub fn hold_still(&self, during: impl FnOnce()) -> io::Result<()> {
        match self.isolation {
            Isolation::Vm => {
                self.control(FIFREEZE).doing("freeze the work disk")?;
                during();
                self.control(FITHAW).doing("thaw the work disk")
            }
            Isolation::Namespace => crate::exec::while_all_stopped(during),
        }
    }

    #[allow(unsafe_code)]
    fn control(&self, request: u32) -> io::Result<()> {
        // SAFETY: freezing and thawing ignore their argument.
        match unsafe { libc::ioctl(self.directory.as_raw_fd(), request as _, 0) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
