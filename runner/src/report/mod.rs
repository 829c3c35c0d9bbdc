//! Prints, writes, compares and uploads the results of a run. Every reporter reads the same
//! results.

mod cell;
pub mod compare;
mod details;
pub mod html;
mod json;
mod junit;
mod live;
pub mod markdown;
pub(crate) mod ndjson;
mod page;
mod quiet;
mod reporters;
mod steps;
mod text;
pub mod upload;
pub mod validate;
pub mod view;

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use crate::evidence::Phase;
use crate::judge::JobResult;
pub use cell::Cell;
use cell::UsageTotal;
pub use json::Json;
pub(crate) use json::SCHEMA;
pub use junit::Junit;
pub use live::Live;
pub use ndjson::ReadError;
pub use quiet::Quiet;
pub use reporters::Reporters;
pub use steps::Steps;
pub use text::{Detail, Text};

use crate::plan::{Job, Plan};
use crate::text::count;

/// Receives a run's progress and results. The plan and the results are already redacted.
///
/// When some jobs get no result, as with `--fail-fast`, `job` and `finish` receive a plan without
/// those jobs. So the results always have the same indices as the plan's jobs.
pub trait Reporter {
    fn start(&mut self, _plan: &Plan) -> io::Result<()> {
        Ok(())
    }

    fn progress(&mut self, _job: usize, _progress: Progress) {}

    /// Called several times a second.
    fn tick(&mut self, _plan: &Plan) -> io::Result<()> {
        Ok(())
    }

    /// Called as each job ends. This is the only call in which the evidence still has the
    /// transcript and the files.
    fn evidence(&mut self, _job: &Job, _result: &JobResult) -> io::Result<()> {
        Ok(())
    }

    /// Called for each job in the plan's order. The job's result is the last of `results`.
    fn job(&mut self, _plan: &Plan, _results: &[JobResult]) -> io::Result<()> {
        Ok(())
    }

    fn finish(&mut self, _plan: &Plan, _summary: &Summary) -> io::Result<()> {
        Ok(())
    }
}

/// What a running job is doing.
#[derive(Clone)]
pub enum Progress {
    Phase(Phase),
    Note(String),
    Done { passed: bool },
}

pub struct Summary<'a> {
    pub results: &'a [JobResult],
    /// The number of planned jobs that have no result.
    pub skipped: usize,
    pub config_errors: usize,
    pub elapsed: Duration,
}

impl Summary<'_> {
    /// Whether every file loaded and every job passed, whatever the thresholds.
    pub fn passed(&self) -> bool {
        self.config_errors == 0 && self.skipped == 0 && self.failed() == 0
    }

    /// Whether the run exits with 0.
    pub fn is_accepted(&self, plan: &Plan) -> bool {
        [self.config_errors, self.skipped, self.unsettled()] == [0; 3]
            && self.cells(plan).all(|cell| cell.is_accepted())
    }

    fn is_replayed(&self) -> bool {
        self.results.iter().any(JobResult::is_replayed)
    }

    /// The number of verdicts that need a new run.
    fn unsettled(&self) -> usize {
        let verdicts = self.results.iter().flat_map(|result| &result.judgement.verdicts);
        verdicts.filter(|verdict| verdict.needs_new_run).count()
    }

    fn cells(&self, plan: &Plan) -> impl Iterator<Item = Cell> {
        plan.job_groups()
            .map(move |(scenario, job_group)| Cell::new(plan, scenario, job_group, self.results))
    }

    fn failed(&self) -> usize {
        self.results.iter().filter(|result| !result.passed()).count()
    }

    fn warnings(&self) -> usize {
        self.results.iter().map(|result| result.judgement.warnings.len()).sum()
    }

    /// Returns the phrases of the summary line: the job counts, the other counts that are not zero,
    /// and last "replayed" for a replay.
    fn parts(&self, plan: &Plan) -> Vec<String> {
        let judgements = || self.results.iter().map(|result| &result.judgement);
        let verdicts = || judgements().flat_map(|judgement| &judgement.verdicts);
        let jobs = count(self.results.len(), "job");
        let mut parts = match self.failed() {
            0 => vec![format!("{jobs} passed"), assertions(verdicts().count())],
            failed => vec![format!("{failed} of {jobs} failed")],
        };
        let counts = [
            (verdicts().filter(|v| !v.passed).count() - self.unsettled(), "failed assertion"),
            (self.unsettled(), "unsettled assertion"),
            (self.results.iter().filter(|result| result.is_error()).count(), "job error"),
            (self.config_errors, "config error"),
            (self.warnings(), "warning"),
        ];
        parts.extend(counts.into_iter().filter(|(n, _)| *n > 0).map(|(n, noun)| count(n, noun)));
        parts.extend((self.skipped > 0).then(|| format!("{} not run", count(self.skipped, "job"))));
        let met: Vec<_> = self.cells(plan).filter_map(|cell| cell.meets_threshold()).collect();
        let thresholds = count(met.len(), "threshold");
        match met.iter().filter(|&&met| !met).count() {
            _ if met.is_empty() => {}
            0 => parts.push(format!("{thresholds} met")),
            missed => parts.push(format!("{missed} of {thresholds} not met")),
        }
        parts.extend(self.is_replayed().then(|| "replayed".into()));
        parts
    }

    /// Describes the run's total usage, if the run has several iterations.
    fn usage_total(&self, plan: &Plan) -> Option<String> {
        let usage_total = UsageTotal::of(self.results).filter(|_| plan.iterations > 1);
        usage_total.map(|usage_total| usage_total.describe(self.results.len()))
    }
}

/// Returns a label such as "[codex] iter 2".
fn job_label(plan: &Plan, job: &Job) -> String {
    match plan.iterations {
        1 => format!("[{}]", job.harness),
        _ => format!("[{}] iter {}", job.harness, job.iteration),
    }
}

pub(crate) fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

pub(crate) fn cannot_write(path: &Path, error: io::Error) -> io::Error {
    io::Error::other(format!("{}: {error}", path.display()))
}

fn assertions(n: usize) -> String {
    if n == 0 { "no assertions".into() } else { count(n, "assertion") }
}

/// Returns text such as "1 dyno · 2 scenarios · harness: codex". If a list of harnesses would
/// exceed `room` characters, only their count is shown.
fn describe_plan(plan: &Plan, room: usize) -> String {
    let dynos = plan.dynos().count();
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

pub fn duration(milliseconds: u64) -> String {
    let seconds = milliseconds.saturating_add(500) / 1000;
    match milliseconds {
        ..59_950 => format!("{:.1}s", milliseconds as f64 / 1000.0),
        _ => format!("{}m{:02}s", seconds / 60, seconds % 60),
    }
}
