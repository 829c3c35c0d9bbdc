//! Stops starting jobs once a run cannot succeed. Those that are running are paid for, and finish.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::judge::JobResult;
use crate::judge::statistics::rate;
use crate::plan::Plan;

pub struct FailFast<'a> {
    plan: &'a Plan,
    is_on: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    started: Vec<usize>,
    /// For each lane, by its first job.
    failures: HashMap<usize, usize>,
    has_stopped: bool,
}

impl<'a> FailFast<'a> {
    pub fn new(plan: &'a Plan, is_on: bool) -> Self {
        Self { plan, is_on, state: Mutex::default() }
    }

    /// Whether the job at `index` may start. If so, it must yield a result.
    pub fn try_start(&self, index: usize) -> bool {
        let state = &mut *self.state.lock().unwrap();
        state.started.extend((!state.has_stopped).then_some(index));
        !state.has_stopped
    }

    pub fn note(&self, index: usize, result: &JobResult) {
        let ((scenario, job_group), state) =
            (self.plan.job_group_of(index), &mut *self.state.lock().unwrap());
        let failures = state.failures.entry(job_group.jobs.start).or_default();
        *failures += usize::from(!result.passed());
        let best = rate(job_group.jobs.len() - *failures, job_group.jobs.len());
        state.has_stopped |=
            self.is_on && (result.is_stale() || best < scenario.threshold.unwrap_or(1.0));
    }

    /// Once it has stopped, and only once: the jobs that the run is left with, in order.
    pub fn take_started(&self) -> Option<Vec<usize>> {
        let state = &mut *self.state.lock().unwrap();
        (state.has_stopped && !state.started.is_empty()).then(|| {
            state.started.sort_unstable();
            std::mem::take(&mut state.started)
        })
    }
}
