//! Verdicts and statistics, as pure functions of a job and its evidence.
//!
//! A check fails if its evidence is missing or unreadable. This also holds for negative checks.

mod artifact;
mod chain;
mod command;
mod describe;
mod executed;
mod file;
mod http;
mod job_result;
mod matches;
mod mcp;
mod pin;
mod redacted;
mod rubric;
mod sequence;
mod shell;
mod skill;
pub mod statistics;
mod tool;
mod unobserved;
mod warning;

use dynocap_harness::ToolKind;
use serde::{Deserialize, Serialize};

use crate::dyno::{Check, CommandMatcher, Pattern, TextMatcher, ToolMatcher};
use crate::evidence::{Audit, CommandResult, HarnessRun, JobEvidence, Phase, Warning};
use crate::json::any_string;
use crate::plan::Job;
use crate::text::excerpt;
use command::Commands;
use file::{Files, Wanted};
use http::Matching;

pub use chain::{chain, command_line};
pub use describe::{expectation, labelled_title, message, title};
pub(crate) use file::agent_files;
pub use http::show_request;
pub use job_result::JobResult;
pub use matches::{Match, Matches};
pub use mcp::mcp_calls;
pub(crate) use rubric::RubricQuestion;
pub(crate) use shell::{base_name, script_in};
pub(crate) use skill::has_loaded;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Judgement {
    pub status: Status,
    /// One verdict for each assertion. Empty if the job ended with an error.
    pub verdicts: Vec<Verdict>,
    pub diagnostics: Vec<String>,
    pub warnings: Vec<Warning>,
    /// The commands that ran, as they were written.
    pub commands: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Passed,
    AssertionFailed,
    SetupFailed,
    HarnessFailed,
}

impl Status {
    /// Whether the job ended before it could be judged.
    pub fn is_error(self) -> bool {
        matches!(self, Self::SetupFailed | Self::HarnessFailed)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub passed: bool,
    /// What the evidence showed.
    pub observed: String,
    /// The number of the first branch of an `anyOf` that passed, counted from 1.
    pub matched_branch: Option<usize>,
    /// Whether the check failed because the stored run did not gather the evidence for the check.
    #[serde(default)]
    pub needs_new_run: bool,
    /// How many steps of a sequence matched.
    #[serde(default)]
    pub matched_steps: Option<usize>,
}

impl Verdict {
    fn new(passed: bool, observed: impl Into<String>) -> Self {
        Self {
            passed,
            observed: observed.into(),
            matched_branch: None,
            matched_steps: None,
            needs_new_run: false,
        }
    }

    /// Returns the steps or branches of `check`, each with its outcome if this verdict determines
    /// the outcome.
    pub fn steps<'a>(&self, check: &'a Check) -> impl Iterator<Item = (&'a Check, Option<bool>)> {
        let steps = match check {
            Check::Sequence(steps) | Check::AnyOf(steps) => steps.as_slice(),
            _ => &[],
        };
        steps.iter().enumerate().map(|(index, step)| {
            let in_order = self.matched_steps.filter(|&n| index <= n).map(|n| index < n);
            (step, in_order.or(self.matched_branch.map(|branch| branch == index + 1)))
        })
    }

    fn negated(self) -> Self {
        Self { passed: !self.passed, ..self }
    }
}

/// The reason why the evidence cannot decide a check. Negating a check never turns this into a
/// pass.
struct Inconclusive(String);

impl<E: std::error::Error> From<E> for Inconclusive {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

type Finding = Result<Verdict, Inconclusive>;

/// A leaf check of the job, compared by address, and a description of the evidence that a stored
/// run lacks for that check.
pub type Gap<'a> = (&'a Check, String);

pub fn judge(job: &Job, evidence: &JobEvidence) -> Judgement {
    judge_with_gaps(job, evidence, &[])
}

