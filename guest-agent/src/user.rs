//! Acting as the sandbox's user, or as its root.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;

use rustix::fs::{Gid, Uid};
use rustix::process::{DumpableBehavior, Pid, Signal, kill_process, set_dumpable_behavior};
use rustix::thread::{self, CapabilitySet, CapabilitySets, LinkNameSpaceType};

use crate::Isolation;
use crate::error::Doing;

/// The unprivileged user's id, and its group's.
pub const ID: u32 = 1000;

pub enum Users {
    Real,
    /// There is only one id. Two user namespaces show it as the user's and as root's, and neither
    /// has any power over the agent or its mounts.
    Mapped {
        user: File,
        root: File,
    },
}

impl Users {
    pub fn new(isolation: Isolation) -> io::Result<Self> {
        let mapped = |id| namespace_showing(id).doing("create a nested user namespace");
        let users = match isolation {
            Isolation::Vm => Self::Real,
            Isolation::Namespace => Self::Mapped { user: mapped(ID)?, root: mapped(0)? },
        };
        // A new process has the user's rights and the agent's memory until it runs its program.
        // This keeps other commands from tracing it then.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        Ok(users)
    }

    /// For a new process: makes only system calls.
    pub fn switch_process(&self, as_root: bool) -> io::Result<()> {
        match self {
            Self::Real if as_root => Ok(()),
            Self::Real => self.switch_thread(),
            Self::Mapped { user, root } => {
                let namespace = if as_root { root } else { user }.as_fd();
                Ok(thread::move_into_link_name_space(namespace, Some(LinkNameSpaceType::User))?)
            }
        }
    }

    /// Leaves the calling thread with the user's rights, for good.
    pub fn switch_thread(&self) -> io::Result<()> {
        match self {
            Self::Real => {
                let (uid, gid) = (Uid::from_raw(ID), Gid::from_raw(ID));
                thread::set_thread_groups(&[gid])?;
                thread::set_thread_res_gid(gid, gid, gid)?;
                thread::set_thread_res_uid(uid, uid, uid)?;
            }
            Self::Mapped { .. } => {
                let none = CapabilitySet::empty();
                let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
                thread::set_capabilities(None, sets)?;
            }
        }
        Ok(())
    }

    /// Gives the user a pipe or terminal, so that a command can open it again as `/dev/stdout`.
    pub fn hand_over(&self, fd: impl AsFd) -> io::Result<()> {
        match self {
            Self::Real => std::os::unix::fs::fchown(fd, Some(ID), None),
            Self::Mapped { .. } => Ok(()),
        }
    }
}

/// A new user namespace in which the agent's id appears as `id`.
#[allow(unsafe_code)]
fn namespace_showing(id: u32) -> io::Result<File> {
    let flags = libc::c_long::from(libc::CLONE_NEWUSER | libc::SIGCHLD);
    // SAFETY: without a stack this is a fork, and the child only waits to be killed.
    let pid = unsafe {
        let pid = libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize);
        if pid == 0 {
            loop {
                libc::pause();
            }
        }
        pid
    };
    let child = Pid::from_raw(pid.max(0) as i32).ok_or_else(io::Error::last_os_error)?;
    let namespace = ["uid_map", "gid_map"]
        .iter()
        .try_for_each(|map| fs::write(format!("/proc/{pid}/{map}"), format!("{id} 0 1")))
        .and_then(|()| File::open(format!("/proc/{pid}/ns/user")));
    kill_process(child, Signal::KILL)?;
    namespace
}
