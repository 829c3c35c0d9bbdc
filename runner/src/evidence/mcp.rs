//! What the MCP mocks of a job received.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct McpLog {
    /// Whether the harness connected to every server and listed its tools.
    pub ready: bool,
    pub failures: Vec<McpFailure>,
    pub calls: Vec<McpCall>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct McpCall {
    pub server: String,
    pub tool: String,
    pub input: Value,
    pub category: McpCategory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum McpCategory {
    Success,
    /// The mock's result has `isError`. That is not a failure of the job.
    ToolError,
    UnknownTool,
    Exhausted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum McpFailure {
    ProtocolFailed,
    UnknownTool,
    Exhausted,
    LimitExceeded,
    NotReady,
    /// The transcript shows a call that the mock did not receive.
    ExecutionFailed,
}
