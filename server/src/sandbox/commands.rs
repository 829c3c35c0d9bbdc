//! The commands that are running in one sandbox.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::sync::watch;

type Running = watch::Sender<BTreeMap<u32, Arc<Signals>>>;

pub struct Commands {
    next_index: AtomicU32,
    running: Running,
}

/// Why the daemon ends a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Kill it, and tell its client this.
    Killed(&'static str),
    /// Its machine is gone.
    Abandoned,
}

#[derive(Default)]
struct Signals {
    ending: watch::Sender<Option<Ending>>,
    /// Changes when its journal grows, and closes when it ends.
    output: watch::Sender<()>,
}

/// One command's place among the running ones, given up when dropped.
pub struct Admission {
    pub index: u32,
    signals: Arc<Signals>,
    running: Running,
}

impl Commands {
    pub fn starting_at(index: u32) -> Self {
        Self { next_index: AtomicU32::new(index), running: Running::default() }
    }

    pub(super) fn admit(&self) -> Admission {
        let index = self.next_index.fetch_add(1, Ordering::Relaxed);
        let signals = Arc::<Signals>::default();
        self.running.send_modify(|running| drop(running.insert(index, signals.clone())));
        Admission { index, signals, running: self.running.clone() }
    }

    /// How many commands were ever admitted.
    pub fn admitted(&self) -> u32 {
        self.next_index.load(Ordering::Relaxed)
    }

    pub fn running(&self) -> usize {
        self.running.borrow().len()
    }

    /// Follows a command's journal, if it is still running.
    pub fn follow(&self, index: u32) -> Option<watch::Receiver<()>> {
        self.running.borrow().get(&index).map(|signals| signals.output.subscribe())
    }

    pub(super) fn kill(&self, note: &'static str) {
        self.end(Ending::Killed(note));
    }

    /// Kills the running commands and every later one, until the future is dropped.
    pub(super) async fn keep_killing(&self, note: &'static str) -> Infallible {
        let mut changes = self.running.subscribe();
        loop {
            self.kill(note);
            // This cannot fail, since `self` holds the sender.
            let _ = changes.changed().await;
        }
    }

    pub(super) fn abandon(&self) {
        self.end(Ending::Abandoned);
    }

    fn end(&self, ending: Ending) {
        for signals in self.running.borrow().values() {
            signals.ending.send_if_modified(|current| {
                // A later kill must not hide the first one's note, or that the machine is gone.
                let replaces = current.is_none() || ending == Ending::Abandoned;
                if replaces {
                    *current = Some(ending);
                }
                replaces
            });
        }
    }

    pub(super) async fn idle(&self) {
        let _ = self.running.subscribe().wait_for(BTreeMap::is_empty).await;
    }
}

impl Admission {
    pub fn ending(&self) -> Option<Ending> {
        *self.signals.ending.borrow()
    }

    pub async fn ended(&self) {
        let _ = self.signals.ending.subscribe().wait_for(Option::is_some).await;
    }

    pub async fn abandoned(&self) {
        let mut ending = self.signals.ending.subscribe();
        let _ = ending.wait_for(|ending| *ending == Some(Ending::Abandoned)).await;
    }

    pub fn wrote_output(&self) {
        self.signals.output.send_replace(());
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.running.send_modify(|running| drop(running.remove(&self.index)));
    }
}
