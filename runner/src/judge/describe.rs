//! Describes checks for reports.

use serde_json::json;

use super::Verdict;
use crate::dyno::{
    Assertion, BodyMatcher, Check, CommandMatcher, FileMatcher, McpMatcher, TextMatcher,
    ToolMatcher,
};
use crate::text::count;

/// An assertion's [`title`], preceded by its label if there is a label.
pub fn labelled_title(Assertion { label, check, .. }: &Assertion) -> String {
    label.as_ref().map(|label| format!("{label}  ")).unwrap_or_default() + &title(check)
}

/// What was expected and what was observed, for the reports that have one text for both.
pub fn message(check: &Check, verdict: &Verdict) -> String {
    format!("Expected: {}. Observed: {}", expectation(check), verdict.observed)
}

/// Formats a check as a function call, such as `artifact.exists(notes.txt)`.
pub fn title(check: &Check) -> String {
    let arguments = match check {
        Check::ToolCalled(matcher) | Check::ToolNotCalled(matcher) => {
            let path = matcher.path.iter().map(|path| format!("path: {path}"));
            let details = path.chain(matcher.command.iter().map(text_field));
            [matcher.kind.to_string()].into_iter().chain(details).collect()
        }
        Check::CommandCalled(matcher) | Check::CommandNotCalled(matcher) => {
            [vec![matcher.executable.clone()], command_fields(matcher)].concat()
        }
        Check::File(matcher) => vec![matcher.path.clone()],
        Check::Sequence(steps) => vec![count(steps.len(), "step")],
        Check::AnyOf(branches) => vec![count(branches.len(), "branch")],
        Check::HttpCalled { endpoint, status, body } => [endpoint.id.clone()]
            .into_iter()
            .chain(status.map(|s| format!("status: {s}")))
            .chain(body_fields(body))
            .collect(),
        Check::HttpNotCalled { endpoint, body } => {
            [endpoint.id.clone()].into_iter().chain(body_fields(body)).collect()
        }
        Check::McpCalled(matcher) | Check::McpNotCalled(matcher) => {
            let input = matcher.input.iter().map(|input| format!("input: {input}"));
            [matcher.server.clone(), matcher.tool.clone()].into_iter().chain(input).collect()
        }
        Check::FinalMessageMatches(pattern) | Check::FinalMessageNotMatches(pattern) => {
            vec![pattern.to_string()]
        }
        Check::SkillReferenced(subject)
        | Check::SkillNotReferenced(subject)
        | Check::Rubric(subject)
        | Check::ArtifactExists(subject)
        | Check::ArtifactNotExists(subject)
        | Check::ArtifactContains { path: subject, .. }
        | Check::ArtifactUnchanged(subject)
        | Check::TranscriptContains(subject)
        | Check::FinalMessageContains(subject)
        | Check::Verify { command: subject, .. } => vec![subject.clone()],
    };
    format!("{}({})", check.type_name(), arguments.join(", "))
}

