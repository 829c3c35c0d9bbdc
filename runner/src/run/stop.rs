//! Stops starting jobs once the budget is spent or, with `--fail-fast`, once the run cannot succeed.

use std::collections::HashMap;
use std::sync::Mutex;

use super::budget::Budget;
use crate::judge::JobResult;
use crate::judge::statistics::rate;
use crate::plan::Plan;

pub struct Stop<'a> {
    plan: &'a Plan,
    fail_fast: bool,
    budget: &'a Budget,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    started: Vec<usize>,
    /// The number of failed jobs in each group, keyed by the index of the group's first job.
    failures: HashMap<usize, usize>,
    has_stopped: bool,
}

impl<'a> Stop<'a> {
    /// The jobs in `started` need no [`Self::try_start`].
    pub fn new(plan: &'a Plan, fail_fast: bool, budget: &'a Budget, started: Vec<usize>) -> Self {
        Self { plan, fail_fast, budget, state: State { started, ..State::default() }.into() }
    }

    /// Whether the job at `index` may start. A job that may start must produce a result.
    pub fn try_start(&self, index: usize) -> bool {
        let state = &mut *self.state.lock().unwrap();
        state.has_stopped = state.has_stopped || self.budget.check_start().is_some();
        state.started.extend((!state.has_stopped).then_some(index));
        !state.has_stopped
    }

    pub fn note(&self, index: usize, result: &JobResult) {
        let ((scenario, job_group), state) =
            (self.plan.job_group_of(index), &mut *self.state.lock().unwrap());
        let failures = state.failures.entry(job_group.jobs.start).or_default();
        *failures += usize::from(result.is_failure());
        let best = rate(job_group.jobs.len() - *failures, job_group.jobs.len());
        let threshold = scenario.threshold.filter(|_| !job_group.is_baseline());
        state.has_stopped |=
            self.fail_fast && (result.is_stale() || best < threshold.unwrap_or(1.0));
    }

    /// Returns the sorted indices of the started jobs on the first call after the run has stopped.
    /// All other calls return `None`.
    pub fn take_started(&self) -> Option<Vec<usize>> {
        let state = &mut *self.state.lock().unwrap();
        (state.has_stopped && !state.started.is_empty()).then(|| {
            state.started.sort_unstable();
            std::mem::take(&mut state.started)
        })
    }
}
