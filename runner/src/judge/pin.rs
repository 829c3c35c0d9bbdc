//! Pins the verdicts that were reached before redaction and that the redacted evidence would not
//! reproduce.

use dynocap_client::archive::sha256;
use serde_json::json;

use super::{Judgement, Verdict};
use crate::evidence::{JobEvidence, PinnedVerdict};
use crate::plan::Job;

const OBSERVED: &str = "evidence that held a secret, judged before the secret was removed";

/// Returns a pinned verdict for each verdict of `original` that differs in `other`.
pub fn differing(job: &Job, original: &Judgement, other: &Judgement) -> Vec<PinnedVerdict> {
    let pairs = original.verdicts.iter().zip(&other.verdicts).enumerate();
    let pin = |(index, (verdict, _)): (usize, (&Verdict, _))| PinnedVerdict {
        assertion: digest(job, index),
        passed: verdict.passed,
        matched_branch: verdict.matched_branch,
        matched_steps: verdict.matched_steps,
    };
    pairs.filter(|(_, (a, b))| !a.needs_new_run && !agree(a, b)).map(pin).collect()
}

/// Returns the pinned verdict of the assertion at `index`, or else `found`, the verdict computed
/// from the evidence.
pub(super) fn apply(job: &Job, index: usize, evidence: &JobEvidence, found: Verdict) -> Verdict {
    if evidence.pinned.is_empty() || found.needs_new_run {
        return found;
    }
    let assertion = digest(job, index);
    match evidence.pinned.iter().rfind(|pin| pin.assertion == assertion) {
        Some(&PinnedVerdict { passed, matched_branch, matched_steps, .. }) => {
            Verdict { matched_branch, matched_steps, ..Verdict::new(passed, OBSERVED) }
        }
        None => found,
    }
}

impl Judgement {
    /// Returns this judgement's outcomes with the messages of `redacted`, a judgement of the same
    /// job after redaction.
    pub fn with_messages_from(self, redacted: Self) -> Self {
        let worded = |(verdict, other): (Verdict, Verdict)| match agree(&verdict, &other) {
            true => other,
            false => Verdict { observed: OBSERVED.into(), ..verdict },
        };
        let verdicts = self.verdicts.into_iter().zip(redacted.verdicts).map(worded).collect();
        Self { status: self.status, verdicts, ..redacted }
    }
}

fn agree(a: &Verdict, b: &Verdict) -> bool {
    let outcome = |v: &Verdict| (v.passed, v.matched_branch, v.matched_steps, v.needs_new_run);
    outcome(a) == outcome(b)
}

/// Identifies an assertion by its check, so that adding other assertions does not change the
/// digest. The digest also covers the number of equal checks before the assertion, because a
/// repeated verify command may have different verdicts.
fn digest(job: &Job, index: usize) -> String {
    let (before, check) = (&job.spec.assertions[..index], &job.spec.assertions[index].check);
    let repeats = before.iter().filter(|earlier| earlier.check == *check).count();
    sha256(json!([check, repeats]).to_string().as_bytes()).unwrap_or_default()
}
