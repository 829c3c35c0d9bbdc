//! A sandbox and its lifecycle.
//!
//! Any code may read a [`Sandbox`] or run a command in it. Changing the phase requires a
//! [`LockedSandbox`], of which only one exists at a time, and the new phase is stored before it
//! becomes visible. Each operation has a file in this module. The operations are not cancel-safe,
//! so the API runs each in its own task. A forced removal or the daemon's stop interrupts an
//! operation through the sandbox's `interrupt` token.

mod apply;
mod boot;
mod changes;
mod checkpoint;
mod client_runtimes;
mod client_storage;
mod commands;
mod commits;
mod copy;
mod create;
mod disk_usage;
mod exec;
mod finish;
mod fork;
mod guest_clock;
mod install;
mod lifetime;
mod locked;
mod network;
mod plan;
mod quota;
mod recovery;
mod registry;
mod remove;
mod restore;
mod saved_state;
mod services;
pub mod session;
mod since;
mod snapshot;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use dynocap_gateway::{Authority, Gateway};
use dynocap_guest_protocol::FreezeRequest;
use dynocap_machine::Machine;
use tokio_util::sync::CancellationToken;

pub use self::apply::{ApplyNotes, ReadyResult, Selection};
use self::commands::Commands;
pub use self::create::{CreateOptions, Observer};
pub use self::exec::{Command, Input, Output};
pub use self::finish::FinishMode;
pub use self::fork::ForkOptions;
use self::guest_clock::GuestClock;
use self::locked::LockedSandbox;
pub use self::registry::Sandboxes;
use crate::audit::{self, Audit};
use crate::clock::Clock;
use crate::disk_quota::DiskQuota;
use crate::error::{Error, Result};
use crate::guest::{self, Agent, GuestError};
use crate::home::{Home, SandboxDirectory};
use crate::launcher::Launcher;
use crate::network::forward::PendingTunnels;
use crate::record::{CommandRecord, Phase, SandboxId, SandboxRecord};
use crate::store::Store;

pub struct Sandbox {
    pub id: SandboxId,
    /// A number that increases with each sandbox that this daemon creates or recovers.
    pub serial: u64,
    pub directory: SandboxDirectory,
    pub commands: Commands,
    pub clock: Clock,
    /// The quota of the remote client that the sandbox belongs to.
    pub disk_quota: DiskQuota,
    audit: Audit,
    state: Mutex<State>,
    /// The certificate authority of all its machines, because processes in saved memory trust it.
    authority: OnceLock<Authority>,
    disk_usage: disk_usage::Cache,
    /// The lock behind [`LockedSandbox`]. The value says whether the sandbox still exists.
    lifecycle_lock: Arc<tokio::sync::Mutex<bool>>,
    /// Held during an apply on this host.
    apply_lock: tokio::sync::Mutex<()>,
    /// Held while the record changes or the machine is removed. Unlike the lifecycle lock, this
    /// lock is never held during a wait for the guest.
    record_lock: tokio::sync::Mutex<()>,
    interrupt: CancellationToken,
    /// Whether a background task is renewing the TTL, ending the TTL or deleting the sandbox.
    expiring: AtomicBool,
    home: Arc<Home>,
    store: Store,
    launcher: Arc<Launcher>,
}

struct State {
    record: Arc<SandboxRecord>,
    /// Set in the phase `Running`, and in `Stopping` if the phase before was `Running`.
    running: Option<Arc<RunningMachine>>,
}

