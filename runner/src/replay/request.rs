//! Reduces a request to the parts that determine its response.

use std::sync::{Arc, LazyLock};

use dynocap_client::intercept::RequestHead;
use http::{HeaderMap, HeaderValue};
use regex::Regex;
use serde_json::{Map, Value, json};

use super::bodies::{Spool, digest, digest_of};
use super::conceal::Concealer;
use super::format::Request;
use super::matching::{abridged, without_variable_text};
use super::routes::Routes;
use crate::json::{Visit, each_string, each_text};

/// The members that hold the conversation, in the APIs of Anthropic, OpenAI and Google.
const HISTORIES: [&str; 3] = ["messages", "input", "contents"];
const SYSTEM_PROMPTS: [&str; 3] = ["system", "instructions", "systemInstruction"];
/// Members that identify a session, a device or a request. The model does not see these members.
const IGNORED_MEMBERS: [&str; 7] = [
    "metadata",
    "diagnostics",
    "client_metadata",
    "prompt_cache_key",
    "safety_identifier",
    "session_id",
    "user",
];
const SIGNIFICANT_HEADERS: [&str; 2] = ["accept", "range"];
const MAX_TEXT_BYTES: usize = 64 << 10;

/// Matches the reminders that Claude Code adds when time has passed, and its signature of each
/// request.
static TRANSIENT_LINES: LazyLock<Regex> = LazyLock::new(|| {
    let line = "(?:One of your commands was slow|The user hasn't heard from you in a while|\
        x-anthropic-billing-header).*";
    Regex::new(&format!(
        r"\n*<system-reminder>\n{line}\n</system-reminder>\n*|^{line}\n*|\n+{line}"
    ))
    .expect("the pattern is valid")
});

/// A model request's settings and then its messages, each with a name such as `messages[2]`. The
/// requests of a conversation share their common parts in memory.
pub type Parts = Vec<Arc<(String, Value)>>;

pub enum NormalizedRequest {
    Model { url: String, parts: Parts },
    Other(Request),
}

impl NormalizedRequest {
    /// Normalizes a request, and makes `concealer` learn the credentials in the request.
    pub fn new(
        head: &RequestHead,
        body: &Spool,
        routes: &Routes,
        concealer: &mut Concealer,
    ) -> Self {
        let (url, text) = (routes.with_aliases(&head.url), body.text(&encoding(&head.headers)));
        match routes.is_model(&url) {
            true => concealer.redactor.learn_model_message(&url, &head.headers, text.as_deref()),
            false => concealer.redactor.learn_message(&url, &head.headers, text.as_deref()),
        }
        text.iter().for_each(|text| concealer.redactor.learn_text(text));
        let text = text.map(|text| routes.with_aliases(&text));
        if let Some(text) = text.as_ref().filter(|_| routes.is_model(&url))
            && let Ok(members) = serde_json::from_str(text)
        {
            return Self::Model { url, parts: parts(members, concealer) };
        }
        let headers =
            head.headers.iter().filter(|(name, _)| SIGNIFICANT_HEADERS.contains(&name.as_str()));
        let headers = headers.map(|(name, value)| (name.to_string(), text_of(value)));
        let body = text
            .filter(|text| text.len() <= MAX_TEXT_BYTES)
            .unwrap_or_else(|| digest(&body.digest()));
        Self::Other(Request {
            method: head.method.to_string(),
            url,
            headers: headers.collect(),
            body,
        })
    }

    /// Visits the texts of the request's body.
    pub fn each_text(&mut self, visit: Visit) {
        match self {
            Self::Model { parts, .. } => {
                parts.iter_mut().for_each(|part| each_text(&mut Arc::make_mut(part).1, visit));
            }
            Self::Other(request) => visit(&mut request.body),
        }
    }
}

pub fn encoding(headers: &HeaderMap) -> String {
    headers.get("content-encoding").map(text_of).unwrap_or_default()
}

pub fn text_of(value: &HeaderValue) -> String {
    String::from_utf8_lossy(value.as_bytes()).into()
}

pub fn parts(mut members: Map<String, Value>, concealer: &Concealer) -> Parts {
    // System prompts are abridged. The harness's prompt would be most of a recording, and the user
    // has no right to publish it.
    let abridge =
        |value: &mut Value| each_string(value, &mut |text| *text = abridged(text, concealer));
    members.retain(|name, _| !IGNORED_MEMBERS.contains(&name.as_str()));
    members.sort_keys();
    let (mut settings, mut history) = (Vec::new(), Vec::new());
    for (name, mut value) in members {
        normalize(&mut value);
        if SYSTEM_PROMPTS.contains(&name.as_str()) {
            abridge(&mut value);
        }
        match value {
            Value::Array(tools) if name == "tools" => {
                settings.push((name, tools.iter().map(tool).collect()));
            }
            Value::Array(items) if HISTORIES.contains(&name.as_str()) => {
                for (index, mut item) in items.into_iter().enumerate() {
                    item.as_object_mut().map(|members| members.shift_remove("id"));
                    if item["role"] == "system" || item["role"] == "developer" {
                        abridge(&mut item);
                    }
                    history.push((format!("{name}[{index}]"), item));
                }
            }
            value => settings.push((name, value)),
        }
    }
    settings.into_iter().chain(history).map(Arc::new).collect()
}

/// A tool's name and the digest of its definition.
fn tool(definition: &Value) -> String {
    let names = ["/name", "/function/name", "/type"];
    let name = names.iter().find_map(|at| definition.pointer(at)?.as_str()).unwrap_or("tool");
    format!("{name} {}", digest_of(&without_variable_text(&definition.to_string())))
}

/// Removes [`TRANSIENT_LINES`] and `cache_control` markers, whose positions vary between runs. Also
/// sorts the results of tools that ran concurrently.
fn normalize(value: &mut Value) {
    match value {
        Value::String(text) if TRANSIENT_LINES.is_match(text) => {
            *text = TRANSIENT_LINES.replace_all(text, "").into()
        }
        Value::Array(items) => {
            items.iter_mut().for_each(normalize);
            let is_empty = |content: &Value| content == "" || *content == json!([]);
            items.retain(|item| {
                item["text"] != "" && !(item["role"] == "system" && is_empty(&item["content"]))
            });
            let id = |item: &Value| item["tool_use_id"].as_str().map(str::to_owned);
            for run in items.chunk_by_mut(|a, b| id(a).is_some() && id(b).is_some()) {
                run.sort_by_key(id);
            }
        }
        Value::Object(members) => {
            members.shift_remove("cache_control");
            members.values_mut().for_each(normalize);
            // A harness wraps plain text in a block while the text has a `cache_control` marker, so
            // the block is unwrapped.
            if let Some(content) = members.get_mut("content")
                && *content == json!([{"type": "text", "text": content[0]["text"]}])
            {
                *content = content[0]["text"].take();
            }
        }
        _ => {}
    }
}
