//! Collects the exit status of every child: commands, and the orphans that PID 1 inherits.
//!
//! Spawning and reaping both happen on the async runtime's only thread. So a child is never reaped
//! before it is registered, or while the standard library is waiting for a child that failed to
//! start.

use std::collections::HashMap;
use std::io;
use std::process::Command;
use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions, wait, waitid};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::lock;

#[derive(Clone, Default)]
pub struct Reaper(Arc<Mutex<HashMap<Pid, oneshot::Sender<i32>>>>);

pub struct Child {
    pub pid: Pid,
    /// The exit code, or 128 plus the signal's number, as a shell reports it.
    pub exit: oneshot::Receiver<i32>,
}

/// Whether the agent is the only process. Every other process descends from PID 1, so it is enough
/// to check that the agent has no child.
pub fn is_only_process() -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    matches!(waitid(WaitId::All, options), Err(Errno::CHILD))
}

impl Reaper {
    pub fn start() -> io::Result<Self> {
        let mut exits = signal(SignalKind::child())?;
        let reaper = Self::default();
        let waiting = reaper.0.clone();
        tokio::spawn(async move {
            while exits.recv().await.is_some() {
                while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                    let code = status.terminating_signal().map(|signal| 128 + signal);
                    if let Some(waiter) = lock(&waiting).remove(&pid) {
                        let _ = waiter.send(code.or(status.exit_status()).unwrap_or(255));
                    }
                }
            }
        });
        Ok(reaper)
    }

    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        Ok(self.register(Pid::from_child(&command.spawn()?)))
    }

    /// Registers a new child. Call this before the next `await`, or the child's exit may be missed.
    pub fn register(&self, pid: Pid) -> Child {
        let (sender, exit) = oneshot::channel();
        lock(&self.0).insert(pid, sender);
        Child { pid, exit }
    }
}
