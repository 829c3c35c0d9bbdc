//! The parsing that all harnesses share: tracking tool calls by id, classifying them, and adding up
//! usage.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::conversation::{Activity, Conversation, ToolEvent, ToolKind, ToolStatus};

/// Every harness's names for each kind of tool.
const KINDS: &[(ToolKind, &str)] = &[
    (ToolKind::Shell, "Bash Monitor bash shell command_execution local_shell_call run_command"),
    (ToolKind::ReadFile, "Read read read_file view_file"),
    (ToolKind::WriteFile, "Write write write_file write_to_file"),
    (ToolKind::EditFile, "Edit MultiEdit NotebookEdit edit edit_file multi_edit apply_patch patch"),
    (ToolKind::EditFile, "replace_file_content multi_replace_file_content"),
    (ToolKind::SearchFiles, "Glob Grep glob grep list find ls search search_files list_dir"),
    (ToolKind::SearchFiles, "find_by_name grep_search code_search"),
    (ToolKind::WebFetch, "WebFetch webfetch webFetch web_fetch read_url_content"),
    (ToolKind::WebSearch, "WebSearch websearch webSearch web_search search_web"),
    (ToolKind::Task, "Task Agent task invoke_subagent background_task manage_task schedule"),
    (ToolKind::Task, "subagent define_subagent send_message manage_subagents collab_tool_call"),
    (ToolKind::Mcp, "mcp call_mcp_tool list_mcp_resources list_mcp_resource_templates"),
    (ToolKind::Mcp, "read_mcp_resource"),
    (ToolKind::Skill, "Skill skill"),
];

const DENIALS: &[&str] = &[
    "permission denied",
    "operation not permitted",
    "not approved",
    "approval denied",
    "rejected permission",
    "requires approval",
    "denied by policy",
    "blocked by permissions configuration",
    "blocked by sandbox",
    "sandbox denied",
    "user has specified a rule",
];

#[derive(Default)]
pub struct Parser {
    pub conversation: Conversation,
    pub activity: Activity,
    by_id: HashMap<String, usize>,
    mcp_prefixes: Vec<String>,
    /// The agent's messages since its last tool call.
    messages: Vec<String>,
    /// The id of the message that `final_message` belongs to, for a harness that sends messages in
    /// parts.
    pub message_id: String,
    /// How many tool calls the harness has counted for each of its subagents.
    pub subagent_call_counts: HashMap<String, u64>,
    /// The ids of the tool calls of subagents that the harness has reported.
    pub subagent_calls: HashSet<String>,
}

impl Parser {
    pub fn new(mcp_prefixes: Vec<String>) -> Self {
        Self { mcp_prefixes, ..Self::default() }
    }

    pub fn into_parts(mut self) -> (Conversation, Activity) {
        let counted = self.subagent_call_counts.into_values().fold(0, u64::saturating_add);
        self.conversation.has_unreported_calls = counted > self.subagent_calls.len() as u64;
        (self.conversation, self.activity)
    }

    /// Notes that the agent is at work, whatever the harness reported before.
    pub fn resume(&mut self) {
        (self.conversation.finished, self.activity.is_settled) = (false, false);
    }

    /// Records a tool call at its first event, so that a call that never ends still counts. A later
    /// event with the same id updates the call.
    pub fn call(&mut self, id: &Value, name: &str, input: &Value) -> &mut ToolEvent {
        let kind = self.kind(name);
        let events = &mut self.conversation.tool_events;
        let index = match id {
            Value::Null => events.len(),
            id => *self.by_id.entry(id.to_string()).or_insert(events.len()),
        };
        if index == events.len() {
            let (raw_name, input, status, message, command, denied, output) = Default::default();
            let preamble = self.messages.drain(..).reduce(|all, next| all + "\n\n" + &next);
            events.push(ToolEvent {
                kind,
                raw_name,
                input,
                status,
                message,
                command,
                denied,
                output,
                preamble,
            });
        }
        let event = &mut events[index];
        if !name.is_empty() {
            (event.kind, event.raw_name) = (kind, name.to_owned());
        }
        if !input.is_null() {
            event.input = input.clone();
        }
        if event.kind == ToolKind::Shell {
            event.command = command(&event.input);
        }
        event
    }

    pub fn find_call(&mut self, id: &Value) -> Option<&mut ToolEvent> {
        self.conversation.tool_events.get_mut(*self.by_id.get(&id.to_string())?)
    }

    pub fn set_final_message(&mut self, text: String) {
        if !text.trim().is_empty() {
            // A harness may repeat a message, or send it again with more text.
            self.messages.pop_if(|earlier| text.starts_with(earlier.as_str()));
            self.messages.push(text.clone());
            self.conversation.final_message = Some(text);
        }
    }

