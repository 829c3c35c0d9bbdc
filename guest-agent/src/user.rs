//! Switches processes and threads to the sandbox's unprivileged user or to its root user.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;

use rustix::fs::{Gid, Uid};
use rustix::process::{DumpableBehavior, Pid, Signal, kill_process, set_dumpable_behavior};
use rustix::thread::{self, CapabilitySet, CapabilitySets, LinkNameSpaceType};

use crate::error::ErrorContext;
use crate::isolation::Isolation;

/// The user id and group id of the unprivileged user.
pub const ID: u32 = 1000;

pub enum Users {
    /// A VM has real, separate user ids.
    Real,
    /// A `namespace` sandbox has only one user id. One nested user namespace maps that id to the
    /// user, and another maps it to root. Neither namespace has any privilege over the agent or the
    /// agent's mounts.
    Mapped { user: File, root: File },
}

impl Users {
    pub fn new(isolation: Isolation) -> io::Result<Self> {
        let mapped = |id| create_user_namespace(id).context("create a nested user namespace");
        let users = match isolation {
            Isolation::Vm => Self::Real,
            Isolation::Namespace => Self::Mapped { user: mapped(ID)?, root: mapped(0)? },
        };
        // Until `execve`, a new process has the user's rights but shares the agent's memory. Being
        // non-dumpable keeps other commands from tracing the process during that time.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        Ok(users)
    }

    /// Switches a new process to the user or to root. Makes only system calls, so it is safe after
    /// `vfork`.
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

    /// Permanently reduces the calling thread to the user's rights.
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

    /// Makes the user the owner of a pipe or terminal, so that a command can reopen `/dev/stdout`.
    pub fn chown_to_user(&self, fd: impl AsFd) -> io::Result<()> {
        match self {
            Self::Real => std::os::unix::fs::fchown(fd, Some(ID), None),
            Self::Mapped { .. } => Ok(()),
        }
    }
}

/// Creates a user namespace in which the agent's id appears as `id`.
#[allow(unsafe_code)]
fn create_user_namespace(id: u32) -> io::Result<File> {
    let flags = libc::c_long::from(libc::CLONE_NEWUSER | libc::SIGCHLD);
    // SAFETY: `clone` without a new stack acts as `fork`, and the child only waits to be killed.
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