/// Like [`judge`], for evidence that was gathered for other assertions. The checks in `gaps` fail
/// as needing a new run.
pub fn judge_with_gaps(job: &Job, evidence: &JobEvidence, gaps: &[Gap]) -> Judgement {
    let mut judgement = Judgement {
        status: Status::HarnessFailed,
        verdicts: Vec::new(),
        diagnostics: evidence.error.iter().flat_map(|error| error.diagnostics.clone()).collect(),
        warnings: [
            warning::of_harness(evidence),
            warning::of_network(evidence),
            warning::of_audit(evidence),
            evidence.warnings.clone(),
        ]
        .concat(),
        commands: Vec::new(),
    };
    let Some(run) = evidence.harness.as_ref().filter(|_| evidence.error.is_none()) else {
        if matches!(evidence.timing.reached, Phase::Starting | Phase::Setup) {
            judgement.status = Status::SetupFailed;
        }
        return judgement;
    };
    let commands = Commands::new(&job.spec, &run.conversation.tool_events, evidence);
    let (verify, verify_as_left) = (evidence.verify.iter(), evidence.verify_as_left.iter());
    let mut checker =
        Checker { job, evidence, run, commands: &commands, gaps, verify, verify_as_left };
    for (index, assertion) in job.spec.assertions.iter().enumerate() {
        let verdict = pin::apply(job, index, evidence, checker.verdict(&assertion.check));
        judgement.warnings.extend(warning::of_verdict(job, evidence, &assertion.check, &verdict));
        judgement.verdicts.push(verdict);
    }
    judgement.warnings.extend(warning::of_mocks(&commands));
    judgement.commands = commands.all.iter().map(|seen| seen.command.original.clone()).collect();
    judgement.commands.dedup();
    judgement.diagnostics.clone_from(&evidence.verify_faults);
    let passed = evidence.verify_faults.is_empty() && judgement.verdicts.iter().all(|v| v.passed);
    judgement.status = if passed { Status::Passed } else { Status::AssertionFailed };
    judgement
}

struct Checker<'a> {
    job: &'a Job,
    evidence: &'a JobEvidence,
    run: &'a HarnessRun,
    commands: &'a Commands<'a>,
    gaps: &'a [Gap<'a>],
    /// The results of the verify commands that no check has consumed yet.
    verify: std::slice::Iter<'a, CommandResult>,
    verify_as_left: std::slice::Iter<'a, CommandResult>,
}

