//! The work disk, and finding a VM's disks by name.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs, syncfs};
use rustix::mount::MountFlags;

use crate::error::ErrorContext;
use crate::isolation::Isolation;
use crate::mount::{bind_kernel_mounts, mount};

/// Mounting an overlay needs free blocks and inodes. The files in this directory reserve some, so
/// that the sandbox can start again after commands have filled the disk.
const RESERVE_DIRECTORY: &str = "work/ballast";
const RESERVE_FILES: u32 = 16;
const RESERVE_FILE_BYTES: u64 = 256 << 10;

/// The disk counts as full with less free space than this, because writes already fail then.
const NEARLY_FULL_BYTES: u64 = 1 << 20;

const FIFREEZE: u32 = 0xc004_5877;
const FITHAW: u32 = 0xc004_5878;

/// Finds the block device whose virtio serial number is `name`. Device paths differ between buses,
/// so they cannot be fixed in advance.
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

/// Mounts the read-only disk `name` on the directory of the same name in the staging directory.
pub fn mount_layer_disk(name: &str) -> io::Result<()> {
    mount(find(name)?, "erofs", name, MountFlags::RDONLY, "")
}

/// Builds the command that formats the work disk with the runtime's `mke2fs`. The options make a
/// journalled file system with as few writes as possible.
pub fn format_command() -> io::Result<Command> {
    mount_layer_disk("runtime")?;
    bind_kernel_mounts("runtime", Isolation::Vm)?;
    let mut command = Command::new("mke2fs");
    command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    command.args(["-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-i", "8192", "-m", "0"]);
    command.args(["-O", "has_journal,extent,flex_bg,sparse_super2,uninit_bg,^resize_inode"]);
    // The disk is new and reads as zeroes, so `mke2fs` need not zero anything.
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

/// The storage for all of the sandbox's writes: an ext4 disk in a VM, or a directory of the host in
/// a `namespace` sandbox.
pub struct WorkDisk {
    directory: File,
    isolation: Isolation,
}

impl WorkDisk {
    /// Opens the work disk. If the disk is full, frees the reserved space.
    pub fn mount(isolation: Isolation) -> io::Result<Self> {
        if isolation == Isolation::Vm {
            let options = "noinit_itable,no_prefetch_block_bitmaps,errors=remount-ro";
            mount(find("work")?, "ext4", "work", MountFlags::NOATIME, options)?;
        }
        let disk = Self { directory: File::open("work")?, isolation };
        if disk.is_full() && fs::remove_dir_all(RESERVE_DIRECTORY).is_ok() {
            disk.sync()?;
        }
        Ok(disk)
    }

    /// Creates the files that reserve space for the next start, as far as the disk has room.
    pub fn reserve_space(&self) {
        if self.isolation == Isolation::Vm && fs::create_dir(RESERVE_DIRECTORY).is_ok() {
            for index in 0..RESERVE_FILES {
                if let Ok(file) = File::create(format!("{RESERVE_DIRECTORY}/{index}")) {
                    let _ = fallocate(file, FallocateFlags::empty(), 0, RESERVE_FILE_BYTES);
                }
            }
        }
    }

    /// Flushes all writes, so that they survive the end of the machine. A `namespace` sandbox
    /// writes straight to the host's files and needs no flush.
    pub fn sync(&self) -> io::Result<()> {
        match self.isolation {
            Isolation::Vm => syncfs(&self.directory).context("sync the work disk"),
            Isolation::Namespace => Ok(()),
        }
    }

    /// Runs `sync` on a blocking thread, so that the agent goes on answering other calls.
    pub async fn sync_async(self: &Arc<Self>) -> io::Result<()> {
        let disk = self.clone();
        tokio::task::spawn_blocking(move || disk.sync()).await?
    }

    pub fn is_full(&self) -> bool {
        fstatvfs(&self.directory).is_ok_and(|usage| {
            // A file system that does not count inodes reports a total of zero.
            let no_inodes = usage.f_files > 0 && usage.f_favail < 8;
            no_inodes || usage.f_bavail.saturating_mul(usage.f_frsize) < NEARLY_FULL_BYTES
        })
    }

    /// Runs `during` while nothing can write to the disk.
    pub fn while_frozen(&self, during: impl FnOnce()) -> io::Result<()> {
        match self.isolation {
            Isolation::Vm => {
                self.ioctl(FIFREEZE).context("freeze the work disk")?;
                during();
                self.ioctl(FITHAW).context("thaw the work disk")
            }
            Isolation::Namespace => crate::processes::while_all_stopped(during),
        }
    }

    #[allow(unsafe_code)]
    fn ioctl(&self, request: u32) -> io::Result<()> {
        // SAFETY: freezing and thawing ignore their argument.
        match unsafe { libc::ioctl(self.directory.as_raw_fd(), request as _, 0) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