/// The state that exists only while the machine runs.
pub struct RunningMachine {
    pub machine: Machine,
    pub gateway: Gateway,
    pub pending_tunnels: PendingTunnels,
    session: session::Slot,
    clock: GuestClock,
    /// Whether the TTL has ended, or the user has asked for a stop. An expired machine accepts no
    /// more work and is about to stop.
    expired: AtomicBool,
    /// Why the machine expired.
    stop_reason: OnceLock<&'static str>,
    /// Whether the machine started on a new disk.
    had_new_disk: bool,
    /// The number of calls to the agent that may have written to the disk.
    writing_calls: AtomicU64,
    /// Whether a copy into the guest has ever begun, in which case the agent itself may be writing.
    copied_into: AtomicBool,
    /// Whether the disk was new, and every command since then has only downloaded packages.
    only_downloaded: AtomicBool,
    /// The host's port and the guest's, for each of the project's ports that is open.
    ports: OnceLock<Vec<(u16, u16)>>,
}

impl Sandbox {
    pub fn record(&self) -> Arc<SandboxRecord> {
        self.state.lock().unwrap().record.clone()
    }

    fn running_machine(&self) -> Option<Arc<RunningMachine>> {
        self.state.lock().unwrap().running.clone()
    }

    /// Whether the sandbox is stopped, or is about to be because its TTL has ended.
    fn is_stopped_or_expired(&self) -> bool {
        let state = self.state.lock().unwrap();
        match state.record.phase {
            Phase::Running => state.unexpired("use").is_err(),
            phase => phase == Phase::Stopped,
        }
    }

    /// Returns the machine, or an error if the sandbox does not accept work.
    pub fn require_running(&self, action: &'static str) -> Result<Arc<RunningMachine>> {
        self.state.lock().unwrap().require_running(action)
    }

    pub async fn command_records(&self) -> Result<Vec<CommandRecord>> {
        self.store.commands(&self.id).await
    }

    pub async fn read_audit(&self) -> Result<audit::Reader> {
        match self.record() {
            record if !record.setup.audit => Err(Error::NotAudited(record.label().to_owned())),
            record if !record.has_run => Err(record.wrong_phase("audit")),
            _ => self.audit.read().await,
        }
    }

    pub fn guest_error(&self, source: GuestError) -> Error {
        Error::Guest { sandbox: self.record().label().to_owned(), source }
    }

    /// Keeps the machine's files from changing until the returned value is dropped.
    async fn freeze(&self, machine: &Machine, how: FreezeRequest) -> Result<impl Send + use<>> {
        let frozen = guest::freeze(machine.agent(), how);
        self.unless_interrupted(async { frozen.await.map_err(|e| self.guest_error(e)) }).await
    }

    async fn unless_interrupted<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.interrupt.run_until_cancelled(work).await.unwrap_or(Err(Error::Interrupted))
    }
}

impl RunningMachine {
    fn has_expired(&self) -> bool {
        self.expired.load(Ordering::SeqCst)
    }

    /// Whether the disk is still new, because no command or copy has reached the machine.
    fn is_untouched(&self) -> bool {
        self.had_new_disk && self.writing_calls.load(Ordering::SeqCst) == 0
    }

    /// Returns the agent for a call that may write to the disk, and marks the disk as used.
    fn agent_for_writing(&self) -> Agent {
        self.writing_calls.fetch_add(1, Ordering::SeqCst);
        self.machine.agent()
    }
}

impl State {
    fn require_running(&self, action: &'static str) -> Result<Arc<RunningMachine>> {
        match self.record.phase {
            Phase::Running => self.unexpired(action).cloned(),
            _ => Err(self.record.wrong_phase(action)),
        }
    }

    /// Returns the machine if its TTL has not ended, even while a finish waits for commands.
    fn unexpired(&self, action: &'static str) -> Result<&Arc<RunningMachine>> {
        match (&self.running, self.record.phase) {
            (Some(running), Phase::Running | Phase::Stopping) if !running.has_expired() => {
                Ok(running)
            }
            // The machine is stopping, and the new phase has not been stored yet.
            (_, Phase::Running) => {
                let phase = if self.record.is_task() { Phase::Stopped } else { Phase::Stopping };
                Err(Error::WrongPhase { sandbox: self.record.label().to_owned(), phase, action })
            }
            _ => Err(self.record.wrong_phase(action)),
        }
    }
}