impl Checker<'_> {
    fn verdict(&mut self, check: &Check) -> Verdict {
        if let Some((_, lack)) = self.gaps.iter().find(|(leaf, _)| std::ptr::eq(*leaf, check)) {
            let verdict = Verdict::new(false, format!("needs a new run: {lack}"));
            return Verdict { needs_new_run: true, ..verdict };
        }
        self.find(check)
            .unwrap_or_else(|Inconclusive(why)| Verdict::new(false, format!("cannot tell: {why}")))
    }

    fn find(&mut self, check: &Check) -> Finding {
        let (evidence, conversation) = (self.evidence, &self.run.conversation);
        let events = &conversation.tool_events;
        match check {
            Check::ToolCalled(matcher) => tool::called(matcher, events),
            Check::ToolNotCalled(matcher) => self.tool_not_called(matcher),
            Check::CommandCalled(matcher) => self.commands.called(matcher),
            Check::CommandNotCalled(matcher) => self.command_not_called(matcher),
            Check::File(matcher) => {
                let verdict = self.accessed(&Wanted::of_file(matcher)?)?;
                Ok(if matcher.is_negated { verdict.negated() } else { verdict })
            }
            Check::Sequence(steps) => sequence::in_order(steps, events, self.commands),
            Check::AnyOf(branches) => Ok(self.any_of(branches)),
            Check::SkillReferenced(name) => {
                skill::referenced(name, self.job, self.run, &evidence.skills)
            }
            Check::SkillNotReferenced(name) => {
                let verdict = skill::referenced(name, self.job, self.run, &evidence.skills)?;
                if !verdict.passed {
                    self.require_complete_transcript(false)?;
                }
                Ok(verdict.negated())
            }
            Check::McpCalled(matcher) => mcp::called(matcher, evidence),
            Check::McpNotCalled(matcher) => mcp::called(matcher, evidence).map(Verdict::negated),
            Check::Rubric(statement) => rubric::graded(statement, evidence),
            Check::FinalMessageMatches(pattern) => self.final_message_matches(pattern),
            Check::FinalMessageNotMatches(pattern) => {
                self.final_message_matches(pattern).map(Verdict::negated)
            }
            Check::ArtifactExists(path) => artifact::exists(path, evidence),
            Check::ArtifactNotExists(path) => {
                artifact::exists(path, evidence).map(Verdict::negated)
            }
            Check::ArtifactContains { path, text } => artifact::contains(path, text, evidence),
            Check::ArtifactUnchanged(path) => artifact::unchanged(path, evidence),
            Check::TranscriptContains(text) => Ok(transcript_contains(&self.run.transcript, text)),
            Check::FinalMessageContains(text) => Ok(match &conversation.final_message {
                Some(said) => {
                    Verdict::new(said.contains(text), format!("final message: {}", excerpt(said)))
                }
                None => Verdict::new(false, "no final message"),
            }),
            Check::HttpCalled { endpoint, status, body } => {
                http::called(endpoint, Matching::Exact, *status, body, evidence)
            }
            Check::HttpNotCalled { endpoint, body } => {
                http::called(endpoint, Matching::Variants, None, body, evidence)
                    .map(Verdict::negated)
            }
            Check::Verify { command, exit_code, stdout, stderr } => {
                let (result, as_left) = (self.verify.next(), self.verify_as_left.next());
                let result = result.filter(|result| result.command == *command);
                let result =
                    result.ok_or(Inconclusive("the command has no result to trust".into()))?;
                let verdict = verified(result, *exit_code, stdout, stderr)?;
                match as_left.map(|it| verified(it, *exit_code, stdout, stderr)).transpose()? {
                    Some(Verdict { passed: false, observed, .. }) if verdict.passed => {
                        Ok(Verdict::new(
                            false,
                            format!(
                                "with the agent's changes outside the work directory: {observed}"
                            ),
                        ))
                    }
                    _ => Ok(verdict),
                }
            }
        }
    }

    fn final_message_matches(&self, pattern: &Pattern) -> Finding {
        let said = self.run.conversation.final_message.as_deref().unwrap_or_default();
        Ok(match pattern.find(said)? {
            Some(found) => {
                Verdict::new(true, format!("final message has {}", excerpt(&said[found])))
            }
            None => Verdict::new(false, format!("final message: {}", excerpt(said))),
        })
    }

    fn tool_not_called(&self, matcher: &ToolMatcher) -> Finding {
        let verdict = tool::called(matcher, &self.run.conversation.tool_events)?.negated();
        if !verdict.passed {
            return Ok(verdict);
        }
        let wanted = Wanted::of_tool(matcher);
        if let Some(wanted) = &wanted {
            if let Some(attempt) = file::attempt(wanted, self.commands) {
                return Ok(Verdict::new(false, attempt));
            }
            let accessed = self.accessed(wanted)?;
            if accessed.passed {
                return Ok(accessed.negated());
            }
        }
        if matcher.kind == ToolKind::Shell {
            self.require_no_typed_input()?;
        }
        // The audit record shows what unreported subagents read and edited, but not with which tool.
        let is_observed = self.evidence.audit.is_some() && matcher.kind != ToolKind::WriteFile;
        self.require_complete_transcript(is_observed && wanted.is_some())?;
        Ok(verdict)
    }

    fn command_not_called(&self, matcher: &CommandMatcher) -> Finding {
        let verdict = self.commands.not_called(matcher)?;
        if verdict.passed {
            // A mock receives every call, as the audit record has every process.
            let is_observed = self.evidence.audit.is_some()
                || self.job.spec.cli_mocks.contains_key(&matcher.executable);
            self.require_complete_transcript(is_observed)?;
            let program = &matcher.executable;
            if executed::is_builtin(program) {
                self.require_no_typed_input()?;
            }
            if executed::shows_failed_start(&self.run.transcript, program)
                && !self.commands.is_written(program)
            {
                return Err(Inconclusive(format!(
                    "something tried to run `{program}`, which is missing. Mock it to see how"
                )));
            }
            if !is_observed {
                unobserved::rule_out_programs(&self.run.conversation.tool_events, self.commands)?;
            }
        }
        Ok(verdict)
    }

    fn accessed(&self, wanted: &Wanted) -> Finding {
        let files = Files::new(self.evidence);
        let harness = self.job.harness.id.harness();
        files.accessed(wanted, harness, self.commands, self.require_complete_transcript(false))
    }

    fn require_no_typed_input(&self) -> Result<(), Inconclusive> {
        let id = self.job.harness.id;
        if id.harness().hides_typed_input && self.commands.opened_a_shell() {
            return Err(Inconclusive(format!("{id} does not report what it types into a shell")));
        }
        Ok(())
    }

    /// Fails unless the transcript is known to have every call. Unreported subagents do not matter
    /// if what they do `is_observed` in another way.
    fn require_complete_transcript(&self, is_observed: bool) -> Result<(), Inconclusive> {
        let (id, conversation) = (self.job.harness.id, &self.run.conversation);
        let has_subagent =
            conversation.tool_events.iter().any(|event| event.kind == ToolKind::Task);
        let has_hidden_calls =
            conversation.has_unreported_calls || (has_subagent && !id.harness().reports_subagents);
        match conversation.damaged_line {
            Some(line) => {
                Err(Inconclusive(format!("the event on line {line} of the transcript is damaged")))
            }
            None if has_hidden_calls && !is_observed => {
                Err(Inconclusive(format!("{id} does not report what its subagents do")))
            }
            None => Ok(()),
        }
    }

    fn any_of(&mut self, branches: &[Check]) -> Verdict {
        let verdicts: Vec<_> = branches.iter().map(|branch| self.verdict(branch)).collect();
        if let Some(index) = verdicts.iter().position(|verdict| verdict.passed) {
            let observed = format!("branch {} matched: {}", index + 1, verdicts[index].observed);
            return Verdict { matched_branch: Some(index + 1), ..Verdict::new(true, observed) };
        }
        let lines =
            verdicts.iter().zip(1..).map(|(verdict, n)| format!("\n{n}. {}", verdict.observed));
        let observed =
            format!("0/{} branches matched{}", branches.len(), lines.collect::<String>());
        let needs_new_run = verdicts.iter().any(|verdict| verdict.needs_new_run);
        Verdict { needs_new_run, ..Verdict::new(false, observed) }
    }
}

