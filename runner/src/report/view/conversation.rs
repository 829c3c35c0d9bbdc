//! Arranges what the agent did by turn and by tool call.

use std::collections::HashMap;

use dynocap_harness::{ToolEvent, ToolStatus};
use serde_json::Value;

use super::{CallOutcome, CallView, Listing, TurnView};
use crate::evidence::{Access, Audit, JobEvidence, Phase};
use crate::judge::{Matches, agent_files, chain, command_line, script_in, show_request};
use crate::plan::Job;
use crate::text::shorten;

/// The keys of a tool's input that name what the tool worked on, with the most informative key
/// first.
const SUBJECT_KEYS: &[&str] =
    &["file_path", "filePath", "pattern", "path", "url", "query", "skill", "name", "description"];
const MAX_SUBJECT_CHARS: usize = 160;
const UNFINISHED_TURN: &str = "(This turn did not finish, so its message was not kept.)";

type Logs = Vec<(String, Listing<String>)>;

/// Returns the turns, and the evidence that belongs to no single call.
pub fn describe(job: &Job, evidence: &JobEvidence, matches: &Matches) -> (Vec<TurnView>, Logs) {
    let Some(run) = &evidence.harness else { return Default::default() };
    let events = run.conversation.tool_events.iter();
    let mut calls: Vec<_> = (1..).zip(events).map(|(number, event)| call(number, event)).collect();
    let unplaced = (evidence.audit.as_ref())
        .map(|audit| place_processes(audit, &matches.calls_of_processes(), &mut calls));
    let mut calls = calls.into_iter();
    let mut turns = Vec::from_iter(evidence.turns.iter().map(|turn| TurnView {
        prompt: turn.prompt.clone(),
        calls: calls.by_ref().take(turn.tool_calls).collect(),
        reply: turn.final_message.clone(),
    }));
    if turns.is_empty() {
        let reply = run.conversation.final_message.clone();
        turns.push(TurnView { prompt: job.prompt(), calls: calls.collect(), reply });
    } else if calls.len() > 0 {
        turns.push(TurnView {
            prompt: UNFINISHED_TURN.into(),
            calls: calls.collect(),
            reply: None,
        });
    }
    (turns, logs(evidence, unplaced.unwrap_or_default()))
}

fn call(number: usize, event: &ToolEvent) -> CallView {
    let named = SUBJECT_KEYS.iter().find_map(|key| event.input[key].as_str());
    let whole = event.input.to_string();
    let subject = event.command.as_deref().or(named).map(str::to_owned);
    let subject = subject.unwrap_or_else(|| shorten(&whole, MAX_SUBJECT_CHARS));
    let members = event.input.as_object().filter(|members| {
        event.command.is_none() && subject != whole && members.len() > usize::from(named.is_some())
    });
    let member = |(key, value): (&String, &Value)| match value {
        Value::String(text) => format!("{key}: {text}\n"),
        other => format!("{key}: {other}\n"),
    };
    CallView {
        number,
        preamble: event.preamble.clone(),
        tool: event.raw_name.clone(),
        subject,
        input: members.map(|members| members.iter().map(member).collect()),
        outcome: match event.status {
            _ if event.denied => CallOutcome::Denied,
            Some(ToolStatus::Success) => CallOutcome::Succeeded,
            Some(ToolStatus::Failure) => CallOutcome::Failed,
            None => CallOutcome::Unknown,
        },
        output: event.message.clone().or_else(|| event.output.clone()),
        processes: Listing::default(),
    }
}

/// Lists each process under the call that `owners` gives for it, depth first. Returns the processes
/// that belong to no call.
fn place_processes(audit: &Audit, owners: &[Option<usize>], calls: &mut [CallView]) -> Vec<String> {
    let mut children = HashMap::<_, Vec<_>>::new();
    for index in (0..audit.processes.len()).rev() {
        children.entry(audit.lineage(index).nth(1)).or_default().push(index);
    }
    let mut below = |parent, depth| {
        children.remove(&parent).into_iter().flatten().map(move |index| (index, depth))
    };
    let (mut pending, mut unplaced) = (Vec::from_iter(below(None, 0_u8)), Vec::new());
    while let Some((index, depth)) = pending.pop() {
        let process = &audit.processes[index];
        // The shell that the harness starts for a call would only repeat the call's command.
        let is_calls_shell = process.parent.is_none() && script_in(&process.argv).is_some();
        let is_listed = owners[index].is_some() && !is_calls_shell;
        match owners[index] {
            Some(call) if is_listed => {
                calls[call].processes.items.push((depth, command_line(process)))
            }
            Some(_) => {}
            None => unplaced.push(chain(audit, index)),
        }
        pending.extend(below(Some(index), depth.saturating_add(is_listed.into())));
    }
    unplaced
}

fn logs(evidence: &JobEvidence, unplaced_processes: Vec<String>) -> Logs {
    let mock_calls = evidence.mock_calls.iter().filter(|call| call.phase == Phase::Harness);
    let mock_calls = mock_calls.map(|call| {
        format!("{} {} -> exit {}", call.executable, call.argv.join(" "), call.exit_code)
    });
    let mcp_calls = evidence.mcp.iter().flat_map(|log| &log.calls);
    let mcp_calls =
        mcp_calls.map(|it| format!("{} {} {} -> {}", it.server, it.tool, it.input, it.category));
    let requests = evidence.http.iter().flat_map(|capture| &capture.events).map(show_request);
    // Changes come first, so that the limit of a listing cuts off reads.
    let mut files: Vec<_> = agent_files(evidence).collect();
    files.sort_by_key(|(file, _)| file.access == Access::Read);
    let logs: [(_, Listing<_>); _] = [
        ("Calls to mocks", mock_calls.collect()),
        ("Calls to MCP mocks", mcp_calls.collect()),
        ("Requests", requests.collect()),
        ("Other processes", unplaced_processes.into_iter().collect()),
        ("Files observed", files.into_iter().map(|(_, line)| line).collect()),
    ];
    let logs = logs.into_iter().filter(|(_, lines)| lines.total() > 0);
    logs.map(|(title, lines)| (title.into(), lines)).collect()
}
