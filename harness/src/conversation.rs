//! What a harness did in one turn, in the same form for every harness.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The parsed content of a transcript.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    pub tool_events: Vec<ToolEvent>,
    pub final_message: Option<String>,
    pub usage: Option<Usage>,
    /// Whether the harness reported the end of its turn.
    pub finished: bool,
    /// The failure that the harness reported.
    pub failure: Option<String>,
    /// The numbers of the transcript's lines that are not JSON objects, counted from 1.
    pub stray_lines: Vec<usize>,
    /// The number of a stray line that starts like an event, and so may have been a tool call.
    pub damaged_line: Option<usize>,
    /// Whether the harness counted more tool calls by its subagents than it reported.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unreported_calls: bool,
}

/// What the harness was doing at the end of a transcript.
#[derive(Debug, Default)]
pub(crate) struct Activity {
    /// Whether the harness has reported that it will do no more work. The end of a turn alone does
    /// not mean that.
    pub is_settled: bool,
    /// The error of a request to the model, while the harness is trying the request again.
    pub retried_error: Option<String>,
    /// The descriptions of the commands and subagents that run in the background.
    pub background_tasks: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// The count includes cached tokens.
    pub input_tokens: u64,
    pub output_tokens: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolEvent {
    pub kind: ToolKind,
    pub raw_name: String,
    pub input: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<ToolStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// Whether the harness's permission rules denied the call.
    pub denied: bool,
    /// The output of a call that succeeded. That of a failed call is in `message`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// What the agent said between its previous call and this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preamble: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolStatus {
    Success,
    Failure,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ToolKind {
    Shell,
    ReadFile,
    WriteFile,
    EditFile,
    SearchFiles,
    WebFetch,
    WebSearch,
    Mcp,
    Task,
    Skill,
    Unknown,
}

impl ToolKind {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}
