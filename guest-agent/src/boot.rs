//! What the agent does before it can answer.
//!
//! It ends up in the stage: a directory that holds the mounts from which the sandbox's root is
//! built. That stays the agent's working directory after it has switched to the new root, so
//! relative paths name the stage, which commands cannot reach, and absolute ones the sandbox.

use std::fs::{self, File, Permissions};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use rustix::mount::MountFlags;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{PidfdFlags, Resource, Rlimit, getpid, getrlimit, pidfd_open, setrlimit};

use crate::error::Doing;
use crate::network;
use crate::root::mount;

const STAGE: &str = "/stage";
const OPEN_FILES: u64 = 65536;

pub fn in_vm() -> io::Result<()> {
    let plain = MountFlags::NOSUID | MountFlags::NOEXEC;
    mount("devtmpfs", "devtmpfs", "/dev", MountFlags::NOSUID, "")?;
    mount("proc", "proc", "/proc", plain, "")?;
    mount("sysfs", "sysfs", "/sys", plain, "")?;
    mount("devpts", "devpts", "/dev/pts", plain, "gid=5,mode=620,ptmxmode=666")?;
    // Without `favordynmods`, every move into a cgroup waits for an RCU grace period.
    mount("cgroup2", "cgroup2", "/sys/fs/cgroup", plain, "favordynmods")?;
    for (name, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{target}"), format!("/dev/{name}"))?;
    }
    load_modules()?;
    setrlimit(Resource::Nofile, Rlimit { current: Some(OPEN_FILES), maximum: Some(1 << 20) })?;
    enter_stage()
}

/// Also sends the daemon, over the socket that is stdout, a descriptor of this process and that of
/// the tap device, if the sandbox was given the means to make one.
#[allow(unsafe_code)]
pub fn in_namespace() -> io::Result<()> {
    // The locks that were inherited stay held, but must not reach commands.
    for entry in fs::read_dir("/proc/self/fd")? {
        if let Some(fd @ 3..) = entry?.file_name().to_str().and_then(|name| name.parse().ok()) {
            // SAFETY: setting a descriptor's flag touches no memory.
            unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = Some(maximum.unwrap_or(OPEN_FILES).min(OPEN_FILES));
    setrlimit(Resource::Nofile, Rlimit { current, maximum })?;
    enter_stage()?;

    let mut descriptors = vec![pidfd_open(getpid(), PidfdFlags::empty())?];
    if Path::new("tun").exists() {
        descriptors.push(network::create_tap("tun").doing("create the network interface")?);
    }
    let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(io::stdout(), &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}

pub fn enter_stage() -> io::Result<()> {
    rustix::process::umask(0o022.into());
    fs::create_dir_all(STAGE)?;
    // Only a capability opens it, so a copy made with the user's rights cannot be led here.
    fs::set_permissions(STAGE, Permissions::from_mode(0o000))?;
    std::env::set_current_dir(STAGE)
}

/// Loads the initramfs's modules, whose names sort in load order.
fn load_modules() -> io::Result<()> {
    let mut modules: Vec<_> =
        fs::read_dir("/modules")?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    modules.sort();
    for path in modules {
        // One for hardware that this machine lacks may refuse. One that is needed is missed later.
        if let Err(error) = rustix::system::finit_module(File::open(&path)?, c"", 0) {
            eprintln!("agent: cannot load {}: {error}", path.display());
        }
        fs::remove_file(path)?;
    }
    Ok(())
}
