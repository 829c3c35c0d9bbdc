//! Visits every text of a job's evidence that could hold a secret.
//!
//! Each struct is destructured completely, so that adding a field fails to compile until the field
//! is handled here.

use dynocap_harness::{Conversation, ToolEvent};

use super::{
    Audit, ChangedFile, CommandResult, FileAccess, FileFact, Grade, Grading, HarnessRun, HttpEvent,
    JobEvidence, McpCall, MockCall, Patch, Process, Skill, Turn, Unreached, Vote, WarnedTool,
    Warning,
};
use crate::json::{Visit, each_text};
use crate::redact::texts::{all, keys, members};

impl JobEvidence {
    pub(crate) fn each_text(&mut self, visit: Visit) {
        let Self {
            setup,
            harness,
            mock_calls,
            audit,
            http,
            unreached,
            skills,
            files_before,
            files_after,
            patch,
            verify,
            verify_as_left,
            verify_faults,
            error,
            warnings,
            timing: _,
            is_replayed: _,
            pinned: _,
            mcp,
            turns,
            persona_usage: _,
            grading,
            is_stopped_early: _,
        } = self;
        for McpCall { server, tool, input, category: _ } in
            mcp.iter_mut().flat_map(|it| &mut it.calls)
        {
            all([server, tool], visit);
            each_text(input, visit);
        }
        for Turn { prompt, final_message, duration_ms: _, tool_calls: _ } in turns {
            all([prompt].into_iter().chain(final_message), visit);
        }
        grading.iter_mut().for_each(|grading| of_grading(grading, visit));
        for result in setup.iter_mut().chain(verify).chain(verify_as_left) {
            let CommandResult { command, stdout, stderr, exit_code: _, duration_ms: _ } = result;
            all([command, stdout, stderr], visit);
        }
        harness.iter_mut().for_each(|run| of_harness(run, visit));
        for MockCall {
            executable,
            argv,
            cwd,
            stdout,
            stderr,
            timestamp: _,
            exit_code: _,
            phase: _,
        } in mock_calls
        {
            all([executable, cwd, stdout, stderr].into_iter().chain(argv), visit);
        }
        if let Some(Audit { processes, files, gaps }) = audit {
            for Process { program, argv, cwd, parent: _ } in processes {
                all([program, cwd].into_iter().chain(argv), visit);
            }
            for FileAccess { path, target, access: _, by: _, is_new: _ } in files {
                all([path].into_iter().chain(target), visit);
            }
            all(gaps, visit);
        }
        for HttpEvent { method, url, body, status: _ } in
            http.iter_mut().flat_map(|it| &mut it.events)
        {
            all([method, url].into_iter().chain(body), visit);
        }
        let Unreached { refused, private, failed, connected, is_partial: _ } = unreached;
        [refused, private, failed, connected].into_iter().for_each(|hosts| members(hosts, visit));
        for Skill { path, name, opening, has_plain_header: _ } in skills {
            all([path].into_iter().chain(name).chain(opening), visit);
        }
        for facts in [files_before, files_after] {
            keys(facts, visit);
            facts.values_mut().for_each(|fact| of_file(fact, visit));
        }
        if let Some(Patch { files, ignored, problem }) = patch {
            all(ignored.iter_mut().chain(problem), visit);
            for ChangedFile { path, diff, added: _, removed: _, is_cut: _ } in files {
                all([path, diff], visit);
            }
        }
        all(
            verify_faults.iter_mut().chain(error.iter_mut().flat_map(|e| &mut e.diagnostics)),
            visit,
        );
        for Warning { message, tool, kind: _ } in warnings {
            visit(message);
            if let Some(WarnedTool { raw_name, command, kind: _ }) = tool {
                all([raw_name].into_iter().chain(command), visit);
            }
        }
    }
}

fn of_harness(run: &mut HarnessRun, visit: Visit) {
    let HarnessRun { version, transcript, stderr, conversation, exit_code: _, duration_ms: _ } =
        run;
    let Conversation {
        tool_events,
        final_message,
        failure,
        usage: _,
        finished: _,
        stray_lines: _,
        damaged_line: _,
        has_unreported_calls: _,
    } = conversation;
    all([transcript, stderr].into_iter().chain(version).chain(final_message).chain(failure), visit);
    for ToolEvent {
        raw_name,
        input,
        message,
        command,
        output,
        preamble,
        kind: _,
        status: _,
        denied: _,
    } in tool_events
    {
        all(
            [raw_name].into_iter().chain(message).chain(command).chain(output).chain(preamble),
            visit,
        );
        each_text(input, visit);
    }
}

fn of_grading(Grading { background, grades, judge: _, usage: _ }: &mut Grading, visit: Visit) {
    all(background, visit);
    for Grade { statement, votes, passed: _ } in grades {
        visit(statement);
        for Vote { reason, quotes, passed: _ } in votes {
            all([reason].into_iter().chain(quotes), visit);
        }
    }
}

fn of_file(fact: &mut FileFact, visit: Visit) {
    match fact {
        FileFact::File { text, size: _, sha256: _ } => all(text, visit),
        FileFact::Link(target) => of_file(target, visit),
        FileFact::Unreadable(why) => visit(why),
        FileFact::Missing | FileFact::Directory | FileFact::Special => {}
    }
}
