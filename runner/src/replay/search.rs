//! Lets the lines of a search's output come in any order.
//!
//! `rg`, and the `grep` and `find` that Claude Code brings, search several files at once, and any
//! search follows the file system's order. Other output must keep its order, so a tool's result is
//! sorted only if the call was a search.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::matching::without_variable_text;
use super::request::Parts;
use crate::json::{any_string, each_object, each_string};

const SEARCH_TOOLS: [&str; 4] = ["grep", "glob", "find", "grep_files"];
/// The members by which a result names its call, in the APIs of Anthropic and OpenAI.
const CALL_REFERENCES: [&str; 3] = ["tool_use_id", "call_id", "tool_call_id"];

/// Matches a search program in a command. After a pipe, such a program only filters its input.
static SEARCH_COMMAND: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:^|[^|\s]|\|\||\\n)\s*\b(?:[efu]?grep|rg|find|fd)\s")
        .expect("the pattern is valid")
});

/// The ids of a request's tool calls that are searches.
pub struct Searches(BTreeSet<String>);

impl Searches {
    pub fn in_request(parts: &Parts) -> Self {
        let mut ids = BTreeSet::new();
        for part in parts {
            each_object(&part.1, &mut |object| ids.extend(search_id(object).map(str::to_owned)));
        }
        Self(ids)
    }

    /// Returns `value` with the lines of each search's result sorted.
    pub fn sorted(&self, value: &Value) -> Value {
        let mut value = value.clone();
        self.sort_results(&mut value);
        value
    }

    fn sort_results(&self, value: &mut Value) {
        let mut ids = CALL_REFERENCES.iter().filter_map(|name| value[name].as_str());
        let is_result = value.get("name").is_none() && ids.any(|id| self.0.contains(id));
        match value {
            _ if is_result => each_string(value, &mut sort_lines),
            Value::Array(items) => items.iter_mut().for_each(|item| self.sort_results(item)),
            Value::Object(members) => members.values_mut().for_each(|m| self.sort_results(m)),
            _ => {}
        }
    }
}

fn search_id(object: &Value) -> Option<&str> {
    let call = object.get("function").unwrap_or(object);
    let name = call["name"].as_str()?.to_lowercase();
    let input = call.get("input").unwrap_or(&call["arguments"]);
    // OpenAI's APIs send the arguments as JSON in a string.
    let parsed = input.as_str().and_then(|text| serde_json::from_str(text).ok());
    let input = parsed.as_ref().unwrap_or(input);
    let command = ["command", "cmd"].iter().find_map(|name| input.get(name));
    let command = command.or(Some(input).filter(|input| input.is_string()));
    let is_search = SEARCH_TOOLS.contains(&name.as_str())
        || command.is_some_and(|command| any_string(command, &|it| SEARCH_COMMAND.is_match(it)));
    object.get("call_id").unwrap_or(&object["id"]).as_str().filter(|_| is_search)
}

fn sort_lines(text: &mut String) {
    // Codex may wrap a command's output in JSON.
    if let Ok(mut wrapper @ Value::Object(_)) = serde_json::from_str(text) {
        each_string(&mut wrapper, &mut sort_lines);
        *text = wrapper.to_string();
        return;
    }
    let mut lines = Vec::from_iter(text.split('\n'));
    lines.sort_by_cached_key(|&line| (without_variable_text(line), line));
    *text = lines.join("\n");
}
