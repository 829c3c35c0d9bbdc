//! Upload schemas v4 to v8. The size limits are part of the types, so the sender truncates to the same
//! limits that the receiver checks.

use std::num::NonZeroU32;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use super::bounded::{HttpStatus, List, Text, Version};
pub use super::repository::Repository;
use crate::judge::Status;
use crate::report::view::RunView;
use crate::text::shorten;

/// What `GET /auth/identity` lists under `accepts` if the server takes a run's `view`.
pub const VIEW_FEATURE: &str = "view.v1";
/// The largest upload that the dashboard accepts.
pub const MAX_BYTES: usize = 32 << 20;

const TOO_NEW: &str = "belongs to a later `schemaVersion`";

/// Defines a JSON object that rejects unknown keys. The keys before `optional` are required, even
/// if their value is null.
macro_rules! object {
    ($(#[$attribute:meta])* $name:ident { $($key:ident: $kind:ty,)* }
     $(optional { $($extra:ident: $inner:ty,)* })?) => {
        $(#[$attribute])*
        #[derive(Serialize, Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "an object")]
        pub struct $name {
            $(#[serde(deserialize_with = "Deserialize::deserialize")] pub $key: $kind,)*
            $($(#[serde(skip_serializing_if = "Option::is_none")] pub $extra: Option<$inner>,)*)?
        }
    };
}

object! { Run {
    schema_version: Version,
    created_at: Timestamp,
    cli_version: Text<64>,
    git: Option<Git>,
    status: Outcome,
    totals: Totals,
    dynos: List<Dyno, 200>,
} optional {
    git_hash: Text<128>,
    input_path: Text<256>,
    view: RunView,
}}

object! { #[derive(Clone)] Git {
    dirty: Option<bool>,
} optional {
    commit: Text<128>,
    branch: Text<512>,
    user_name: Text<256>,
    user_email: Text<320>,
    repository: Repository,
}}

object! { Totals {
    jobs: u64,
    passed: u64,
    failed: u64,
    warnings: u64,
    duration_ms: u64,
}}

object! { Dyno {
    dyno_path: Text<512>,
    target: Text<256>,
    status: Outcome,
    totals: Totals,
    jobs: List<Job, 1000>,
} optional {
    name: Text<256>,
}}

object! { Job {
    job_id: Text<512>,
    scenario: Scenario,
    harness: Harness,
    iteration: NonZeroU32,
    status: Status,
    passed: bool,
    duration_ms: u64,
    assertions: List<Assertion, 200>,
    diagnostics: List<Text<2000>, 20>,
    warnings: List<Text<2000>, 20>,
} optional {
    mcp: Mcp,
    conversation: Conversation,
    http: Http,
}}

object! { Mcp {
    ready: bool,
    finalized: bool,
    failures: List<Text<64>, 50>,
    call_count: u64,
    calls: List<McpCall, 1000>,
}}

object! { McpCall {
    sequence: NonZeroU32,
    server: Text<512>,
    tool: Text<512>,
    category: Text<64>,
}}

object! { Conversation {
    user: User,
    max_turns: NonZeroU32,
    turns: List<Turn, 20>,
}}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase", deny_unknown_fields)]
pub enum User {
    Scripted {},
    Persona { harness: Text<64>, model: Option<Text<128>> },
}

object! { Turn {
    duration_ms: u64,
}}

object! { Http {
    hosts: List<Text<512>, 1000>,
    call_count: u64,
    calls: List<HttpCall, 1000>,
}}

object! { HttpCall {
    sequence: NonZeroU32,
    method: Text<64>,
    host: Text<512>,
    path: Text<2000>,
    status: Option<HttpStatus>,
}}

object! { Scenario {
    id: Text<512>,
    name: Text<512>,
}}

object! { Harness {
    id: Text<64>,
    version: Option<Text<128>>,
} optional {
    model: Text<128>,
}}

object! { Assertion {
    assertion_id: Text<512>,
    label: Text<512>,
    r#type: Text<64>,
    passed: bool,
    message: Text<2000>,
} optional {
    definition: Node,
    display: Display,
    evidence: Evidence,
}}

object! { #[derive(Default)] Node {
    r#type: Text<64>,
} optional {
    server: Text<128>,
    tool: Text<128>,
    status: i64,
    exit_code: i64,
    executable: Text<2000>,
    endpoint_id: Text<2000>,
    skill: Text<2000>,
    path: Text<2000>,
    text: Text<2000>,
    command: Command,
    stdout: TextMatcher<0>,
    stderr: TextMatcher<0>,
    steps: List<Node, 50>,
}}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a text matcher, a command matcher or 1 to 2000 characters")]
pub enum Command {
    Line(Text<2000>),
    Text(TextMatcher<1>),
    Parsed(CommandMatcher),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TextMatcher<const MIN: usize> {
    Equals(Text<2000, MIN>),
    Includes(Text<2000, MIN>),
    StartsWith(Text<2000, MIN>),
    Matches(Text<2000, MIN>),
}

object! { CommandMatcher {} optional {
    args: List<Text<2000>, 50>,
    args_in_order: List<Text<2000>, 50>,
    args_matching: List<Regex, 50>,
    original_includes: Text<2000>,
    original_matches: Regex,
}}

object! { Regex {
    source: Text<2000>,
    flags: Text<16, 0>,
}}

object! { Display {
    title: Text<2000>,
    expectation: Text<2000>,
    children: List<Child, 50>,
} optional {
    observed: Text<2000>,
}}

object! { Child {
    index: NonZeroU32,
    r#type: Text<64>,
    title: Text<2000>,
    expectation: Text<2000>,
    passed: Option<bool>,
} optional {
    observed: Text<2000>,
}}

object! { Evidence {} optional {
    observed_count: u64,
    matched_count: u64,
    matched_branch_index: NonZeroU32,
    observed_kinds: List<Text<64>, 50>,
    matches: List<Text<2000>, 50>,
}}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Failed,
}

#[derive(Debug, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    /// The field's path, such as `dynos[0].jobs[3].status`, or `body` for the whole upload.
    pub field: String,
    pub problem: String,
}

impl Invalid {
    /// Both arguments are shortened, because they may quote any amount of the upload.
    pub fn new(field: &str, problem: &str) -> Self {
        Self { field: shorten(field, 200), problem: shorten(problem, 400) }
    }

    pub fn too_large() -> Self {
        Self::new("body", &format!("an upload may have {} MiB at most", MAX_BYTES >> 20))
    }
}

impl Run {
    pub fn parse(json: &[u8]) -> Result<Self, Invalid> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let mut reader = serde_json::Deserializer::from_slice(json);
        let run: Self = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
            let path = error.path().to_string();
            let field = if matches!(&*path, "." | "?") { "body" } else { &path };
            let (cause, text) = (error.inner(), error.inner().to_string());
            // The line and column are dropped, because the field's path is more useful for JSON on
            // one long line.
            let place = format!(" at line {} column {}", cause.line(), cause.column());
            Invalid::new(
                field,
                text.strip_suffix(&place).filter(|_| cause.is_data()).unwrap_or(&text),
            )
        })?;
        reader.end().map_err(|error| Invalid::new("body", &error.to_string()))?;
        let version = run.schema_version;
        if version < Version::REPOSITORY && run.git.iter().any(|git| git.repository.is_some()) {
            return Err(Invalid::new("git.repository", TOO_NEW));
        }
        for (d, dyno) in run.dynos.iter().enumerate() {
            for (j, job) in dyno.jobs.iter().enumerate() {
                job.check(version).map_err(|(field, problem)| {
                    Invalid::new(&format!("dynos[{d}].jobs[{j}].{field}"), problem)
                })?;
            }
        }
        Ok(run)
    }
}

impl Job {
    /// Checks the rules that the types cannot express.
    fn check(&self, version: Version) -> Result<(), (String, &'static str)> {
        if self.passed != (self.status == Status::Passed) {
            return Err(("passed".into(), "contradicts `status`"));
        }
        for (field, is_present, since) in [
            ("mcp", self.mcp.is_some(), Version::MCP),
            ("conversation", self.conversation.is_some(), Version::CONVERSATION),
            ("http", self.http.is_some(), Version::HTTP),
        ] {
            if is_present && version < since {
                return Err((field.into(), TOO_NEW));
            }
        }
        for (index, assertion) in self.assertions.iter().enumerate() {
            let Some(node) = &assertion.definition else { continue };
            let field = |name| format!("assertions[{index}].definition.{name}");
            let steps = node.steps.as_deref().unwrap_or_default();
            if steps.iter().any(|step| step.steps.is_some()) {
                return Err((field("steps"), "a step may not have `steps`"));
            }
            if version < Version::MCP && steps.iter().chain([node]).any(|it| it.server.is_some()) {
                return Err((field("server"), TOO_NEW));
            }
        }
        Ok(())
    }
}
