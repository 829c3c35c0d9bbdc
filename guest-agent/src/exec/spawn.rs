//! Starts a command's first process.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use dynocap_proto::guest::ExecStart;
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::family::Family;
use super::reaper::Child;
use crate::error::describe;
use crate::service::Sandbox;

/// Why a command did not start, in the terms of a shell.
pub struct Refusal {
    pub code: i32,
    pub message: String,
}

#[allow(unsafe_code)]
pub fn spawn(
    sandbox: &Arc<Sandbox>,
    start: &ExecStart,
    family: &Arc<Family>,
    [stdin, stdout, stderr]: [OwnedFd; 3],
) -> Result<Child, Refusal> {
    let mut argv = start.argv.iter().map(|argument| OsStr::from_bytes(argument));
    let program = argv.next().unwrap_or_default();
    let mut command = Command::new(program);
    command.args(argv).env_clear().stdin(stdin).stdout(stdout).stderr(stderr);
    for entry in &start.env {
        if let Some(split) = entry.iter().position(|&byte| byte == b'=') {
            command.env(OsStr::from_bytes(&entry[..split]), OsStr::from_bytes(&entry[split + 1..]));
        }
    }

    let cwd = Path::new("/").join(OsStr::from_bytes(&start.cwd));
    let cannot_enter = |error: io::Error| Refusal {
        code: 126,
        message: format!("cannot enter {}: {}", cwd.display(), describe(&error)),
    };
    let directory = CString::new(cwd.as_os_str().as_bytes()).map_err(|e| cannot_enter(e.into()))?;
    let (own, family) = (sandbox.clone(), family.clone());
    let (root, terminal, reveal) = (start.root, start.terminal.is_some(), start.reveal_layers);
    let enter = move || {
        family.join()?;
        rustix::process::setsid()?;
        if terminal {
            rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        if reveal && let Some(layers) = own.layers.get() {
            // SAFETY: a mount namespace of its own invalidates none of the child's descriptors.
            unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
            for (source, target) in &layers.hidden {
                rustix::mount::mount_bind(source.as_c_str(), target.as_c_str())?;
            }
        }
        own.users.switch_process(root)?;
        // The child can report one number only, so the directory's errors get a range of their own.
        rustix::process::chdir(directory.as_c_str())
            .map_err(|error| io::Error::from_raw_os_error(DIRECTORY_ERRORS + error.raw_os_error()))
    };
    // SAFETY: the closure makes only system calls. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(enter) };

    sandbox.commands.reaper.spawn(&mut command).map_err(|error| match error.raw_os_error() {
        Some(code) if code > DIRECTORY_ERRORS => {
            cannot_enter(io::Error::from_raw_os_error(code - DIRECTORY_ERRORS))
        }
        Some(libc::ENOENT) => {
            Refusal { code: 127, message: format!("{}: command not found", program.display()) }
        }
        _ => Refusal { code: 126, message: format!("{}: {}", program.display(), describe(&error)) },
    })
}

const DIRECTORY_ERRORS: i32 = 1 << 16;
