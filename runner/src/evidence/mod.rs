//! The evidence that a job leaves. Verdicts and reports are made from this alone.

mod texts;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use dynocap_harness::{Conversation, ToolKind};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobEvidence {
    pub setup: Vec<CommandResult>,
    pub harness: Option<HarnessRun>,
    pub mock_calls: Vec<MockCall>,
    /// Absent if requests were not watched.
    pub http: Option<HttpCapture>,
    pub unreached: Unreached,
    /// The files that must not change, as setup left them.
    pub files_before: BTreeMap<String, FileFact>,
    /// The files that assertions name, as the harness left them.
    pub files_after: BTreeMap<String, FileFact>,
    /// Absent unless the job asked for it and got through setup.
    #[serde(default)]
    pub patch: Option<Patch>,
    /// In the order of [`crate::dyno::ScenarioSpec::verify_commands`].
    pub verify: Vec<CommandResult>,
    /// Mocks that could not answer a verify command.
    pub verify_faults: Vec<String>,
    /// Why the evidence is not whole. Such a job is never judged.
    pub error: Option<JobError>,
    pub warnings: Vec<Warning>,
    pub timing: Timing,
    /// Its requests were answered from a recording, and not by a model.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_replayed: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pinned: Vec<PinnedVerdict>,
}

/// A verdict that rested on a secret which has since been removed from the record for good.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PinnedVerdict {
    /// A digest of the assertion, so that the verdict no longer counts once the assertion changes.
    pub assertion: String,
    pub passed: bool,
    pub matched_branch: Option<usize>,
    pub matched_steps: Option<usize>,
}

impl JobEvidence {
    /// That of a job that could not be run, through no fault of its own.
    pub fn not_run(why: String) -> Self {
        Self { error: Some(JobError::new(Cause::Infrastructure, why)), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobError {
    pub cause: Cause,
    pub diagnostics: Vec<String>,
}

impl JobError {
    pub fn new(cause: Cause, diagnostic: impl fmt::Display) -> Self {
        Self { cause, diagnostics: vec![diagnostic.to_string()] }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Setup,
    Harness,
    RateLimit,
    Mock,
    Timeout,
    /// It has no usable recording, or did not keep to it.
    Replay,
    /// The place where the job ran failed, through no fault of the dyno or the agent.
    Infrastructure,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Starting,
    Setup,
    Harness,
    Assertions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    /// With the wait for a place to run in.
    pub setup_ms: u64,
    pub harness_ms: u64,
    pub assertions_ms: u64,
    /// The phase in which the job ended.
    pub reached: Phase,
}

impl Timing {
    pub fn total_ms(self) -> u64 {
        self.setup_ms + self.harness_ms + self.assertions_ms
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandResult {
    pub command: String,
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
    pub duration_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HarnessRun {
    pub version: Option<String>,
    /// Absent if dynobox ended it.
    pub exit_code: Option<i32>,
    pub duration_ms: u64,
    pub transcript: String,
    pub stderr: String,
    pub conversation: Conversation,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MockCall {
    pub executable: String,
    pub argv: Vec<String>,
    pub cwd: String,
    /// Milliseconds since the Unix epoch.
    pub timestamp: u64,
    pub exit_code: u8,
    pub stdout: String,
    pub stderr: String,
    pub phase: Phase,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HttpCapture {
    pub events: Vec<HttpEvent>,
    /// Seen through a proxy, which a client is free to ignore, and not on the wire.
    pub by_proxy: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HttpEvent {
    pub method: String,
    pub url: String,
    /// Absent if no response came.
    pub status: Option<u16>,
    /// The request's. Present if an assertion needs it, and it came whole and not compressed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
}

/// Hosts that a job tried to connect to in vain, so that what it would have asked is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unreached {
    /// By the sandbox's rules.
    pub refused: BTreeSet<String>,
    pub failed: BTreeSet<String>,
    /// Watched ones that it did connect to. If no request followed, its client gave up, as one does
    /// that distrusts the gateway's certificate.
    #[serde(rename = "greeted")]
    pub connected: BTreeSet<String>,
}

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileFact {
    Missing,
    /// The hash and the text are there only if an assertion needs them.
    File {
        size: u64,
        sha256: Option<String>,
        text: Option<String>,
    },
    /// A symbolic link, with what it leads to.
    Link(Box<FileFact>),
    Directory,
    Special,
    Unreadable(String),
}

/// What changed in the work directory between the end of setup and the end of the harness.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patch {
    pub files: Vec<ChangedFile>,
    /// Directories that Git ignores, and that were not looked into.
    pub ignored: Vec<String>,
    /// Why files may be missing.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangedFile {
    /// As Git writes it: in quotes, if it holds a control character.
    pub path: String,
    pub added: u64,
    pub removed: u64,
    /// Its part of a Git patch, from the `diff --git` line on.
    pub diff: String,
    /// `diff` lacks its end, though the counts do not.
    pub is_cut: bool,
}

/// Something to know about a job that does not change its status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub kind: WarningKind,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<WarnedTool>,
}

impl Warning {
    pub fn new(kind: WarningKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), tool: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WarningKind {
    PermissionDenied,
    ConnectionRefused,
    IncompleteEvidence,
    HarnessOutput,
    MissingTool,
    FilesNotKept,
    WorkerLost,
}

impl WarningKind {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WarnedTool {
    pub kind: ToolKind,
    pub raw_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}
