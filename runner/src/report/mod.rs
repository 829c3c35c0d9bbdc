//! Shows a run. Every reporter reads the same results.

mod details;
mod json;
mod live;
mod page;
mod quiet;
mod text;
pub mod validate;

use std::io;
use std::time::Duration;

pub use json::Json;
pub use live::Live;
pub use quiet::Quiet;
pub use text::{Detail, Text};

use crate::judge::Status;
use crate::plan::Plan;
use crate::run::{JobResult, Progress};
use crate::text::count;

pub trait Reporter {
    fn start(&mut self, plan: &Plan) -> io::Result<()>;

    fn progress(&mut self, _job: usize, _progress: Progress) {}

    /// Called several times a second.
    fn tick(&mut self, _plan: &Plan) -> io::Result<()> {
        Ok(())
    }

    /// Called for each job in the plan's order, with its result last.
    fn job(&mut self, plan: &Plan, results: &[JobResult]) -> io::Result<()>;

    fn finish(&mut self, plan: &Plan, summary: &Summary) -> io::Result<()>;
}

pub struct Summary<'a> {
    pub results: &'a [JobResult],
    pub config_errors: usize,
    pub elapsed: Duration,
}

impl Summary<'_> {
    pub fn passed(&self) -> bool {
        self.config_errors == 0 && self.failed() == 0
    }

    fn failed(&self) -> usize {
        self.results.iter().filter(|result| !result.passed()).count()
    }

    fn warnings(&self) -> usize {
        self.results.iter().map(|result| result.judgement.warnings.len()).sum()
    }

    /// The counts, led by the jobs'. Those that are zero are left out.
    fn parts(&self) -> Vec<String> {
        let judgements = || self.results.iter().map(|result| &result.judgement);
        let verdicts = || judgements().flat_map(|judgement| &judgement.verdicts);
        let jobs = count(self.results.len(), "job");
        let mut parts = match self.failed() {
            0 => vec![format!("{jobs} passed"), assertions(verdicts().count())],
            failed => vec![format!("{failed} of {jobs} failed")],
        };
        let is_error = |status| matches!(status, Status::SetupFailed | Status::HarnessFailed);
        let counts = [
            (verdicts().filter(|verdict| !verdict.passed).count(), "failed assertion"),
            (judgements().filter(|judgement| is_error(judgement.status)).count(), "job error"),
            (self.config_errors, "config error"),
            (self.warnings(), "warning"),
        ];
        parts.extend(counts.into_iter().filter(|(n, _)| *n > 0).map(|(n, noun)| count(n, noun)));
        parts
    }
}

fn assertions(n: usize) -> String {
    if n == 0 { "no assertions".into() } else { count(n, "assertion") }
}

/// Such as "1 dyno · 2 scenarios · harness: codex", within `room` characters if it can be.
fn describe_plan(plan: &Plan, room: usize) -> String {
    let dynos = plan.scenarios.chunk_by(|a, b| a.dyno == b.dyno).count();
    let size = format!("{} · {}", count(dynos, "dyno"), count(plan.scenarios.len(), "scenario"));
    let labels: Vec<_> = plan.harnesses().iter().map(ToString::to_string).collect();
    let iterations = if plan.iterations > 1 {
        format!(" · iterations: {}", plan.iterations)
    } else {
        String::new()
    };
    let line = |harnesses: String| format!("{size} · {harnesses}{iterations}");
    match &labels[..] {
        [only] => line(format!("harness: {only}")),
        _ => Some(line(format!("harnesses: {}", labels.join(", "))))
            .filter(|line| line.chars().count() <= room)
            .unwrap_or_else(|| line(format!("harnesses: {}", labels.len()))),
    }
}

fn duration(milliseconds: u64) -> String {
    let seconds = (milliseconds + 500) / 1000;
    match milliseconds {
        ..59_950 => format!("{:.1}s", milliseconds as f64 / 1000.0),
        _ => format!("{}m{:02}s", seconds / 60, seconds % 60),
    }
}
