//! Answers MCP's JSON-RPC messages from a scenario's mocks, and keeps their log. There is no
//! session, so each tool keeps its place in its responses when the harness connects again.

use std::collections::{BTreeMap, HashSet};

use dynocap_harness::mcp::tool_name;
use dynocap_harness::{Conversation, ToolStatus};
use http::StatusCode;
use serde_json::{Value, json};

use crate::dyno::McpMock;
use crate::evidence::{McpCall, McpCategory, McpFailure, McpLog};
use crate::plan::Job;
use crate::text::excerpt;

/// Every supported harness accepts this version.
const PROTOCOL_VERSION: &str = "2025-06-18";
const MAX_CALLS: usize = 1000;
const MAX_LOG_BYTES: usize = 8 << 20;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const INTERNAL_ERROR: i32 = -32603;

pub struct Mocks {
    mocks: BTreeMap<String, McpMock>,
    calls: Vec<McpCall>,
    logged_bytes: usize,
    /// Each server with each step of the handshake that it got.
    handshakes: HashSet<(String, String)>,
    /// The first diagnostic of each kind of failure.
    failures: Vec<(McpFailure, String)>,
}

impl Mocks {
    pub fn new(job: &Job) -> Self {
        let (calls, logged_bytes, handshakes, failures) = Default::default();
        Self { mocks: job.spec.mcp_mocks.clone(), calls, logged_bytes, handshakes, failures }
    }

    pub fn has(&self, server: &str) -> bool {
        self.mocks.contains_key(server)
    }

    pub fn fail(&mut self, failure: McpFailure, diagnostic: String) {
        if self.failures.iter().all(|(known, _)| *known != failure) {
            self.failures.push((failure, diagnostic));
        }
    }

    pub fn answer(&mut self, server: &str, body: &[u8]) -> (StatusCode, String) {
        let message: Value = serde_json::from_slice(body).unwrap_or_default();
        let Some(method) = message["method"].as_str().filter(|_| message["jsonrpc"] == "2.0")
        else {
            let why =
                format!("The MCP mock `{server}` got something that is not one JSON-RPC request.");
            self.fail(McpFailure::ProtocolFailed, why);
            return (StatusCode::BAD_REQUEST, String::new());
        };
        let Some(id) = message.get("id") else { return (StatusCode::ACCEPTED, String::new()) };
        let result = match method {
            "initialize" | "tools/list" => Ok(self.handshake(server, method)),
            "tools/call" => self.call(server, &message["params"], body.len()),
            "ping" => Ok(json!({})),
            _ => Err((METHOD_NOT_FOUND, "Method not found")),
        };
        let (key, value) = match result {
            Ok(result) => ("result", result),
            Err((code, message)) => ("error", json!({"code": code, "message": message})),
        };
        (StatusCode::OK, json!({"jsonrpc": "2.0", "id": id, key: value}).to_string())
    }

    fn handshake(&mut self, server: &str, method: &str) -> Value {
        self.handshakes.insert((server.into(), method.into()));
        let McpMock { instructions, tools } = &self.mocks[server];
        let with = |mut object: Value, key: &str, text: &Option<String>| {
            text.iter().for_each(|text| object[key] = json!(text));
            object
        };
        if method == "initialize" {
            let result = json!({
                "protocolVersion": PROTOCOL_VERSION,
                "capabilities": {"tools": {}},
                "serverInfo": {"name": server, "version": "0.1.0"},
            });
            return with(result, "instructions", instructions);
        }
        let tools = tools.iter().map(|(name, tool)| {
            let entry = json!({"name": name, "inputSchema": tool.input_schema});
            with(entry, "description", &tool.description)
        });
        json!({"tools": tools.collect::<Value>()})
    }

    fn call(
        &mut self,
        server: &str,
        params: &Value,
        bytes: usize,
    ) -> Result<Value, (i32, &'static str)> {
        self.logged_bytes += bytes;
        if self.calls.len() == MAX_CALLS || self.logged_bytes > MAX_LOG_BYTES {
            let why = format!(
                "The MCP mocks got over {MAX_CALLS} calls, or over {} MiB.",
                MAX_LOG_BYTES >> 20
            );
            self.fail(McpFailure::LimitExceeded, why);
            return Err((INTERNAL_ERROR, "Too many calls"));
        }
        let tool = params["name"].as_str().unwrap_or_default();
        let earlier = self.count(server, tool);
        let mock = self.mocks[server].tools.get(tool);
        let failed = format!("The MCP mock `{server}` failed:");
        let (category, result) = match mock.map(|it| it.then.pick(&it.responses, earlier).cloned())
        {
            Some(Some(result)) if result["isError"] == true => (McpCategory::ToolError, Ok(result)),
            Some(Some(result)) => (McpCategory::Success, Ok(result)),
            Some(None) => {
                let why = format!(
                    "call {} to `{tool}` came after its responses were exhausted",
                    earlier + 1
                );
                self.fail(
                    McpFailure::Exhausted,
                    format!("{failed} {why}. Add one, or `onExhausted`."),
                );
                (McpCategory::Exhausted, Err((INTERNAL_ERROR, "The mock has no further response")))
            }
            None => {
                self.fail(
                    McpFailure::UnknownTool,
                    format!("{failed} it has no tool {}.", excerpt(tool)),
                );
                (McpCategory::UnknownTool, Err((INVALID_PARAMS, "Unknown tool")))
            }
        };
        let input =
            params.get("arguments").filter(|it| !it.is_null()).cloned().unwrap_or(json!({}));
        self.calls.push(McpCall { server: server.into(), tool: tool.into(), input, category });
        result
    }

    fn count(&self, server: &str, tool: &str) -> usize {
        self.calls.iter().filter(|call| call.server == server && call.tool == tool).count()
    }

    /// A harness that never saw a tool, or whose call was denied, must not pass `mcp.notCalled`.
    pub fn finish(&mut self, conversation: Option<&Conversation>) -> (McpLog, Vec<String>) {
        let events = conversation.map_or(&[][..], |it| &it.tool_events);
        for (server, mock) in self.mocks.clone() {
            let got = |step: &str| self.handshakes.contains(&(server.clone(), step.into()));
            if conversation.is_none() {
                self.fail(McpFailure::NotReady, String::new());
            } else if !got("initialize") || !got("tools/list") {
                let why = format!(
                    "The harness did not list the tools of the MCP mock `{server}`. It may be too \
                     old, or have a server of that name in its own settings."
                );
                self.fail(McpFailure::NotReady, why);
            }
            for tool in mock.tools.keys() {
                let name = tool_name(&server, tool);
                let attempts = Vec::from_iter(events.iter().filter(|event| event.raw_name == name));
                let unfailed = attempts.iter().filter(|it| it.status != Some(ToolStatus::Failure));
                if !attempts.is_empty() && self.count(&server, tool) < unfailed.count().max(1) {
                    let why =
                        format!("The agent called {name}, but the call did not reach the mock.");
                    self.fail(McpFailure::ExecutionFailed, why);
                }
            }
        }
        let (failures, mut diagnostics): (Vec<_>, Vec<_>) = self.failures.drain(..).unzip();
        diagnostics.retain(|text| !text.is_empty());
        let ready = !failures.contains(&McpFailure::NotReady);
        (McpLog { ready, failures, calls: std::mem::take(&mut self.calls) }, diagnostics)
    }
}
