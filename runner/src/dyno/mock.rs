//! Mocks of programs and of web services.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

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
        then: Exhausted,
    },
    Handler(HandlerId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exhausted {
    Error,
    RepeatLast,
    Respond(CliResponse),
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
    pub fn from_handler(value: serde_json::Value) -> Result<Self, super::Problem> {
        super::compile::mock::http_response(&super::load::script::decode(value).root())
    }
}
