//! Prints, writes, compares and uploads the results of a run. Every reporter reads the same
//! results.

pub mod atif;
mod baseline;
mod benchmark;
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
pub mod triggers;
pub mod upload;
pub mod validate;
pub mod view;

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use crate::evidence::Phase;
use crate::judge::JobResult;
pub use atif::Atif;
pub use benchmark::Benchmark;
pub use cell::Cell;
use cell::UsageTotal;
pub use json::Json;
pub(crate) use json::SCHEMAS;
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

    /// Called before a judge is asked, with the job as an error that has no grades yet.
    fn ungraded(&mut self, _job: &Job, _result: &JobResult) -> io::Result<()> {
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
    /// Why `--max-cost` or `--max-turns` stopped the run, if one did.
    pub cut_short: Option<&'a str>,
}

impl Summary<'_> {
    /// Whether every file loaded and every job passed, whatever the thresholds.
    pub fn passed(&self) -> bool {
        self.config_errors == 0 && self.skipped == 0 && self.failed() == 0
    }

    /// Whether the run exits with 0.
    pub fn is_accepted(&self, plan: &Plan) -> bool {
        [self.config_errors, self.skipped, self.unsettled()] == [0; 3]
            && self.cut_short.is_none()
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
            .map(move |(scenario, job_group)| Cell::new(scenario, job_group, self.results))
    }

    fn failed(&self) -> usize {
        self.results.iter().filter(|result| result.is_failure()).count()
    }

    fn warnings(&self) -> usize {
        self.results.iter().map(|result| result.judgement.warnings.len()).sum()
    }

    /// Returns the phrases of the summary line: the job counts, the other counts that are not zero,
    /// and last "replayed" for a replay.
    fn parts(&self, plan: &Plan) -> Vec<String> {
        let counted = || self.results.iter().filter(|it| !it.is_baseline || it.is_error());
        let verdicts = || counted().flat_map(|result| &result.judgement.verdicts);
        let jobs = count(counted().count(), "job");
        let mut parts = match self.failed() {
            0 => vec![format!("{jobs} passed"), assertions(verdicts().count())],
            failed => vec![format!("{failed} of {jobs} failed")],
        };
        let counts = [
            (verdicts().filter(|v| !v.passed && !v.needs_new_run).count(), "failed assertion"),
            (self.unsettled(), "unsettled assertion"),
            (self.results.iter().filter(|result| result.is_error()).count(), "job error"),
            (self.results.len() - counted().count(), "baseline job"),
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
        parts.extend(self.cut_short.map(|_| "cut short".into()));
        parts.extend(self.is_replayed().then(|| "replayed".into()));
        parts
    }

    /// The lines above the summary: the agents' usage if it has a cost or several iterations, the usage of
    /// judges and personas, and why the run was cut short.
    fn notes(&self, plan: &Plan) -> Vec<String> {
        let further = UsageTotal::of_judges_and_personas(self.results);
        let agents = UsageTotal::of(self.results)
            .filter(|total| plan.iterations > 1 || total.cost_usd.is_some() || further.is_some());
        let notes = [
            agents.map(|total| total.describe(self.results.len())),
            further.map(|it| format!("judges and personas: {}", it.describe(it.jobs_with_tokens))),
            self.cut_short.map(|reason| format!("{reason} Add --resume to go on from here.")),
        ];
        notes.into_iter().flatten().collect()
    }
}

/// Returns a label such as "[codex] iter 2".
fn job_label(plan: &Plan, job: &Job) -> String {
    let arm = job.arm.filter(|arm| arm.is_baseline()).map(|arm| format!(" · {}", arm.label()));
    let label = format!("[{}{}]", job.harness, arm.unwrap_or_default());
    match plan.iterations {
        1 => label,
        _ => format!("{label} iter {}", job.iteration),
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
