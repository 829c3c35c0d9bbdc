//! Records each program that commands execute, and each project file that they touch.
//!
//! A command's first process installs a seccomp filter (`filter`), which its descendants inherit
//! and cannot remove. The filter holds each system call of interest (`call`) until the command's
//! `observer` thread lets it go on. Meanwhile that thread reads the call's arguments
//! (`caller`), looks its paths up as the kernel is about to (`lookup`), and makes events of them
//! (`programs`, `files`, `project`). The events wait in a `queue` for the daemon.
//!
//! So an event is queued before the thing that it describes happens. A call that cannot be
//! understood goes on all the same, and leaves a gap in the record.

mod call;
mod caller;
mod files;
mod filter;
mod lookup;
mod observer;
mod programs;
mod project;
mod queue;
mod repeats;

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use dynocap_guest_protocol::AuditGap;
use dynocap_guest_protocol::audit_event::Event;
use dynocap_seccomp::Filter;

use self::caller::Procfs;
pub use self::observer::Observer;
use self::project::Project;
use self::queue::Queue;
use crate::directory::Directory;

const RESUMED: &str = "The machine went on from saved memory, so the record may lack how its first \
    processes began.";

/// The state that the observers of all commands share.
pub struct Audit {
    pub queue: Queue,
    filter: Filter,
    procfs: Procfs,
    project: Option<Project>,
    /// The id of the newest execution.
    last_execution: AtomicU64,
}

impl Audit {
    /// Executions get ids above `last_execution`. Without a project, only programs are recorded.
    pub fn new(last_execution: u64, project: Option<&Directory>) -> io::Result<Self> {
        let procfs = Procfs::open()?;
        let project = project.map(|root| Project::open(root, &procfs)).transpose()?;
        Ok(Self {
            queue: Queue::default(),
            filter: filter::build(project.is_some()),
            procfs,
            project,
            last_execution: AtomicU64::new(last_execution),
        })
    }

    /// Goes on for another record, in a machine that was resumed from saved memory.
    pub fn resume(&self, last_execution: u64) {
        self.last_execution.fetch_max(last_execution, Ordering::SeqCst);
        self.queue.clear();
        self.queue.push(vec![Event::Gap(AuditGap { reason: RESUMED.into(), command: 0 })]);
    }
}