/// What the evidence must show for a check to pass.
pub fn expectation(check: &Check) -> String {
    let joined =
        |checks: &[Check], word| checks.iter().map(expectation).collect::<Vec<_>>().join(word);
    match check {
        Check::ToolCalled(matcher) => tool_call(matcher),
        Check::ToolNotCalled(matcher) => format!("no {}", tool_call(matcher)),
        Check::CommandNotCalled(matcher) => {
            let fields = command_fields(matcher).join(", ");
            let with = if fields.is_empty() { "" } else { " with " };
            format!("no {} command{with}{fields}", matcher.executable)
        }
        Check::File(FileMatcher { path, file_use, is_negated }) => {
            format!("{} file matching \"{path}\" {file_use}", if *is_negated { "no" } else { "a" })
        }
        Check::Sequence(steps) => joined(steps, " before "),
        Check::AnyOf(branches) => joined(branches, " or "),
        Check::SkillReferenced(name) => format!("skill \"{name}\" instruction file reference"),
        Check::SkillNotReferenced(name) => format!("skill \"{name}\" not to be loaded"),
        Check::Rubric(statement) => statement.trim_end_matches('.').into(),
        Check::FinalMessageMatches(pattern) => format!("final message matching {pattern}"),
        Check::FinalMessageNotMatches(pattern) => format!("final message not matching {pattern}"),
        Check::McpCalled(matcher) => format!("a call to {}", mcp_call(matcher)),
        Check::McpNotCalled(matcher) => format!("no call to {}", mcp_call(matcher)),
        Check::ArtifactExists(path) => format!("artifact \"{path}\" to exist"),
        Check::ArtifactNotExists(path) => format!("artifact \"{path}\" to be absent"),
        Check::ArtifactContains { path, text } => {
            format!("artifact \"{path}\" containing \"{text}\"")
        }
        Check::ArtifactUnchanged(path) => {
            format!("artifact \"{path}\" unchanged from the baseline")
        }
        Check::TranscriptContains(text) => format!("transcript containing \"{text}\""),
        Check::FinalMessageContains(text) => format!("final message containing \"{text}\""),
        Check::CommandCalled(_) | Check::HttpCalled { .. } | Check::HttpNotCalled { .. } => {
            title(check)
        }
        Check::Verify { command, exit_code, stdout, stderr } => {
            let outputs = [("stdout", stdout), ("stderr", stderr)].into_iter();
            let outputs =
                outputs.filter_map(|(name, m)| Some(format!("{name} {}", text_field(m.as_ref()?))));
            let code = exit_code.map(|code| format!("exit code {code}"));
            let wanted: Vec<_> = code.into_iter().chain(outputs).collect();
            format!("verification command \"{command}\" with {}", wanted.join(", "))
        }
    }
}

fn tool_call(ToolMatcher { kind, command, path }: &ToolMatcher) -> String {
    match (command, path) {
        (Some(TextMatcher::Equals(text)), _) => format!("shell command equal to \"{text}\""),
        (Some(TextMatcher::Includes(text)), _) => format!("shell command including \"{text}\""),
        (Some(TextMatcher::StartsWith(text)), _) => {
            format!("shell command starting with \"{text}\"")
        }
        (Some(TextMatcher::Matches(pattern)), _) => format!("shell command matching {pattern}"),
        (None, Some(path)) => format!("{kind} tool call for path \"{path}\""),
        (None, None) => format!("{kind} tool call"),
    }
}

fn mcp_call(McpMatcher { server, tool, input }: &McpMatcher) -> String {
    let input = input.as_ref().map(|input| format!(" with {input}")).unwrap_or_default();
    format!("{tool} of the MCP server {server}{input}")
}

fn text_field(matcher: &TextMatcher) -> String {
    match matcher {
        TextMatcher::Equals(text) => format!("equals: {text}"),
        TextMatcher::Includes(text) => format!("includes: {text}"),
        TextMatcher::StartsWith(text) => format!("startsWith: {text}"),
        TextMatcher::Matches(pattern) => format!("matches: {pattern}"),
    }
}

fn body_fields(BodyMatcher { json, includes }: &BodyMatcher) -> impl Iterator<Item = String> {
    let json = json.iter().map(|value| format!("json: {value}"));
    json.chain(includes.iter().map(|text| format!("bodyIncludes: {text}")))
}

fn command_fields(matcher: &CommandMatcher) -> Vec<String> {
    let list = |words: &[String]| (!words.is_empty()).then(|| json!(words).to_string());
    let patterns: Vec<_> = matcher.args_matching.iter().map(ToString::to_string).collect();
    let fields = [
        ("args", list(&matcher.args)),
        ("argsInOrder", list(&matcher.args_in_order)),
        ("argsMatching", (!patterns.is_empty()).then(|| patterns.join(", "))),
        ("originalIncludes", matcher.original_includes.clone()),
        ("originalMatches", matcher.original_matches.as_ref().map(ToString::to_string)),
    ];
    fields.into_iter().filter_map(|(name, value)| Some(format!("{name}: {}", value?))).collect()
}
