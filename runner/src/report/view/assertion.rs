//! Puts each assertion of a job together with the evidence for its verdict.

use super::{AssertionView, Excerpt, Listing};
use crate::dyno::{Assertion, Check};
use crate::evidence::CommandResult;
use crate::judge::{JobResult, Match, Matches, Verdict, expectation, labelled_title, title};
use crate::plan::Job;

pub fn all(job: &Job, result: &JobResult, matches: &Matches) -> Vec<AssertionView> {
    let mut verify = result.evidence.verify.iter();
    let one = |(assertion, verdict): (&Assertion, &Verdict)| {
        let check = &assertion.check;
        let verified = verify.by_ref().take(count_verify_commands(check));
        let outputs: Listing<_> = verified.flat_map(outputs).collect();
        let (evidence_title, evidence) = match outputs.items.is_empty() {
            true => found(check, verdict, matches),
            false => ("Output", outputs),
        };
        AssertionView {
            passed: verdict.passed,
            title: labelled_title(assertion),
            expected: Some(expectation(check)),
            observed: verdict.observed.clone(),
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

fn count_verify_commands(check: &Check) -> usize {
    match check {
        Check::AnyOf(branches) => branches.iter().map(count_verify_commands).sum(),
        check => matches!(check, Check::Verify { .. }).into(),
    }
}

fn outputs(result: &CommandResult) -> impl Iterator<Item = Excerpt> {
    let streams = [("stdout", &result.stdout), ("stderr", &result.stderr)].into_iter();
    streams.filter(|(_, text)| !text.trim().is_empty()).map(|(name, text)| Excerpt {
        label: Some(name.into()),
        text: text.clone(),
        call: None,
    })
}
