//! Lists all the evidence that matches a check. A verdict names only the first match.

use dynocap_harness::ToolEvent;

use super::command::{Commands, ObservedCommand};
use super::executed::shells_of;
use super::file::{Files, Wanted};
use super::{Verdict, http, tool};
use crate::dyno::Check;
use crate::evidence::JobEvidence;
use crate::plan::Job;

/// A piece of evidence, in words.
pub struct Match {
    pub text: String,
    /// The index of the tool event that the evidence belongs to, if that is known.
    pub call: Option<usize>,
}

impl From<String> for Match {
    fn from(text: String) -> Self {
        Self { text, call: None }
    }
}

pub struct Matches<'a> {
    evidence: &'a JobEvidence,
    events: &'a [ToolEvent],
    commands: Commands<'a>,
}

impl<'a> Matches<'a> {
    pub fn new(job: &'a Job, evidence: &'a JobEvidence) -> Self {
        let events = evidence.harness.as_ref().map_or(&[][..], |run| &run.conversation.tool_events);
        Self { evidence, events, commands: Commands::new(&job.spec, events, evidence) }
    }

    pub fn of(&self, check: &Check, verdict: &Verdict) -> Vec<Match> {
        match check {
            Check::ToolCalled(matcher) | Check::ToolNotCalled(matcher) => {
                self.calls(|event| tool::matches(matcher, event) == Ok(true))
            }
            Check::CommandCalled(matcher) | Check::CommandNotCalled(matcher) => {
                self.commands(|seen| self.commands.is_match(matcher, seen) == Ok(true))
            }
            Check::Sequence(_) | Check::AnyOf(_) => (verdict.steps(check))
                .filter(|(_, passed)| *passed == Some(true))
                .flat_map(|(step, _)| self.of(step, verdict))
                .collect(),
            _ => self.texts(check, verdict).into_iter().map(Match::from).collect(),
        }
    }

    /// Lists what the agent did in place of what `check` looks for: the calls of the same program
    /// or kind of tool if there are any, and otherwise all commands or calls.
    pub fn near_misses(&self, check: &Check) -> Vec<Match> {
        let or_else = |near: Vec<Match>, all| if near.is_empty() { all } else { near };
        match check {
            Check::CommandCalled(matcher) => or_else(
                self.commands(|seen| seen.command.executable == matcher.executable),
                self.commands(|_| true),
            ),
            Check::ToolCalled(matcher) => {
                or_else(self.calls(|event| event.kind == matcher.kind), self.calls(|_| true))
            }
            Check::Sequence(_) => self.calls(|_| true),
            _ => Vec::new(),
        }
    }

    /// Returns, for each observed process, the index of the tool event that led to it.
    pub fn calls_of_processes(&self) -> Vec<Option<usize>> {
        let Some(audit) = self.commands.audit else { return Vec::new() };
        let mut known = shells_of(&self.commands.calls, audit);
        let placed = self.commands.all.iter();
        known.extend(placed.filter_map(|seen| Some((seen.process?, seen.position?.0))));
        let call = |index| audit.lineage(index).find_map(|at| known.get(&at).copied());
        (0..audit.processes.len()).map(call).collect()
    }

    fn calls(&self, is_wanted: impl Fn(&ToolEvent) -> bool) -> Vec<Match> {
        let wanted = self.events.iter().enumerate().filter(|(_, event)| is_wanted(event));
        let describe = |event: &ToolEvent| format!("{}: {}", event.raw_name, tool::detail(event));
        wanted.map(|(index, event)| Match { text: describe(event), call: Some(index) }).collect()
    }

    fn commands(&self, is_wanted: impl Fn(&ObservedCommand) -> bool) -> Vec<Match> {
        let describe = |seen: &ObservedCommand| Match {
            text: self.commands.show(seen),
            call: seen.position.map(|(call, _)| call),
        };
        self.commands.all.iter().filter(|seen| is_wanted(seen)).map(describe).collect()
    }

    /// Lists the matches of a check whose evidence belongs to no single tool call.
    fn texts(&self, check: &Check, verdict: &Verdict) -> Vec<String> {
        match check {
            Check::File(matcher) => Wanted::of_file(matcher)
                .map(|wanted| Files::new(self.evidence).matching(&wanted).collect())
                .unwrap_or_default(),
            Check::HttpCalled { endpoint, status, body } => {
                http::matching(endpoint, http::Matching::Exact, *status, body, self.evidence)
            }
            Check::HttpNotCalled { endpoint, body } => {
                http::matching(endpoint, http::Matching::Variants, None, body, self.evidence)
            }
            Check::SkillReferenced(_) if verdict.passed => vec![verdict.observed.clone()],
            Check::Verify { .. } => vec![verdict.observed.clone()],
            _ => Vec::new(),
        }
    }
}
