//! One scenario's results with one harness, counted and put into words.

use serde::Serialize;

use crate::judge::JobResult;
use crate::judge::statistics::{pass_at_k, pass_hat_k, percent, rate, wilson};
use crate::plan::{JobGroup, Plan, PlannedScenario};

pub struct Cell {
    pub passed: usize,
    /// Job errors. They are among the jobs that did not pass.
    pub errors: usize,
    /// A job did not fit its recording, which no threshold excuses.
    pub is_stale: bool,
    /// The jobs that have a result.
    pub total: usize,
    /// The iterations that have none.
    pub skipped: usize,
    pub threshold: Option<f64>,
    pub usage: Option<UsageTotal>,
}

impl Cell {
    /// `results` are the whole run's, at least as far as this lane's last.
    pub fn new(
        plan: &Plan,
        scenario: &PlannedScenario,
        job_group: &JobGroup,
        results: &[JobResult],
    ) -> Self {
        let results = &results[job_group.jobs.clone()];
        Self {
            passed: results.iter().filter(|result| result.passed()).count(),
            errors: results.iter().filter(|result| result.is_error()).count(),
            is_stale: results.iter().any(JobResult::is_stale),
            total: results.len(),
            skipped: plan.iterations as usize - results.len(),
            threshold: scenario.threshold,
            usage: UsageTotal::of(results),
        }
    }

    /// Whether there is a threshold, and it is met. A job that ended in an error or was skipped
    /// counts as one that failed, and errors alone do not meet even a threshold of 0.
    pub fn meets_threshold(&self) -> Option<bool> {
        let observed = rate(self.passed, self.total + self.skipped);
        let counts = self.errors < self.total && !self.is_stale;
        self.threshold.map(|threshold| observed >= threshold && counts)
    }

    /// Whether this cell lets the run exit with 0.
    pub fn is_accepted(&self) -> bool {
        self.meets_threshold().unwrap_or(self.passed == self.total + self.skipped)
    }

    /// Such as "pass rate 80% (95% CI 49%–94.3%) · threshold 75% met". None for a lone job
    /// without a threshold, whose row says all.
    pub fn describe_rate(&self) -> Option<String> {
        let (low, high) = wilson(self.passed, self.total);
        let [observed, low, high] = [rate(self.passed, self.total), low, high].map(percent);
        let threshold = self.threshold.map(|threshold| {
            let outcome = if self.is_accepted() { "met" } else { "not met" };
            format!("threshold {} {outcome}", percent(threshold))
        });
        let parts = [
            (self.total > 1).then(|| format!("pass rate {observed} (95% CI {low}–{high})")),
            (self.skipped > 0).then(|| format!("{} not run", self.skipped)),
            threshold,
        ];
        joined(parts.into_iter().flatten())
    }

    /// pass@k and pass^k for two tries and for five. None where all jobs ended alike.
    pub fn describe_tries(&self) -> Option<String> {
        let Self { passed, total, .. } = *self;
        let tries = [2, 5].into_iter().filter(|&k| k <= total && 0 < passed && passed < total);
        let any =
            tries.clone().map(|k| format!("pass@{k} {}", percent(pass_at_k(passed, total, k))));
        joined(
            any.chain(tries.map(|k| format!("pass^{k} {}", percent(pass_hat_k(passed, total, k))))),
        )
    }
}

fn joined(parts: impl Iterator<Item = String>) -> Option<String> {
    parts.reduce(|line, part| format!("{line} · {part}"))
}

/// Tokens and cost, summed over the jobs whose harness reported them.
#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageTotal {
    pub input_tokens: u64,
    pub output_tokens: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
    pub jobs_with_tokens: usize,
    pub jobs_with_cost: usize,
}

impl UsageTotal {
    pub fn of(results: &[JobResult]) -> Option<Self> {
        let mut usage_total = Self::default();
        for usage in results.iter().filter_map(|r| r.evidence.harness.as_ref()?.conversation.usage)
        {
            usage_total.input_tokens = usage_total.input_tokens.saturating_add(usage.input_tokens);
            usage_total.output_tokens =
                usage_total.output_tokens.saturating_add(usage.output_tokens);
            usage_total.jobs_with_tokens += 1;
            if let Some(cost) = usage.cost_usd {
                *usage_total.cost_usd.get_or_insert(0.0) += cost;
                usage_total.jobs_with_cost += 1;
            }
        }
        (usage_total.jobs_with_tokens > 0).then_some(usage_total)
    }

    /// Such as "tokens 70 in, 20 out · $0.0123". A sum that lacks some of the `jobs` says so.
    pub fn describe(&self, jobs: usize) -> String {
        let part =
            |known| if known < jobs { format!(" ({known} of {jobs} jobs)") } else { String::new() };
        let cost = self.cost_usd.map(|cost| format!(" · ${cost:.4}{}", part(self.jobs_with_cost)));
        let (input, output) = (self.input_tokens, self.output_tokens);
        format!(
            "tokens {input} in, {output} out{}{}",
            part(self.jobs_with_tokens),
            cost.unwrap_or_default()
        )
    }
}
