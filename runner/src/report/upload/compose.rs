//! Makes a run's upload from its results.

use std::collections::HashMap;
use std::io;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::mpsc;

use jiff::{Timestamp, Unit};

use super::schema::{self, Git, Harness, List, Outcome, Run, Scenario, Text, Totals, Version};
use crate::dyno::Loaded;
use crate::judge::JobResult;
use crate::plan::{Plan, PlannedScenario};
use crate::report::{Reporter, Summary};

/// A reporter that builds the upload and passes it to a channel. The caller sends the upload, so
/// that a network error does not fail the run.
pub struct Upload {
    input_path: String,
    git: Option<Git>,
    /// The files that loaded, by their index in the run.
    files: HashMap<usize, File>,
    composed: mpsc::Sender<Run>,
}

struct File {
    path: String,
    name: Option<String>,
    target: String,
}

impl Upload {
    pub fn new(input: &Path, git: Option<Git>, files: &[Loaded]) -> (Self, mpsc::Receiver<Run>) {
        let describe = |file: &Loaded| {
            let dyno = file.dyno.as_ref().ok()?;
            let directory = file.path.parent().and_then(Path::file_name).unwrap_or("/".as_ref());
            let target = dyno.target.clone().unwrap_or(directory.to_string_lossy().into());
            Some(File { path: file.shown.clone(), name: dyno.name.clone(), target })
        };
        let files = files.iter().enumerate().filter_map(|(n, file)| Some((n, describe(file)?)));
        let (input_path, (composed, receiver)) = (input.to_string_lossy().into(), mpsc::channel());
        (Self { input_path, git, files: files.collect(), composed }, receiver)
    }

    fn dyno(&self, plan: &Plan, scenarios: &[PlannedScenario], all: &[JobResult]) -> schema::Dyno {
        let file = &self.files[&scenarios[0].dyno];
        let indices = scenarios
            .iter()
            .flat_map(|s| &s.job_groups)
            .flat_map(|job_group| job_group.jobs.clone());
        let totals = totals(indices.clone().map(|index| &all[index]));
        schema::Dyno {
            dyno_path: Text::cut(&file.path),
            name: file.name.as_deref().and_then(Text::some),
            target: Text::cut(&file.target),
            status: outcome(totals.failed == 0),
            totals,
            // The list is never truncated, because an upload without some jobs would give wrong
            // rates.
            jobs: List(indices.map(|index| job(plan, index, &all[index])).collect()),
        }
    }
}

impl Reporter for Upload {
    fn finish(&mut self, plan: &Plan, summary: &Summary) -> io::Result<()> {
        let (now, git) = (Timestamp::now(), self.git.take());
        let run = Run {
            schema_version: Version::CURRENT,
            created_at: now.round(Unit::Millisecond).unwrap_or(now),
            cli_version: Text::cut(env!("CARGO_PKG_VERSION")),
            git_hash: git.as_ref().and_then(|git| git.commit.clone()),
            git,
            input_path: Text::some(&self.input_path),
            status: outcome(summary.passed()),
            totals: totals(summary.results.iter()),
            dynos: List(plan.dynos().map(|some| self.dyno(plan, some, summary.results)).collect()),
        };
        self.composed.send(run).ok();
        Ok(())
    }
}

fn job(plan: &Plan, index: usize, result: &JobResult) -> schema::Job {
    let (job, scenario) = (&plan.jobs[index], plan.job_group_of(index).0);
    let (evidence, judgement) = (&result.evidence, &result.judgement);
    let version = evidence.harness.as_ref().and_then(|run| run.version.as_deref());
    schema::Job {
        job_id: Text::cut(&job.id),
        scenario: Scenario { id: Text::cut(&scenario.id), name: Text::cut(&scenario.name) },
        harness: Harness {
            id: Text::cut(job.harness.id.as_str()),
            model: job.harness.model.as_deref().and_then(Text::some),
            version: version.and_then(Text::some),
        },
        iteration: NonZeroU32::new(job.iteration).unwrap_or(NonZeroU32::MIN),
        status: judgement.status,
        passed: result.passed(),
        duration_ms: evidence.timing.total_ms(),
        assertions: List(super::assertion::all(job, evidence, &judgement.verdicts)),
        diagnostics: List::cut(judgement.diagnostics.iter().filter_map(|d| Text::some(d.trim()))),
        warnings: List::cut(judgement.warnings.iter().filter_map(|w| Text::some(&w.message))),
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