fn require_no_gap(audit: &Audit) -> Result<(), Inconclusive> {
    let gap = |why| Inconclusive(format!("the record of processes and files has a gap: {why}"));
    audit.gaps.first().map(gap).map_or(Ok(()), Err)
}

fn transcript_contains(transcript: &str, text: &str) -> Verdict {
    let mut events = transcript.lines().filter_map(|line| serde_json::from_str(line).ok());
    if transcript.contains(text) || events.any(|e| any_string(&e, &|said| said.contains(text))) {
        return Verdict::new(true, format!("transcript has {}", excerpt(text)));
    }
    Verdict::new(false, format!("transcript: {}", excerpt(transcript)))
}

fn verified(
    result: &CommandResult,
    exit_code: Option<i64>,
    stdout: &Option<TextMatcher>,
    stderr: &Option<TextMatcher>,
) -> Finding {
    let mut passed = exit_code.is_none_or(|code| code == i64::from(result.exit_code));
    for (matcher, output) in [(stdout, &result.stdout), (stderr, &result.stderr)] {
        if let Some(matcher) = matcher {
            passed &= tool::find_text(matcher, output)?.is_some();
        }
    }
    let (out, err) = (excerpt(&result.stdout), excerpt(&result.stderr));
    Ok(Verdict::new(passed, format!("exit code {}, stdout {out}, stderr {err}", result.exit_code)))
}

#[cfg(test)]
mod tests;
