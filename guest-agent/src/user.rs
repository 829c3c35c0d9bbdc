//! Switches processes and threads to one of the sandbox's users.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;

use bytes::Bytes;
use rustix::process::{DumpableBehavior, Pid, Signal, kill_process, set_dumpable_behavior};
use rustix::thread::{self, CapabilitySet, CapabilitySets, LinkNameSpaceType};

use crate::account::{Account, Ids};
use crate::error::{ErrorContext, UserUnavailable};
use crate::isolation::Isolation;

/// The user id and group id of the unprivileged user.
pub const ID: u32 = 1000;

/// Who runs a command or copies files.
pub struct User {
    ids: Ids,
    /// The variables of an account that was looked up. The daemon has those of the other two users.
    pub env: Vec<Bytes>,
}

impl User {
    pub fn unprivileged() -> Self {
        Self { ids: Ids::of(ID), env: Vec::new() }
    }
}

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

    /// Finds the user that a request names, as `USER` or `USER:GROUP`.
    pub fn find(&self, name: &str) -> io::Result<User> {
        let account = match name.split_once(':') {
            _ if name.is_empty() => return Ok(User::unprivileged()),
            _ if name == "root" => return Ok(User { ids: Ids::of(0), env: Vec::new() }),
            Some((user, group)) => Account::find(user, Some(group)),
            None => Account::find(name, None),
        };
        let is_mapped = account.as_ref().is_ok_and(|it| matches!(it.ids.uid.as_raw(), 0 | ID));
        if matches!(self, Self::Mapped { .. }) && !is_mapped {
            return Err(io::Error::other(UserUnavailable(format!(
                "a `namespace` sandbox has only the ids 0 and {ID}, and cannot act as {name}"
            ))));
        }
        let account = account.map_err(io::Error::other)?;
        let env = account.variables().map(|(key, value)| format!("{key}={value}").into());
        Ok(User { env: env.into(), ids: account.ids })
    }

    /// Switches a new process to `to`. Makes only system calls, so it is safe after `vfork`.
    pub fn switch_process(&self, to: &User) -> io::Result<()> {
        match self {
            Self::Real => self.switch_thread(to),
            Self::Mapped { user, root } => {
                let namespace = if to.ids.uid.is_root() { root } else { user }.as_fd();
                Ok(thread::move_into_link_name_space(namespace, Some(LinkNameSpaceType::User))?)
            }
        }
    }

    /// Permanently reduces the calling thread to the rights of `to`. In a `namespace` sandbox, root
    /// gets only the rights of the files' owner, because more would open the staging directory.
    pub fn switch_thread(&self, to: &User) -> io::Result<()> {
        match self {
            Self::Real => to.ids.assume()?,
            Self::Mapped { .. } => {
                let none = CapabilitySet::empty();
                let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
                thread::set_capabilities(None, sets)?;
            }
        }
        Ok(())
    }

    /// Makes `user` the owner of a pipe or terminal, so that a command can reopen `/dev/stdout`.
    pub fn chown(&self, fd: impl AsFd, user: &User) -> io::Result<()> {
        match self {
            Self::Real => std::os::unix::fs::fchown(fd, Some(user.ids.uid.as_raw()), None),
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
