//! Visits every text of a job that could hold a secret.
//!
//! Each struct is destructured completely, so that adding a field fails to compile until the field
//! is handled here.

use super::{Job, SetupStep};
use crate::dyno::{
    Assertion, BodyMatcher, Check, CliMock, CliResponse, CommandMatcher, Endpoint, FileMatcher,
    HttpMock, McpMatcher, McpMock, McpTool, Pattern, ScenarioSpec, TextMatcher, ToolMatcher, User,
};
use crate::json::{Visit, each_text};
use crate::redact::texts::{all, keys};
use crate::redact::{Redactor, UNNAMED_MARKER};

impl Job {
    /// The job as reports show it. The id is not redacted, because files and other runs are matched
    /// by id.
    pub(crate) fn redacted(&self, redactor: &Redactor) -> Self {
        let mut shown = self.clone();
        shown.each_text(&mut |text| *text = redactor.redact(text));
        shown
    }

    pub(crate) fn each_text(&mut self, visit: Visit) {
        for step in &mut self.setup {
            match step {
                SetupStep::Run(text) | SetupStep::Copy { label: text, .. } => visit(text),
                SetupStep::Unreadable { label, reason } => all([label, reason], visit),
            }
        }
        let ScenarioSpec {
            prompt,
            env,
            cli_mocks,
            http_mocks,
            endpoints,
            assertions,
            verify_trusts,
            mcp_mocks,
            user,
            expected_output,
            stops_at_skill,
        } = &mut self.spec;
        all(expected_output.iter_mut().chain(stops_at_skill), visit);
        match user {
            Some(User::Replies(replies)) => all(replies, visit),
            Some(User::Persona { text, harness: _, max_turns: _ }) => visit(text),
            None => {}
        }
        keys(mcp_mocks, visit);
        mcp_mocks.values_mut().for_each(|mock| of_mcp_mock(mock, visit));
        all([prompt].into_iter().chain(env.values_mut()).chain(verify_trusts), visit);
        keys(cli_mocks, visit);
        for mock in cli_mocks.values_mut() {
            let CliMock::Responses { responses, then } = mock else { continue };
            let last = then.response_mut();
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

fn of_mcp_mock(McpMock { instructions, tools }: &mut McpMock, visit: Visit) {
    all(instructions, visit);
    keys(tools, visit);
    for McpTool { description, input_schema, responses, then } in tools.values_mut() {
        all(description, visit);
        let values = responses.iter_mut().chain(then.response_mut()).chain([input_schema]);
        values.for_each(|value| each_text(value, visit));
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
        Check::File(FileMatcher { path: text, file_use: _, is_negated: _ })
        | Check::SkillReferenced(text)
        | Check::SkillNotReferenced(text)
        | Check::Rubric(text)
        | Check::ArtifactExists(text)
        | Check::ArtifactNotExists(text)
        | Check::ArtifactUnchanged(text)
        | Check::TranscriptContains(text)
        | Check::FinalMessageContains(text) => visit(text),
        Check::FinalMessageMatches(pattern) | Check::FinalMessageNotMatches(pattern) => {
            of_pattern(pattern, visit);
        }
        Check::McpCalled(matcher) | Check::McpNotCalled(matcher) => {
            let McpMatcher { server, tool, input } = matcher;
            all([server, tool], visit);
            input.iter_mut().for_each(|value| each_text(value, visit));
        }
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

/// If redaction makes a pattern invalid, the whole pattern is replaced with a marker.
fn of_pattern(pattern: &mut Pattern, visit: Visit) {
    let (source, flags): (String, String) = pattern.clone().into();
    let mut visited = source.clone();
    visit(&mut visited);
    if visited != source {
        let new = Pattern::new(&visited, &flags).or_else(|_| Pattern::new(UNNAMED_MARKER, ""));
        *pattern = new.expect("a marker is a valid pattern");
    }
}

/// If redaction makes a URL invalid, the URL is replaced with one whose host is a marker.
fn of_endpoint(endpoint: &mut Endpoint, visit: Visit) {
    let mut url = endpoint.url.to_string();
    visit(&mut url);
    let new = url.parse().or_else(|_| format!("http://{UNNAMED_MARKER}").parse());
    endpoint.url = new.expect("a marker is a valid host");
}
