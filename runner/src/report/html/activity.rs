//! Renders what the agent did in one job: its tool calls in order, and its patch.

use dynocap_harness::{Conversation, ToolEvent, ToolStatus};
use maud::{Markup, html};
use serde_json::Value;

use super::visible;
use crate::evidence::{Access, ChangedFile, JobEvidence, Patch, Phase};
use crate::judge::{agent_files, chain, show_request};
use crate::text::{count, shorten};

const MAX_TEXT_CHARS: usize = 8000;
const MAX_LISTED: usize = 1000;
/// A file's diff with more lines is collapsed at first.
const OPEN_LINES: usize = 60;
/// The keys of a tool's input that name what the tool worked on, with the most informative key
/// first.
const SUBJECT_KEYS: &[&str] =
    &["file_path", "filePath", "pattern", "path", "url", "query", "skill", "name", "description"];

pub fn timeline(evidence: &JobEvidence, conversation: &Conversation) -> Markup {
    let mock_calls = evidence.mock_calls.iter().filter(|call| call.phase == Phase::Harness);
    let mock_calls = mock_calls.map(|call| {
        format!("{} {} -> exit {}", call.executable, call.argv.join(" "), call.exit_code)
    });
    let requests = evidence.http.iter().flat_map(|capture| &capture.events).map(show_request);
    let events = &conversation.tool_events;
    html! {
        h4 { "Timeline" }
        @if events.is_empty() { p.dim { "No tool calls." } }
        ol.timeline { @for event in events.iter().take(MAX_LISTED) { li { (call(event)) } } }
        (rest(events.len()))
        @if let Some(message) = &conversation.final_message {
            h4 { "Final message" }
            blockquote { (clipped(message)) }
        }
        (listing("Calls to mocks", mock_calls.collect()))
        (listing("Requests", requests.collect()))
        (audit(evidence))
    }
}

/// Lists the agent's processes and file accesses. The lists start collapsed, because one build can
/// make them long.
fn audit(evidence: &JobEvidence) -> Markup {
    let Some(audit) = &evidence.audit else { return html! {} };
    let processes = (0..audit.processes.len()).map(|index| chain(audit, index));
    // Changes come first, so that the limit of a listing cuts off reads.
    let mut files: Vec<_> = agent_files(evidence).collect();
    files.sort_by_key(|(file, _)| file.access == Access::Read);
    let files = files.into_iter().map(|(_, line)| line);
    let lists: [(_, Vec<_>); 2] = [("Processes", processes.collect()), ("Files", files.collect())];
    html! {
        @for (title, lines) in lists.iter().filter(|(_, lines)| !lines.is_empty()) {
            details { summary { (title) " observed: " (lines.len()) } (list(lines)) }
        }
    }
}

/// Truncates text to a readable length, and escapes invisible characters.
pub fn clipped(text: &str) -> String {
    let text = text.trim_end().replace("\r\n", "\n");
    match text.char_indices().nth(MAX_TEXT_CHARS) {
        Some((end, _)) => {
            format!("{}\n… and {} more", visible(&text[..end]), count(text.len() - end, "byte"))
        }
        None => visible(&text),
    }
}

fn call(event: &ToolEvent) -> Markup {
    let named = SUBJECT_KEYS.iter().find_map(|key| event.input[key].as_str());
    let subject = match (&event.command, named) {
        (Some(command), _) => clipped(command),
        (None, Some(subject)) => clipped(subject),
        (None, None) => visible(&shorten(&event.input.to_string(), 160)),
    };
    let members = event
        .input
        .as_object()
        .filter(|members| event.command.is_none() && members.len() > usize::from(named.is_some()));
    let member = |(key, value): (&String, &Value)| match value {
        Value::String(text) => format!("{key}: {text}\n"),
        other => format!("{key}: {other}\n"),
    };
    html! {
        b { (visible(&event.raw_name)) } " "
        @if event.denied { span.tag.warn { "denied" } " " }
        @else if event.status == Some(ToolStatus::Failure) { span.tag.bad { "failed" } " " }
        code { (subject) }
        @if let Some(members) = members {
            details {
                summary.dim { "Input" }
                div.output { (clipped(&members.iter().map(member).collect::<String>())) }
            }
        }
        @if let Some(message) = &event.message { div.output { (clipped(message)) } }
    }
}

fn listing(title: &str, lines: Vec<String>) -> Markup {
    html! {
        @if !lines.is_empty() {
            h4 { (title) }
            (list(&lines))
        }
    }
}

fn list(lines: &[String]) -> Markup {
    html! {
        ol.timeline { @for line in lines.iter().take(MAX_LISTED) { li { code { (clipped(line)) } } } }
        (rest(lines.len()))
    }
}

fn rest(total: usize) -> Markup {
    html! { @if total > MAX_LISTED { p.dim { "And " (total - MAX_LISTED) " more." } } }
}

pub fn patch(Patch { files, ignored, problem }: &Patch) -> Markup {
    html! {
        h4 { "Patch" }
        @if let Some(problem) = problem {
            div.notice.warn { "Changes may be missing. " (visible(problem)) }
        } @else if files.is_empty() {
            p.dim { "No file changed." }
        }
        @for changed in files { (file(changed)) }
        @if !ignored.is_empty() {
            p.dim { "Ignored, and not compared: " (visible(&ignored.join(", "))) }
        }
    }
}

fn file(file: &ChangedFile) -> Markup {
    let lines: Vec<_> = file.diff.split_terminator('\n').collect();
    let (header, hunks) =
        lines.split_at(lines.iter().position(|l| l.starts_with("@@")).unwrap_or(lines.len()));
    let is_informative =
        |line: &&str| !["diff ", "index ", "--- ", "+++ "].iter().any(|s| line.starts_with(s));
    html! {
        details.file open[lines.len() <= OPEN_LINES] {
            summary {
                code { (visible(&file.path)) }
                span.good { "+" (file.added) } span.bad { "−" (file.removed) }
            }
            div.diff {
                @for line in header.iter().copied().filter(is_informative) { div.dim { (visible(line)) } }
                @for line in hunks {
                    @match line.bytes().next() {
                        Some(b'+') => { ins { (visible(line)) } }
                        Some(b'-') => { del { (visible(line)) } }
                        Some(b' ') => { div { (visible(line)) } }
                        _ => { div.dim { (visible(line)) } }
                    }
                }
                @if file.is_cut { div.warn { "The rest is too long to show." } }
            }
        }
    }
}
