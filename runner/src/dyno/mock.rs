//! Mocks of programs, of web services and of MCP servers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A function in the dyno's [`super::Script`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HandlerId(pub u32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CliMock {
    /// One response for each call. A dyno's single `response` becomes a list of one response that
    /// repeats.
    Responses {
        responses: Vec<CliResponse>,
        then: Exhausted<CliResponse>,
    },
    Handler(HandlerId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exhausted<T> {
    Error,
    RepeatLast,
    Respond(T),
}

impl<T> Exhausted<T> {
    /// Returns the response to a call that `earlier` calls came before.
    pub fn pick<'a>(&'a self, responses: &'a [T], earlier: usize) -> Option<&'a T> {
        responses.get(earlier).or(match self {
            Self::Error => None,
            Self::RepeatLast => responses.last(),
            Self::Respond(response) => Some(response),
        })
    }

    pub fn response_mut(&mut self) -> Option<&mut T> {
        if let Self::Respond(response) = self { Some(response) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct McpMock {
    pub instructions: Option<String>,
    pub tools: BTreeMap<String, McpTool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct McpTool {
    pub description: Option<String>,
    pub input_schema: Value,
    /// Each is the `result` of a `tools/call`.
    pub responses: Vec<Value>,
    pub then: Exhausted<Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CliResponse {
    pub exit_code: u8,
    #[serde(default)]
    pub stdout: String,
    #[serde(default)]
    pub stderr: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HttpMock {
    Response(HttpResponse),
    Handler(HandlerId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HttpResponse {
    pub status: u16,
    /// The header names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl HttpResponse {
    /// Validates a handler's return value by the same rules as a `response` in a dyno.
    pub fn from_handler(value: Value) -> Result<Self, super::Problem> {
        super::compile::mock::http_response(&super::load::script::decode(value).root())
    }
}
