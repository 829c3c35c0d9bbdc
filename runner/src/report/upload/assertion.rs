//! Converts assertions and their verdicts to the upload schema.

use std::num::NonZeroU32;

use super::schema::{self, Child, Command, Display, Evidence, List, Node, Regex, Text, Version};
use crate::dyno::{Assertion, Check, CommandMatcher, Pattern, TextMatcher};
use crate::evidence::JobEvidence;
use crate::judge::{Matches, Verdict, expectation, labelled_title, message, title};
use crate::plan::Job;

pub fn all(
    job: &Job,
    evidence: &JobEvidence,
    verdicts: &[Verdict],
    version: Version,
) -> Vec<schema::Assertion> {
    let tools = evidence.harness.iter().flat_map(|run| &run.conversation.tool_events);
    let requests = evidence.http.iter().flat_map(|capture| &capture.events);
    let mut kinds: Vec<_> = (tools.clone().map(|event| event.kind.to_string()))
        .chain(requests.map(|event| format!("http:{}", event.method)))
        .collect();
    // From v5 on, requests do not count.
    let observed_count = if version < Version::MCP { kinds.len() } else { tools.count() } as u64;
    kinds.sort();
    kinds.dedup();
    let seen = Matches::new(job, evidence);
    let one = |(assertion, verdict): (&Assertion, &Verdict)| {
        let (Assertion { id, check, .. }, title) = (assertion, labelled_title(assertion));
        let matches = seen.of(check, verdict);
        let observations = Evidence {
            observed_count: Some(observed_count),
            matched_count: Some(matches.len() as u64).filter(|&count| count > 0),
            matched_branch_index: verdict.matched_branch.and_then(|n| NonZeroU32::new(n as u32)),
            observed_kinds: Some(List::cut(kinds.iter().map(|kind| Text::cut(kind)))),
            matches: some(matches.iter().filter_map(|found| Text::some(&found.text))),
        };
        schema::Assertion {
            assertion_id: Text::cut(id),
            label: Text::cut(&title),
            r#type: Text::cut(check.type_name()),
            passed: verdict.passed,
            message: Text::cut(&message(check, verdict)),
            definition: Some(node(check, version)),
            display: Some(Display {
                title: Text::cut(&title),
                expectation: Text::cut(&expectation(check)),
                observed: Text::some(&verdict.observed),
                children: List::cut(children(check, verdict)),
            }),
            evidence: Some(observations),
        }
    };
    job.spec.assertions.iter().zip(verdicts).map(one).collect()
}

fn children(check: &Check, verdict: &Verdict) -> Vec<Child> {
    let child = |(index, (step, passed)): (usize, (&Check, _))| Child {
        index: super::mocks::sequence(index),
        r#type: Text::cut(step.type_name()),
        title: Text::cut(&title(step)),
        expectation: Text::cut(&expectation(step)),
        observed: None,
        passed,
    };
    verdict.steps(check).enumerate().map(child).collect()
}

fn node(check: &Check, version: Version) -> Node {
    let mut node = Node { r#type: Text::cut(check.type_name()), ..Node::default() };
    node.path = check.artifact().and_then(Text::some);
    match check {
        Check::ToolCalled(matcher) | Check::ToolNotCalled(matcher) => {
            node.tool = Text::some(matcher.kind.as_str());
            node.path = matcher.path.as_deref().and_then(Text::some);
            node.command = matcher.command.as_ref().and_then(text_matcher).map(Command::Text);
        }
        Check::CommandCalled(matcher) | Check::CommandNotCalled(matcher) => {
            node.executable = Text::some(&matcher.executable);
            node.command = command_matcher(matcher).map(Command::Parsed);
        }
        Check::Sequence(steps) | Check::AnyOf(steps) => {
            node.steps = some(steps.iter().map(|step| self::node(step, version)));
        }
        Check::File(matcher) => node.path = Text::some(&matcher.path),
        Check::SkillReferenced(name) | Check::SkillNotReferenced(name) => {
            node.skill = Text::some(name)
        }
        Check::McpCalled(matcher) | Check::McpNotCalled(matcher) => {
            node.server = Text::some(&matcher.server).filter(|_| version >= Version::MCP);
            // Before v5, a tool's name has at most 64 characters.
            let short = Text::<64>::cut(&matcher.tool);
            node.tool = Text::some(if version < Version::MCP { &short } else { &matcher.tool });
        }
        Check::FinalMessageMatches(pattern) | Check::FinalMessageNotMatches(pattern) => {
            node.text = Text::some(pattern.source());
        }
        Check::ArtifactExists(_) | Check::ArtifactNotExists(_) | Check::ArtifactUnchanged(_) => {}
        Check::ArtifactContains { text, .. }
        | Check::Rubric(text)
        | Check::TranscriptContains(text)
        | Check::FinalMessageContains(text) => node.text = Text::some(text),
        Check::HttpCalled { endpoint, status, .. } => {
            (node.endpoint_id, node.status) = (Text::some(&endpoint.id), *status);
        }
        Check::HttpNotCalled { endpoint, .. } => node.endpoint_id = Text::some(&endpoint.id),
        Check::Verify { command, exit_code, stdout, stderr } => {
            (node.command, node.exit_code) = (Text::some(command).map(Command::Line), *exit_code);
            node.stdout = stdout.as_ref().and_then(text_matcher);
            node.stderr = stderr.as_ref().and_then(text_matcher);
        }
    }
    node
}

fn text_matcher<const MIN: usize>(matcher: &TextMatcher) -> Option<schema::TextMatcher<MIN>> {
    use schema::TextMatcher::{Equals, Includes, Matches, StartsWith};
    match matcher {
        TextMatcher::Equals(text) => Text::some(text).map(Equals),
        TextMatcher::Includes(text) => Text::some(text).map(Includes),
        TextMatcher::StartsWith(text) => Text::some(text).map(StartsWith),
        TextMatcher::Matches(pattern) => regex(pattern).map(|r| Matches(Text::cut(&r.source))),
    }
}

fn command_matcher(matcher: &CommandMatcher) -> Option<schema::CommandMatcher> {
    let bare = CommandMatcher { executable: matcher.executable.clone(), ..Default::default() };
    let words = |words: &[String]| some(words.iter().filter_map(|word| Text::some(word)));
    (*matcher != bare).then(|| schema::CommandMatcher {
        args: words(&matcher.args),
        args_in_order: words(&matcher.args_in_order),
        args_matching: some(matcher.args_matching.iter().filter_map(regex)),
        original_includes: matcher.original_includes.as_deref().and_then(Text::some),
        original_matches: matcher.original_matches.as_ref().and_then(regex),
    })
}

fn regex(pattern: &Pattern) -> Option<Regex> {
    let (source, flags): (String, String) = pattern.clone().into();
    Some(Regex { source: Text::some(&source)?, flags: Text::cut(&flags) })
}

/// Collects up to `MAX` items. Returns `None` if there are no items.
fn some<T, const MAX: usize>(items: impl Iterator<Item = T>) -> Option<List<T, MAX>> {
    Some(List::cut(items)).filter(|list| !list.is_empty())
}
