//! Makes a run's upload from its results.

use std::io;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::mpsc;

use jiff::{Timestamp, Unit};

use super::schema::{self, Git, Harness, List, Outcome, Run, Scenario, Text, Totals, Version};
use super::{Destination, mocks};
use crate::dyno::Loaded;
use crate::judge::JobResult;
use crate::plan::{Plan, PlannedScenario};
use crate::report::view::{DynoFiles, RunView};
use crate::report::{Cell, Reporter, Summary};

/// A reporter that builds the upload and passes it to a channel. The caller sends the upload, so
/// that a network error does not fail the run.
pub struct Upload {
    input_path: String,
    git: Option<Git>,
    files: DynoFiles,
    takes_view: bool,
    is_custom: bool,
    composed: mpsc::Sender<Composed>,
}

pub struct Composed {
    pub(super) run: Run,
    /// The same run in the oldest version, for a server that refuses `run`.
    pub(super) fallback: Option<Run>,
}

impl Upload {
    pub fn new(
        to: &Destination,
        input: &Path,
        git: Option<Git>,
        files: &[Loaded],
    ) -> (Self, mpsc::Receiver<Composed>) {
        let (input_path, (composed, receiver)) = (input.to_string_lossy().into(), mpsc::channel());
        let (takes_view, is_custom) = (to.takes_view(), matches!(to, Destination::Custom(_)));
        let files = DynoFiles::new(files);
        (Self { input_path, git, files, takes_view, is_custom, composed }, receiver)
    }

    fn run(&self, plan: &Plan, summary: &Summary, version: Version) -> Run {
        let (now, mut git) = (Timestamp::now(), self.git.clone());
        if let Some(git) = git.as_mut().filter(|_| version < Version::REPOSITORY) {
            git.repository = None;
        }
        let dynos = plan.dynos().map(|some| self.dyno(plan, some, summary.results, version));
        Run {
            schema_version: version,
            created_at: now.round(Unit::Millisecond).unwrap_or(now),
            cli_version: Text::cut(env!("CARGO_PKG_VERSION")),
            git_hash: git.as_ref().and_then(|git| git.commit.clone()),
            git,
            input_path: Text::some(&self.input_path),
            status: outcome(summary.is_accepted(plan)),
            totals: totals(uploaded_jobs(&plan.scenarios).map(|index| &summary.results[index])),
            dynos: List(dynos.collect()),
            view: self.takes_view.then(|| RunView::new(plan, summary, &self.files)),
        }
    }

    fn dyno(
        &self,
        plan: &Plan,
        scenarios: &[PlannedScenario],
        all: &[JobResult],
        version: Version,
    ) -> schema::Dyno {
        let (file, indices) = (self.files.of(&scenarios[0]), uploaded_jobs(scenarios));
        let is_accepted = |scenario: &PlannedScenario| {
            let mut job_groups = scenario.job_groups.iter();
            job_groups.all(|job_group| Cell::new(scenario, job_group, all).is_accepted())
        };
        schema::Dyno {
            dyno_path: Text::cut(&file.path),
            name: file.name.as_deref().and_then(Text::some),
            target: Text::cut(&file.target),
            status: outcome(scenarios.iter().all(is_accepted)),
            totals: totals(indices.clone().map(|index| &all[index])),
            // The list is never truncated, because an upload without some jobs would give wrong
            // rates.
            jobs: List(indices.map(|index| job(plan, index, &all[index], version)).collect()),
        }
    }
}

impl Reporter for Upload {
    fn finish(&mut self, plan: &Plan, summary: &Summary) -> io::Result<()> {
        // A custom receiver may accept anything and read only v4, so it gets no more than it needs.
        let version = if self.is_custom { mocks::version_needed(plan) } else { Version::NEWEST };
        let may_be_refused = !self.takes_view && version > Version::OLDEST;
        let fallback = may_be_refused.then(|| self.run(plan, summary, Version::OLDEST));
        self.composed.send(Composed { run: self.run(plan, summary, version), fallback }).ok();
        Ok(())
    }
}

/// The indices of the scenarios' jobs, without those of a baseline. The schema cannot tell a baseline
/// apart, so its jobs would count as failures.
fn uploaded_jobs(scenarios: &[PlannedScenario]) -> impl Iterator<Item = usize> + Clone {
    let job_groups = scenarios.iter().flat_map(|scenario| &scenario.job_groups);
    job_groups.filter(|it| !it.is_baseline()).flat_map(|job_group| job_group.jobs.clone())
}

fn job(plan: &Plan, index: usize, result: &JobResult, version: Version) -> schema::Job {
    let (job, scenario) = (&plan.jobs[index], plan.job_group_of(index).0);
    let (evidence, judgement) = (&result.evidence, &result.judgement);
    let harness_version = evidence.harness.as_ref().and_then(|run| run.version.as_deref());
    schema::Job {
        job_id: Text::cut(&job.id),
        scenario: Scenario { id: Text::cut(&scenario.id), name: Text::cut(&scenario.name) },
        harness: Harness {
            id: Text::cut(job.harness.id.as_str()),
            model: job.harness.model.as_deref().and_then(Text::some),
            version: harness_version.and_then(Text::some),
        },
        iteration: NonZeroU32::new(job.iteration).unwrap_or(NonZeroU32::MIN),
        status: judgement.status,
        passed: result.passed(),
        duration_ms: evidence.timing.total_ms(),
        assertions: List(super::assertion::all(job, evidence, &judgement.verdicts, version)),
        diagnostics: List::cut(judgement.diagnostics.iter().filter_map(|d| Text::some(d.trim()))),
        warnings: List::cut(judgement.warnings.iter().filter_map(|w| Text::some(&w.message))),
        mcp: evidence.mcp.as_ref().map(mocks::mcp).filter(|_| version >= Version::MCP),
        conversation: mocks::conversation(job, evidence)
            .filter(|_| version >= Version::CONVERSATION),
        http: mocks::http(job, evidence).filter(|_| version >= Version::HTTP),
    }
}

fn totals<'a>(results: impl Iterator<Item = &'a JobResult> + Clone) -> Totals {
    let sum = |of: fn(&JobResult) -> u64| results.clone().map(of).sum();
    Totals {
        jobs: sum(|_| 1),
        passed: sum(|result| result.passed().into()),
        failed: sum(|result| (!result.passed()).into()),
        warnings: sum(|result| result.judgement.warnings.len() as u64),
        duration_ms: sum(|result| result.evidence.timing.total_ms()),
    }
}

fn outcome(passed: bool) -> Outcome {
    if passed { Outcome::Passed } else { Outcome::Failed }
}
