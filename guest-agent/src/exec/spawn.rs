//! Starts a command's first process.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use dynocap_guest_protocol::ExecStart;
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::ExecContext;
use super::process_tree::ProcessTree;
use super::program::Program;
use super::reaper::Child;
use super::vfork::vfork;
use crate::audit::Observer;
use crate::error::describe;
use crate::user::User;

/// Why a command did not start, with the exit code and message that a shell would give.
pub struct SpawnError {
    pub code: i32,
    pub message: String,
}

#[allow(unsafe_code)]
pub fn spawn(
    context: &ExecContext<'_>,
    start: &ExecStart,
    user: &User,
    process_tree: &ProcessTree,
    stdio: [OwnedFd; 3],
) -> Result<Child, SpawnError> {
    let name = OsStr::from_bytes(start.argv.first().map_or(&[], |name| name)).display();
    let cannot_run = |error: io::Error| match error.raw_os_error() {
        Some(libc::ENOENT) => {
            SpawnError { code: 127, message: format!("{name}: command not found") }
        }
        _ => SpawnError { code: 126, message: format!("{name}: {}", describe(&error)) },
    };
    let cwd = Path::new("/").join(OsStr::from_bytes(&start.cwd));
    let cannot_enter = |error: io::Error| SpawnError {
        code: 126,
        message: format!("cannot enter {}: {}", cwd.display(), describe(&error)),
    };
    let directory = CString::new(cwd.as_os_str().as_bytes()).map_err(|e| cannot_enter(e.into()))?;
    let env = [&user.env[..], &start.env].concat();
    let mut program = Program::new(&start.argv, &env).map_err(cannot_run)?;
    let observer = start.audit.then(|| observe(context, start)).transpose().map_err(cannot_run)?;

    let mut directory_failed = false;
    let mut exec_program = || {
        if let Err(error) = set_up(context, start, user, process_tree, observer.as_ref(), &stdio) {
            return error;
        }
        if let Err(error) = rustix::process::chdir(directory.as_c_str()) {
            directory_failed = true;
            return error.into();
        }
        program.run()
    };
    // SAFETY: the closure makes only system calls.
    match unsafe { vfork(&mut exec_program) } {
        Ok(pid) => Ok(context.commands.reaper.register(pid)),
        Err(error) if directory_failed => Err(cannot_enter(error)),
        Err(error) => Err(cannot_run(error)),
    }
}

fn observe(context: &ExecContext<'_>, start: &ExecStart) -> io::Result<Observer> {
    let audit = context.audit.ok_or_else(|| io::Error::other("the audit has not begun"))?;
    Observer::start(audit.clone(), start.id as u32)
}

/// Sets up the child between `vfork` and `execve`, so it may make only system calls.
#[allow(unsafe_code)]
fn set_up(
    context: &ExecContext<'_>,
    start: &ExecStart,
    user: &User,
    process_tree: &ProcessTree,
    observer: Option<&Observer>,
    [stdin, stdout, stderr]: &[OwnedFd; 3],
) -> io::Result<()> {
    dup2_stdin(stdin)?;
    dup2_stdout(stdout)?;
    dup2_stderr(stderr)?;
    // SAFETY: this call installs no handler. It undoes Rust's ignoring of SIGPIPE, which the
    // program would otherwise inherit.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    process_tree.join()?;
    rustix::process::setsid()?;
    if start.terminal.is_some() {
        rustix::process::ioctl_tiocsctty(stdin)?;
    }
    if start.reveal_layers
        && let Some(layers) = context.layers.get()
    {
        // SAFETY: a new mount namespace invalidates none of the child's descriptors.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
        for (source, target) in &layers.hidden {
            rustix::mount::mount_bind(source.as_c_str(), target.as_c_str())?;
        }
    }
    observer.map_or(Ok(()), Observer::attach)?;
    context.users.switch_process(user)
}
