//! Checks on tool calls. A call counts whether it worked, failed or was denied.

use std::ops::Range;

use dynocap_harness::ToolEvent;
use serde_json::Value;

use super::{Finding, Inconclusive, Verdict, shell};
use crate::dyno::{TextMatcher, TooSlow, ToolMatcher};
use crate::text::{count, excerpt};

/// The input keys that hold a path, in lower case and without underscores.
const PATH_KEYS: &[&str] = &[
    "path",
    "filepath",
    "file",
    "notebookpath",
    "absolutepath",
    "targetfile",
    "directorypath",
    "targetdirectory",
    "searchpath",
];
const PATCH_HEADERS: &[&str] =
    &["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];

pub fn called(matcher: &ToolMatcher, events: &[ToolEvent]) -> Finding {
    let kind = matcher.kind;
    let calls: Vec<_> = events.iter().filter(|event| event.kind == kind).collect();
    for event in &calls {
        if matches(matcher, event)? {
            return Ok(Verdict::new(true, show(event)));
        }
    }
    if matcher.command.is_some() && calls.iter().any(|event| event.command.is_none()) {
        return Err(Inconclusive("the harness reported a shell call without its command".into()));
    }
    let calls_seen = count(calls.len(), &format!("{kind} tool call"));
    Ok(Verdict::new(
        false,
        match &matcher.path {
            _ if calls.is_empty() => format!("no {kind} tool calls observed"),
            Some(_) => format!("{calls_seen}, none for that path"),
            None => format!("{calls_seen}, none matching"),
        },
    ))
}

pub fn matches(matcher: &ToolMatcher, event: &ToolEvent) -> Result<bool, TooSlow> {
    let is_named = |wanted| paths(&event.input).iter().any(|path| ends_with(path, wanted));
    if event.kind != matcher.kind || !matcher.path.as_deref().is_none_or(is_named) {
        return Ok(false);
    }
    let Some(wanted) = &matcher.command else { return Ok(true) };
    // The unwrapped script is matched too. Otherwise `startsWith: rm` could never match, because
    // Codex wraps every command in `bash -lc`.
    for line in
        event.command.iter().cloned().chain(event.command.as_deref().and_then(shell::unwrap))
    {
        if find_text(wanted, &line)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

pub fn find_text(matcher: &TextMatcher, text: &str) -> Result<Option<Range<usize>>, TooSlow> {
    Ok(match matcher {
        TextMatcher::Equals(wanted) => (text == wanted).then_some(0..wanted.len()),
        TextMatcher::StartsWith(wanted) => text.starts_with(wanted).then_some(0..wanted.len()),
        TextMatcher::Includes(wanted) => text.find(wanted).map(|at| at..at + wanted.len()),
        TextMatcher::Matches(pattern) => pattern.find(text)?,
    })
}

pub fn show(event: &ToolEvent) -> String {
    format!("{}: {}", event.raw_name, excerpt(&detail(event)))
}

pub fn detail(event: &ToolEvent) -> String {
    event.command.clone().unwrap_or_else(|| event.input.to_string())
}

/// Whether `path` is `wanted`, or ends with `/` and `wanted`.
pub fn ends_with(path: &str, wanted: &str) -> bool {
    let tidy = |path: &str| path.strip_prefix("./").unwrap_or(path).replace('\\', "/");
    format!("/{}", tidy(path)).ends_with(&format!("/{}", tidy(wanted)))
}

/// The paths that a tool's input names.
pub fn paths(input: &Value) -> Vec<&str> {
    fn of_member<'a>((key, value): (&String, &'a Value)) -> Vec<&'a str> {
        match value {
            Value::String(patch) if key == "patchText" => (patch.lines())
                .filter_map(|line| PATCH_HEADERS.iter().find_map(|it| line.strip_prefix(it)))
                .map(str::trim)
                .collect(),
            Value::String(path) if PATH_KEYS.contains(&&*key.to_lowercase().replace('_', "")) => {
                vec![path]
            }
            Value::Array(_) => paths(value),
            _ => Vec::new(),
        }
    }
    match input {
        Value::String(path) => vec![path],
        Value::Array(items) => items.iter().flat_map(paths).collect(),
        Value::Object(members) => members.iter().flat_map(of_member).collect(),
        _ => Vec::new(),
    }
}
