//! Starts a command's first process.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use dynocap_proto::guest::ExecStart;
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::family::Family;
use super::program::Program;
use super::reaper::Child;
use super::vfork::vfork;
use crate::error::describe;
use crate::service::Sandbox;

/// Why a command did not start, in the terms of a shell.
pub struct Refusal {
    pub code: i32,
    pub message: String,
}

#[allow(unsafe_code)]
pub fn spawn(
    sandbox: &Sandbox,
    start: &ExecStart,
    family: &Family,
    stdio: [OwnedFd; 3],
) -> Result<Child, Refusal> {
    let name = OsStr::from_bytes(start.argv.first().map_or(&[], |name| name)).display();
    let cannot_run = |error: io::Error| match error.raw_os_error() {
        Some(libc::ENOENT) => Refusal { code: 127, message: format!("{name}: command not found") },
        _ => Refusal { code: 126, message: format!("{name}: {}", describe(&error)) },
    };
    let cwd = Path::new("/").join(OsStr::from_bytes(&start.cwd));
    let cannot_enter = |error: io::Error| Refusal {
        code: 126,
        message: format!("cannot enter {}: {}", cwd.display(), describe(&error)),
    };
    let directory = CString::new(cwd.as_os_str().as_bytes()).map_err(|e| cannot_enter(e.into()))?;
    let mut program = Program::new(&start.argv, &start.env).map_err(cannot_run)?;

    let mut directory_failed = false;
    let mut become_program = || {
        if let Err(error) = set_up(sandbox, start, family, &stdio) {
            return error;
        }
        if let Err(error) = rustix::process::chdir(directory.as_c_str()) {
            directory_failed = true;
            return error.into();
        }
        program.run()
    };
    // SAFETY: the closure makes only system calls.
    match unsafe { vfork(&mut become_program) } {
        Ok(pid) => Ok(sandbox.commands.reaper.adopt(pid)),
        Err(error) if directory_failed => Err(cannot_enter(error)),
        Err(error) => Err(cannot_run(error)),
    }
}

/// For the child: makes only system calls.
#[allow(unsafe_code)]
fn set_up(
    sandbox: &Sandbox,
    start: &ExecStart,
    family: &Family,
    [stdin, stdout, stderr]: &[OwnedFd; 3],
) -> io::Result<()> {
    dup2_stdin(stdin)?;
    dup2_stdout(stdout)?;
    dup2_stderr(stderr)?;
    // SAFETY: this installs no handler. Rust ignores the signal, which a program would inherit.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    family.join()?;
    rustix::process::setsid()?;
    if start.terminal.is_some() {
        rustix::process::ioctl_tiocsctty(stdin)?;
    }
    if start.reveal_layers
        && let Some(layers) = sandbox.layers.get()
    {
        // SAFETY: a mount namespace of its own invalidates none of the child's descriptors.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
        for (source, target) in &layers.hidden {
            rustix::mount::mount_bind(source.as_c_str(), target.as_c_str())?;
        }
    }
    sandbox.users.switch_process(start.root)
}