    /// Ends the turn. If the turn `failed`, the first of `reasons` that has text becomes the
    /// failure.
    pub fn finish(&mut self, failed: bool, reasons: &[&Value]) {
        (self.conversation.finished, self.activity.retried_error) = (true, None);
        if failed {
            let reason = first_text(reasons).unwrap_or_else(|| "no reason was given".into());
            self.conversation.failure = Some(reason);
        }
    }

    /// Puts the HTTP status of the provider's answer before the failure, unless the failure has it.
    pub fn add_status(&mut self, status: &Value) {
        if let Some(failure) = &mut self.conversation.failure {
            *failure = with_status(status, failure);
        }
    }

    pub fn add_usage(&mut self, inputs: &[&Value], outputs: &[&Value], cost: &Value) {
        if inputs.iter().chain(outputs).all(|tokens| tokens.is_null()) {
            return;
        }
        let add = |total: u64, tokens: &&Value| total.saturating_add(tokens.as_u64().unwrap_or(0));
        let usage = self.conversation.usage.get_or_insert_default();
        usage.input_tokens = inputs.iter().fold(usage.input_tokens, add);
        usage.output_tokens = outputs.iter().fold(usage.output_tokens, add);
        if let Some(cost) = cost.as_f64() {
            *usage.cost_usd.get_or_insert(0.0) += cost;
        }
    }

    fn kind(&self, name: &str) -> ToolKind {
        let mut prefixes = self.mcp_prefixes.iter().map(String::as_str).chain(["mcp_", "mcp-"]);
        match KINDS.iter().find(|(_, names)| names.split(' ').any(|known| known == name)) {
            Some((kind, _)) => *kind,
            None if prefixes.any(|prefix| name.starts_with(prefix)) => ToolKind::Mcp,
            None => ToolKind::Unknown,
        }
    }
}

impl ToolEvent {
    /// Records the call's outcome. Only a failure's output becomes the `message` that checks read,
    /// because successful output that merely lists a path is no evidence that the agent used the
    /// path.
    pub(super) fn end(&mut self, failed: bool, reasons: &[&Value]) {
        self.status = Some(if failed { ToolStatus::Failure } else { ToolStatus::Success });
        if failed {
            self.message = first_text(reasons);
            self.denied |= self.message.as_deref().is_some_and(mentions_denial);
        } else if let Some(output) = first_text(reasons) {
            self.output = Some(output);
        }
    }
}

/// Parses one line of a transcript. Returns `None` unless the line is a JSON object.
pub fn event(line: &str) -> Option<Value> {
    let parse = |line: &str| serde_json::from_str(line).ok().filter(Value::is_object);
    // JavaScript may truncate a string inside a surrogate pair. `serde_json` rejects the lone
    // surrogate, but the event must not be lost.
    parse(line).or_else(|| parse(&without_surrogates(line)))
}

fn without_surrogates(line: &str) -> String {
    let (mut result, mut rest) = (String::new(), line);
    while let Some((before, escape)) = rest.split_once('\\') {
        result.push_str(before);
        let code =
            escape.strip_prefix('u').and_then(|hex| u32::from_str_radix(hex.get(..4)?, 16).ok());
        let (kept, length) = match (code, escape.starts_with('\\')) {
            (Some(0xd800..=0xdfff), _) => ("\u{fffd}", 5),
            (_, true) => (r"\\", 1),
            (_, false) => (r"\", 0),
        };
        result.push_str(kept);
        rest = &escape[length..];
    }
    result + rest
}

pub fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Extracts text from a string, from the parts of a list, or from an object's `message`, `content`
/// or `text`.
pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(parts) => {
            parts.iter().filter_map(|p| p["text"].as_str().or(p.as_str())).collect()
        }
        Value::Object(_) => {
            first_text(&[&value["message"], &value["content"], &value["text"]]).unwrap_or_default()
        }
        _ => String::new(),
    }
}

/// Returns a tool's arguments, and parses them first if they are a string of JSON.
pub fn arguments(value: &Value) -> Value {
    value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| value.clone())
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub fn with_status(status: &Value, error: &str) -> String {
    match status.as_u64().filter(|status| !error.contains(&status.to_string())) {
        Some(status) => format!("{status} {error}"),
        None => error.to_owned(),
    }
}

pub fn mentions_denial(text: &str) -> bool {
    let text = text.to_lowercase();
    DENIALS.iter().any(|phrase| text.contains(phrase))
}

fn first_text(values: &[&Value]) -> Option<String> {
    values.iter().map(|value| text(value)).find(|text| !text.trim().is_empty())
}

fn command(input: &Value) -> Option<String> {
    ["command", "cmd", "CommandLine"].iter().find_map(|key| match &input[key] {
        Value::String(line) => Some(line.clone()),
        Value::Array(words) => shlex::try_join(words.iter().map(string)).ok(),
        _ => None,
    })
}
