//! Visits every text of a job and of its record in which a secret could be.
//!
//! The structs are taken apart field by field, so that a new field cannot be forgotten here.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use super::marker::UNNAMED;
use crate::dyno::{
    Assertion, BodyMatcher, Check, CliMock, CliResponse, CommandMatcher, Endpoint, Exhausted,
    HttpMock, Pattern, Task, TextMatcher, ToolMatcher,
};
use crate::evidence::{
    ChangedFile, CommandResult, Conversation, FileFact, HarnessRun, HttpEvent, MockCall, Patch,
    Record, ToolEvent, Unreached, WarnedTool, Warning,
};
use crate::json::{Visit, each_text};
use crate::plan::{Job, SetupStep};

impl Record {
    pub(super) fn each_text(&mut self, visit: Visit) {
        let Self {
            setup,
            harness,
            mock_calls,
            http,
            unreached,
            files_before,
            files_after,
            patch,
            verify,
            verify_faults,
            error,
            warnings,
            timing: _,
            is_replayed: _,
            pinned: _,
        } = self;
        for result in setup.iter_mut().chain(verify) {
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
        for HttpEvent { method, url, body, status: _ } in
            http.iter_mut().flat_map(|it| &mut it.events)
        {
            all([method, url].into_iter().chain(body), visit);
        }
        let Unreached { refused, failed, greeted } = unreached;
        [refused, failed, greeted].into_iter().for_each(|hosts| members(hosts, visit));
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
    } = conversation;
    all([transcript, stderr].into_iter().chain(version).chain(final_message).chain(failure), visit);
    for ToolEvent { raw_name, input, message, command, kind: _, status: _, denied: _ } in
        tool_events
    {
        all([raw_name].into_iter().chain(message).chain(command), visit);
        each_text(input, visit);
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

impl Job {
    pub(crate) fn each_text(&mut self, visit: Visit) {
        for step in &mut self.setup {
            match step {
                SetupStep::Run(text) | SetupStep::Copy { label: text, .. } => visit(text),
                SetupStep::Unreadable { label, reason } => all([label, reason], visit),
            }
        }
        let Task { prompt, env, cli_mocks, http_mocks, endpoints, assertions } = &mut self.task;
        all([prompt].into_iter().chain(env.values_mut()), visit);
        keys(cli_mocks, visit);
        for mock in cli_mocks.values_mut() {
            let CliMock::Responses { responses, then } = mock else { continue };
            let last = if let Exhausted::Respond(response) = then { Some(response) } else { None };
            for CliResponse { stdout, stderr, exit_code: _ } in responses.iter_mut().chain(last) {
                all([stdout, stderr], visit);
            }
        }
        for mock in http_mocks.values_mut() {
            let HttpMock::Response(response) = mock else { continue };
            all(response.headers.values_mut().chain([&mut response.body]), visit);
        }
        endpoints.iter_mut().for_each(|endpoint| of_endpoint(endpoint, visit));
        for Assertion { label, check, id: _ } in assertions {
            all(label, visit);
            of_check(check, visit);
        }
    }
}

fn of_check(check: &mut Check, visit: Visit) {
    match check {
        Check::ToolCalled(matcher) | Check::ToolNotCalled(matcher) => {
            let ToolMatcher { command, path, kind: _ } = matcher;
            of_text_matcher(command, visit);
            all(path, visit);
        }
        Check::CommandCalled(matcher) | Check::CommandNotCalled(matcher) => {
            let CommandMatcher {
                executable,
                args,
                args_in_order,
                args_matching,
                original_includes,
                original_matches,
            } = matcher;
            all(
                args.iter_mut().chain(args_in_order).chain(original_includes).chain([executable]),
                visit,
            );
            args_matching.iter_mut().chain(original_matches).for_each(|it| of_pattern(it, visit));
        }
        Check::Sequence(inner) | Check::AnyOf(inner) => {
            inner.iter_mut().for_each(|check| of_check(check, visit));
        }
        Check::SkillReferenced(text)
        | Check::ArtifactExists(text)
        | Check::ArtifactNotExists(text)
        | Check::ArtifactUnchanged(text)
        | Check::TranscriptContains(text)
        | Check::FinalMessageContains(text) => visit(text),
        Check::ArtifactContains { path, text } => all([path, text], visit),
        Check::HttpCalled { endpoint, body, status: _ }
        | Check::HttpNotCalled { endpoint, body } => {
            let BodyMatcher { json, includes } = body;
            of_endpoint(endpoint, visit);
            json.iter_mut().for_each(|value| each_text(value, visit));
            all(includes, visit);
        }
        Check::Verify { command, stdout, stderr, exit_code: _ } => {
            visit(command);
            [stdout, stderr].into_iter().for_each(|matcher| of_text_matcher(matcher, visit));
        }
    }
}

fn of_text_matcher(matcher: &mut Option<TextMatcher>, visit: Visit) {
    use TextMatcher::{Equals, Includes, Matches, StartsWith};
    match matcher {
        Some(Equals(text) | Includes(text) | StartsWith(text)) => visit(text),
        Some(Matches(pattern)) => of_pattern(pattern, visit),
        None => {}
    }
}

/// A pattern that a marker makes invalid becomes a marker as a whole.
fn of_pattern(pattern: &mut Pattern, visit: Visit) {
    let (source, flags): (String, String) = pattern.clone().into();
    let mut visited = source.clone();
    visit(&mut visited);
    if visited != source {
        let new = Pattern::new(&visited, &flags).or_else(|_| Pattern::new(UNNAMED, ""));
        *pattern = new.expect("a marker is a valid pattern");
    }
}

/// A URL that a marker makes invalid keeps only a marker for its host.
fn of_endpoint(endpoint: &mut Endpoint, visit: Visit) {
    let mut url = endpoint.url.to_string();
    visit(&mut url);
    let new = url.parse().or_else(|_| format!("http://{UNNAMED}").parse());
    endpoint.url = new.expect("a marker is a valid host");
}

fn all<'a>(texts: impl IntoIterator<Item = &'a mut String>, visit: Visit) {
    texts.into_iter().for_each(visit);
}

fn visited(mut text: String, visit: Visit) -> String {
    visit(&mut text);
    text
}

pub fn members(set: &mut BTreeSet<String>, visit: Visit) {
    *set = take(set).into_iter().map(|text| visited(text, visit)).collect();
}

pub fn keys<T>(map: &mut BTreeMap<String, T>, visit: Visit) {
    *map = take(map).into_iter().map(|(key, value)| (visited(key, visit), value)).collect();
}
