//! Lists all the evidence that matches a check. A verdict names only the first match.

use dynocap_harness::ToolEvent;

use super::command::Commands;
use super::file::{Files, Wanted};
use super::{Verdict, http, tool};
use crate::dyno::Check;
use crate::evidence::JobEvidence;
use crate::plan::Job;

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

    pub fn of(&self, check: &Check, verdict: &Verdict) -> Vec<String> {
        match check {
            Check::ToolCalled(matcher) | Check::ToolNotCalled(matcher) => (self.events.iter())
                .filter(|event| tool::matches(matcher, event) == Ok(true))
                .map(|event| format!("{}: {}", event.raw_name, tool::detail(event)))
                .collect(),
            Check::CommandCalled(matcher) | Check::CommandNotCalled(matcher) => {
                (self.commands.all.iter())
                    .filter(|seen| self.commands.is_match(matcher, seen) == Ok(true))
                    .map(|seen| self.commands.show(seen))
                    .collect()
            }
            Check::File(matcher) => Wanted::of_file(matcher)
                .map(|wanted| Files::new(self.evidence).matching(&wanted).collect())
                .unwrap_or_default(),
            Check::HttpCalled { endpoint, status, body } => {
                http::matching(endpoint, http::Matching::Exact, *status, body, self.evidence)
            }
            Check::HttpNotCalled { endpoint, body } => {
                http::matching(endpoint, http::Matching::Variants, None, body, self.evidence)
            }
            Check::Sequence(_) | Check::AnyOf(_) => (verdict.steps(check))
                .filter(|(_, passed)| *passed == Some(true))
                .flat_map(|(step, _)| self.of(step, verdict))
                .collect(),
            Check::SkillReferenced(_) if verdict.passed => vec![verdict.observed.clone()],
            Check::Verify { .. } => vec![verdict.observed.clone()],
            _ => Vec::new(),
        }
    }
}
