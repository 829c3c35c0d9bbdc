//! Judges a job on what really happened, and then redacts all that a reporter is given.
//!
//! A verdict's words quote the evidence, cut short and on one line, and a secret is hard to find in
//! such a quote. So the words come from judging the redacted job and record once more, while the
//! verdicts themselves stay those of the first time.

use super::{Gap, JobResult, Judgement, judge, judge_with_gaps, pin};
use crate::evidence::JobEvidence;
use crate::plan::Job;
use crate::redact::{MARKER_START, Redactor};

impl Redactor {
    /// The result is fit for any report, and its record still gives the same verdicts.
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
            return JobResult::new(evidence, judgement);
        }
        let leaf_checks = job.spec.leaf_checks().zip(shown.spec.leaf_checks());
        let shown_gaps: Vec<_> = (leaf_checks.filter_map(|(leaf, shown)| {
            let (_, lack) = gaps.iter().find(|(check, _)| std::ptr::eq(*check, leaf))?;
            Some((shown, self.redact(lack)))
        }))
        .collect();
        let worded = judge_with_gaps(&shown, &evidence, &shown_gaps);
        JobResult::new(evidence, judgement.with_messages_from(worded))
    }

    /// For a record that is judged elsewhere, by a process that must not see these secrets.
    pub fn redact_unjudged(&self, job: &Job, evidence: JobEvidence) -> JobEvidence {
        let mut redacted = evidence.clone();
        if self.redact_evidence(&mut redacted) {
            self.pin_verdicts(job, &mut redacted, &judge(job, &evidence));
        }
        redacted
    }

    /// Puts the job's own secrets back into a record that was kept.
    pub(crate) fn restore_evidence(&self, evidence: &mut JobEvidence) {
        let restore = self.restorer();
        evidence.each_text(&mut |text| *text = restore(text));
    }

    /// Returns whether the record now holds a marker, which the agent may also have written itself.
    fn redact_evidence(&self, evidence: &mut JobEvidence) -> bool {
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

    /// Notes in a redacted record each verdict that its next reader would get wrong.
    fn pin_verdicts(&self, job: &Job, redacted: &mut JobEvidence, judgement: &Judgement) {
        let mut restored = redacted.clone();
        self.restore_evidence(&mut restored);
        redacted.pinned.extend(pin::differing(job, judgement, &judge(job, &restored)));
    }
}
