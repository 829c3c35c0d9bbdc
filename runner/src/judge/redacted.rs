//! Judges a job on its unredacted evidence, and then redacts everything that reporters receive.
//!
//! A verdict's message quotes the evidence in a shortened form, where a secret is hard to find. So
//! the job is judged twice. The outcomes come from the original job and evidence, and the messages
//! come from the redacted job and evidence.

use super::{Gap, JobResult, Judgement, judge, judge_with_gaps, pin};
use crate::evidence::JobEvidence;
use crate::plan::Job;
use crate::redact::{MARKER_START, Redactor};

impl Redactor {
    /// The result is safe for any report, and judging its evidence again gives the same verdicts.
    pub(crate) fn judge_and_redact(
        &self,
        job: &Job,
        mut evidence: JobEvidence,
        gaps: &[Gap],
    ) -> JobResult {
        let judgement = judge_with_gaps(job, &evidence, gaps);
        let (shown, is_redacted) = (job.redacted(self), self.redact_evidence(&mut evidence));
        if is_redacted {
            self.pin_verdicts(job, &mut evidence, &judgement);
        }
        if !is_redacted && shown == *job {
            return JobResult::new(job, evidence, judgement);
        }
        let leaf_checks = job.spec.leaf_checks().zip(shown.spec.leaf_checks());
        let shown_gaps: Vec<_> = (leaf_checks.filter_map(|(leaf, shown)| {
            let (_, lack) = gaps.iter().find(|(check, _)| std::ptr::eq(*check, leaf))?;
            Some((shown, self.redact(lack)))
        }))
        .collect();
        let worded = judge_with_gaps(&shown, &evidence, &shown_gaps);
        JobResult::new(job, evidence, judgement.with_messages_from(worded))
    }

    /// Redacts evidence that another process will judge, if that process must not see these
    /// secrets.
    pub fn redact_unjudged(&self, job: &Job, evidence: JobEvidence) -> JobEvidence {
        let mut redacted = evidence.clone();
        if self.redact_evidence(&mut redacted) {
            self.pin_verdicts(job, &mut redacted, &judge(job, &evidence));
        }
        redacted
    }

    /// Puts the job's own secrets back into stored evidence.
    pub(crate) fn restore_evidence(&self, evidence: &mut JobEvidence) {
        let restore = self.restorer();
        evidence.each_text(&mut |text| *text = restore(text));
    }

    /// Returns whether the evidence now holds a marker. The agent may also have written a marker
    /// itself.
    pub(crate) fn redact_evidence(&self, evidence: &mut JobEvidence) -> bool {
        let errors = evidence.error.iter_mut().flat_map(|error| &mut error.diagnostics);
        let problem = evidence.patch.iter_mut().flat_map(|patch| &mut patch.problem);
        errors.chain(problem).for_each(|text| *text = self.redact_shortened(text));
        let mut is_redacted = false;
        evidence.each_text(&mut |text| {
            let redacted = self.redact(text);
            is_redacted |= redacted != *text || redacted.contains(MARKER_START);
            *text = redacted;
        });
        is_redacted
    }

    /// Pins each verdict of `judgement` that would come out differently if the `redacted` evidence
    /// were restored and judged again.
    fn pin_verdicts(&self, job: &Job, redacted: &mut JobEvidence, judgement: &Judgement) {
        let mut restored = redacted.clone();
        self.restore_evidence(&mut restored);
        redacted.pinned.extend(pin::differing(job, judgement, &judge(job, &restored)));
    }
}
