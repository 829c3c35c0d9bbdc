//! Collects every child's exit: the commands', and those of the orphans that PID 1 inherits.
//!
//! Spawning and reaping happen on the runtime's one thread, so no child is reaped before it is
//! known, nor while the standard library waits for one that failed to start.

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
    /// The status as a shell reports it.
    pub exit: oneshot::Receiver<i32>,
}

/// Whether no other process is left. Each descends from PID 1, so then it has no child.
pub fn is_alone() -> bool {
    let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    matches!(waitid(WaitId::All, look), Err(Errno::CHILD))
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
        Ok(self.adopt(Pid::from_child(&command.spawn()?)))
    }

    /// Call it before the next `await`.
    pub fn adopt(&self, pid: Pid) -> Child {
        let (sender, exit) = oneshot::channel();
        lock(&self.0).insert(pid, sender);
        Child { pid, exit }
    }
}
