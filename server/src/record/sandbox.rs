//! What is stored about a sandbox and its commands. A field added here needs a serde default, or a
//! migration, so that older homes still open.

use bstr::BString;
use dynocap_machine::{BackendKind, Size};
use dynocap_runtime::Manifest;
use dynocap_workspace::Project;
use serde::{Deserialize, Serialize};

use super::{ClientName, Name, NetworkSettings, Phase, SandboxId};

/// A task's default size, so that checking a runtime also makes the template for its first task.
pub const DEFAULT_SIZE: Size = Size { cpus: 2, memory_mib: 1024, disk_gib: 16 };
const DAY: i64 = 86_400;
const RETENTION: i64 = 7 * DAY;

#[derive(Clone, Serialize, Deserialize)]
pub struct SandboxRecord {
    pub id: SandboxId,
    /// Rises with each change, so that the store can tell the later of two versions.
    #[serde(default)]
    pub revision: u64,
    pub name: Option<Name>,
    /// The remote client that it belongs to.
    #[serde(default)]
    pub client: Option<ClientName>,
    pub phase: Phase,
    /// It reached `Running` once. Until then it holds no work, and a crash discards it.
    pub has_run: bool,
    /// It lasts only as long as one client's call.
    pub leased: bool,
    pub idempotency_key: Option<String>,
    /// The program that asked for the sandbox, if it named itself.
    #[serde(default)]
    pub creator: Option<String>,
    pub setup: Setup,
    pub accelerator: String,
    pub caveats: Vec<String>,
    pub stop_reason: Option<String>,
    pub created_at: i64,
    /// When the TTL ends or ended.
    pub expires_at: i64,
    /// Applies only once a task is `Completed` or `Failed`.
    pub retained_until: i64,
}

/// What a sandbox is made of. A fork shares all of it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub task: Option<TaskSource>,
    /// The runtime's name as listed.
    pub runtime: String,
    pub runtime_digest: String,
    pub manifest: Manifest,
    pub mounts: Vec<MountPoint>,
    pub backend: BackendKind,
    pub size: Size,
    pub network: NetworkSettings,
    pub ttl_seconds: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TaskSource {
    pub project: Project,
    pub source_path: Option<BString>,
    /// Where an upload lay on its client. It says nothing about this host.
    #[serde(default)]
    pub client_path: Option<BString>,
    pub source_url: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct MountPoint {
    pub path: BString,
    pub hidden: bool,
}

impl SandboxRecord {
    pub fn new(id: SandboxId, name: Option<Name>, setup: Setup, now: i64) -> Self {
        Self {
            id,
            revision: 0,
            name,
            client: None,
            phase: Phase::Booting,
            has_run: false,
            leased: false,
            idempotency_key: None,
            creator: None,
            accelerator: String::new(),
            caveats: Vec::new(),
            stop_reason: None,
            created_at: now,
            expires_at: now + i64::from(setup.ttl_seconds),
            retained_until: now + RETENTION,
            setup,
        }
    }

    /// The directory on this host that a task was cloned from.
    pub fn source_path(&self) -> Option<&BString> {
        self.setup.task.as_ref()?.source_path.as_ref()
    }

    pub fn is_task(&self) -> bool {
        self.setup.task.is_some()
    }

    /// What a user would type to reach it.
    pub fn label(&self) -> &str {
        self.name.as_ref().map_or(self.id.as_str(), Name::as_str)
    }

    /// Each client has names of its own. To the host they are `CLIENT/NAME`.
    pub fn qualify(&self, name: &str) -> String {
        self.client.as_ref().map_or_else(|| name.to_owned(), |client| format!("{client}/{name}"))
    }

    /// A name of this sandbox, as `viewer` writes it.
    pub fn name_for(&self, name: &str, viewer: Option<&ClientName>) -> String {
        if self.client.as_ref() == viewer { name.to_owned() } else { self.qualify(name) }
    }

    pub fn matches_reference(&self, reference: &str, viewer: Option<&ClientName>) -> bool {
        self.name_for(self.label(), viewer) == reference || self.id.as_str() == reference
    }

    pub fn default_cwd(&self) -> &'static str {
        if self.is_task() { "/workspace" } else { "/" }
    }

    /// Counts the sandbox as created at this time.
    pub fn begin(&mut self, time: i64) {
        self.created_at = time;
        self.retained_until = time + RETENTION;
    }

    /// Sets the end of retention for a result that is published now.
    pub fn retain_result(&mut self, now: i64) {
        self.retained_until = self.retention_if_published(now);
    }

    /// When a task's result and logs are deleted. For a task that is running, this assumes that it
    /// is finished now. A stopped task has no such time, and neither has a raw sandbox.
    pub fn retention_end(&self, now: i64) -> Option<i64> {
        match self.phase {
            _ if !self.is_task() => None,
            Phase::Stopped => None,
            Phase::Completed | Phase::Failed => Some(self.retained_until),
            Phase::Booting | Phase::Running | Phase::Stopping => {
                Some(self.retention_if_published(now))
            }
        }
    }

    /// Retention counts from the task's creation. If that leaves less than a day to fetch the
    /// result, it counts from the finish instead.
    fn retention_if_published(&self, now: i64) -> i64 {
        if self.retained_until >= now + DAY { self.retained_until } else { now + RETENTION }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CommandRecord {
    pub index: u32,
    pub argv: Vec<BString>,
    pub cwd: BString,
    pub terminal: bool,
    pub started_at: i64,
    pub ended_at: Option<i64>,
    /// Absent while it runs, and when its machine stopped under it.
    pub exit_code: Option<i32>,
    pub stdout_bytes: u64,
    pub stderr_bytes: u64,
    pub logs_truncated: bool,
}
