//! The commands that are running in one sandbox.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::sync::watch;

type CommandTable = watch::Sender<BTreeMap<u32, Arc<CommandState>>>;

pub struct Commands {
    next_index: AtomicU32,
    running: CommandTable,
}

/// Why the daemon ends a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Termination {
    /// The command is killed, and its client receives this note.
    Killed(&'static str),
    /// The command's machine is gone.
    Abandoned,
}

#[derive(Default)]
struct CommandState {
    termination: watch::Sender<Option<Termination>>,
    /// Signals each time the command's journal grows. The channel closes when the command ends.
    output: watch::Sender<()>,
}

/// A handle to a running command. Dropping the handle removes the command from the running set.
pub struct RunningCommand {
    pub index: u32,
    state: Arc<CommandState>,
    running: CommandTable,
}

impl Commands {
    pub fn starting_at(index: u32) -> Self {
        Self { next_index: AtomicU32::new(index), running: CommandTable::default() }
    }

    pub(super) fn admit(&self) -> RunningCommand {
        let index = self.next_index.fetch_add(1, Ordering::Relaxed);
        let state = Arc::<CommandState>::default();
        self.running.send_modify(|running| drop(running.insert(index, state.clone())));
        RunningCommand { index, state, running: self.running.clone() }
    }

    /// The number of commands that have ever been started in the sandbox.
    pub fn admitted(&self) -> u32 {
        self.next_index.load(Ordering::Relaxed)
    }

    pub fn running_count(&self) -> usize {
        self.running.borrow().len()
    }

    /// Returns a receiver that signals new output, or `None` if the command is not running.
    pub fn follow(&self, index: u32) -> Option<watch::Receiver<()>> {
        self.running.borrow().get(&index).map(|state| state.output.subscribe())
    }

    pub(super) fn kill(&self, note: &'static str) {
        self.end(Termination::Killed(note));
    }

    /// Kills the running commands, and every command that starts later, until the future is
    /// dropped.
    pub(super) async fn keep_killing(&self, note: &'static str) -> Infallible {
        let mut changes = self.running.subscribe();
        loop {
            self.kill(note);
            // `changed` cannot fail, because `self` holds the sender.
            let _ = changes.changed().await;
        }
    }

    pub(super) fn abandon(&self) {
        self.end(Termination::Abandoned);
    }

    fn end(&self, termination: Termination) {
        for state in self.running.borrow().values() {
            state.termination.send_if_modified(|current| {
                // A later kill must not replace the first kill's note, or the fact that the machine
                // is gone.
                let replaces = current.is_none() || termination == Termination::Abandoned;
                if replaces {
                    *current = Some(termination);
                }
                replaces
            });
        }
    }

    pub(super) async fn idle(&self) {
        let _ = self.running.subscribe().wait_for(BTreeMap::is_empty).await;
    }
}

impl RunningCommand {
    pub fn termination(&self) -> Option<Termination> {
        *self.state.termination.borrow()
    }

    pub async fn ended(&self) {
        let _ = self.state.termination.subscribe().wait_for(Option::is_some).await;
    }

    pub async fn abandoned(&self) {
        let mut termination = self.state.termination.subscribe();
        let _ =
            termination.wait_for(|termination| *termination == Some(Termination::Abandoned)).await;
    }

    pub fn wrote_output(&self) {
        self.state.output.send_replace(());
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        self.running.send_modify(|running| drop(running.remove(&self.index)));
    }
}
