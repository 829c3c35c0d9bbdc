//! Puts each assertion of a job together with the evidence for its verdict.

use super::{AssertionView, Excerpt, Listing};
use crate::dyno::{Assertion, Check, McpMatcher};
use crate::evidence::{CommandResult, Grade, JobEvidence};
use crate::judge::{
    JobResult, Match, Matches, Verdict, expectation, labelled_title, mcp_calls, title,
};
use crate::plan::Job;

pub fn all(job: &Job, result: &JobResult, matches: &Matches) -> Vec<AssertionView> {
    let mut verify = result.evidence.verify.iter();
    let one = |(assertion, verdict): (&Assertion, &Verdict)| {
        let check = &assertion.check;
        let verified = verify.by_ref().take(count_verify_commands(check));
        let outputs: Listing<_> = verified.flat_map(outputs).collect();
        let grade =
            if let Check::Rubric(text) = check { result.evidence.grade(text) } else { None };
        let (evidence_title, evidence) = match (grade, check.mcp()) {
            (Some(grade), _) => {
                (if grade.votes.len() > 1 { "Votes" } else { "The judge quoted" }, votes(grade))
            }
            (_, Some(matcher)) => ("Calls to the tool", mcp_inputs(matcher, &result.evidence)),
            _ if outputs.total() > 0 => ("Output", outputs),
            _ => found(check, verdict, matches),
        };
        let reason = grade.and_then(Grade::deciding_vote).map(|vote| &vote.reason);
        AssertionView {
            passed: verdict.passed,
            title: labelled_title(assertion),
            expected: Some(expectation(check)),
            observed: reason.unwrap_or(&verdict.observed).clone(),
            steps: verdict.steps(check).map(|(step, passed)| (title(step), passed)).collect(),
            evidence_title: evidence_title.into(),
            evidence,
        }
    };
    job.spec.assertions.iter().zip(&result.judgement.verdicts).map(one).collect()
}

/// Lists what matched the check. If a failure leaves nothing to list, lists what happened instead.
fn found(check: &Check, verdict: &Verdict, matches: &Matches) -> (&'static str, Listing<Excerpt>) {
    let mut matched = matches.of(check, verdict);
    matched.retain(|found| found.text != verdict.observed);
    let is_miss = !verdict.passed && (matched.is_empty() || matches!(check, Check::Sequence(_)));
    let (title, found) = match is_miss {
        true => ("What the agent did", matches.near_misses(check)),
        false => ("Matched", matched),
    };
    let excerpt =
        |Match { text, call }| Excerpt { label: None, text, call: call.map(|index| index + 1) };
    (title, found.into_iter().map(excerpt).collect())
}

/// Lists what the judge quoted. With several votes, each vote's verdict and reason come before its
/// quotations.
fn votes(Grade { votes, .. }: &Grade) -> Listing<Excerpt> {
    let excerpts = votes.iter().flat_map(|vote| {
        let verdict = Excerpt::labelled(if vote.passed { "pass" } else { "fail" }, &vote.reason);
        let quotes = vote.quotes.iter().map(|quote| Excerpt::labelled("quote", quote));
        (votes.len() > 1).then_some(verdict).into_iter().chain(quotes)
    });
    excerpts.collect()
}

fn mcp_inputs(matcher: &McpMatcher, evidence: &JobEvidence) -> Listing<Excerpt> {
    let label = |fits| if fits { "matches" } else { "differs" };
    let calls = mcp_calls(matcher, evidence);
    calls.map(|(call, fits)| Excerpt::labelled(label(fits), &call.input.to_string())).collect()
}

fn count_verify_commands(check: &Check) -> usize {
    match check {
        Check::AnyOf(branches) => branches.iter().map(count_verify_commands).sum(),
        check => matches!(check, Check::Verify { .. }).into(),
    }
}

fn outputs(result: &CommandResult) -> impl Iterator<Item = Excerpt> {
    let streams = [("stdout", &result.stdout), ("stderr", &result.stderr)].into_iter();
    streams
        .filter(|(_, text)| !text.trim().is_empty())
        .map(|(name, text)| Excerpt::labelled(name, text))
}
