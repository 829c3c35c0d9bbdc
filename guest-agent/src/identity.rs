//! Sets what differs between machines restored from one template: entropy, time and files.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use dynocap_guest_protocol::File;
use rustix::time::{ClockId, Timespec, clock_settime};

use crate::error::ErrorContext;

const RNDADDTOENTCNT: u32 = 0x4004_5201;
const RNDRESEEDCRNG: u32 = 0x5207;

/// Adds `entropy` to the kernel's pool and reseeds at once, instead of at the next periodic reseed.
#[allow(unsafe_code)]
pub fn reseed(entropy: &[u8]) -> io::Result<()> {
    let mut random = fs::File::options().write(true).open("/dev/urandom")?;
    random.write_all(entropy)?;
    let bits: libc::c_int = entropy.len().min(32) as libc::c_int * 8;
    // SAFETY: the first request reads one int, and the second takes no argument.
    let failed = unsafe {
        libc::ioctl(random.as_raw_fd(), RNDADDTOENTCNT as _, &bits) != 0
            || libc::ioctl(random.as_raw_fd(), RNDRESEEDCRNG as _, 0) != 0
    };
    if failed { Err(io::Error::last_os_error()).context("reseed the kernel") } else { Ok(()) }
}

pub fn set_clock(unix_nanos: i64) -> io::Result<()> {
    const SECOND: i64 = 1_000_000_000;
    let time = Timespec { tv_sec: unix_nanos / SECOND, tv_nsec: unix_nanos % SECOND };
    clock_settime(ClockId::Realtime, time).context("set the clock")
}

/// Writes a file as root, replacing whatever is at its path.
pub fn write_file(file: &File) -> io::Result<()> {
    let path = Path::new("/").join(OsStr::from_bytes(&file.path));
    let write = || {
        if let Ok(old) = path.symlink_metadata() {
            // Keep a file that is already correct, so that this step also works on a full disk.
            if old.is_file() && old.mode() & 0o7777 == file.mode && fs::read(&path)? == file.content
            {
                return Ok(());
            }
            if old.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) }?;
        }
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut new = fs::File::create_new(&path)?;
        new.write_all(&file.content)?;
        new.set_permissions(Permissions::from_mode(file.mode))
    };
    write().context(format_args!("write {}", path.display()))
}
