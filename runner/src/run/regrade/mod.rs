//! Judges a stored run's evidence against the current assertions of its dynos.
//!
//! Evidence is reused only if the job's inputs are unchanged, and only for checks whose evidence
//! the run gathered.

mod gaps;
mod inputs;
mod writer;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use dynocap_client::{ErrorCode, Failure};
use serde::Deserialize;

pub use writer::EvidenceWriter;

use crate::judge::{JobResult, title};
use crate::plan::{MAX_ITERATIONS, Plan, Selection};
use crate::report::ndjson::{Lines, ReadError};
use crate::report::{Reporter, Summary};
use crate::text::shorten;
use inputs::Digester;
use writer::{EvidenceHeader, SCHEMA, StoredJob};

/// An open evidence file whose header has been read.
pub struct EvidenceFile<'a> {
    header: EvidenceHeader,
    lines: Lines<'a>,
}

pub struct Regraded {
    /// The new results, by the job's index in the plan.
    results: BTreeMap<usize, JobResult>,
    /// Why a stored job's evidence cannot be reused, by the job's index in the plan.
    outdated: HashMap<usize, String>,
    /// The number of stored jobs that the dynos no longer define.
    pub unused: usize,
    started: Instant,
}

#[derive(Debug, thiserror::Error)]
pub enum RegradeError {
    #[error(transparent)]
    Evidence(#[from] ReadError),
    #[error("Cannot read the fixtures: {0}.")]
    Fixtures(#[from] io::Error),
}

impl From<RegradeError> for Failure {
    fn from(error: RegradeError) -> Self {
        match error {
            RegradeError::Evidence(error) => error.into(),
            RegradeError::Fixtures(_) => Self::new(ErrorCode::OperationFailed, error, ""),
        }
    }
}

impl<'a> EvidenceFile<'a> {
    pub fn open(path: &'a Path) -> Result<Self, ReadError> {
        let mut lines = Lines::open(path, "a file that `dynobox run --evidence FILE` wrote")?;
        let first = lines.read::<serde_json::Value>()?.unwrap_or_default();
        if first["schema"] != SCHEMA {
            return Err(lines.error_at_line(&format!("the record's `schema` is not {SCHEMA}")));
        }
        let header =
            EvidenceHeader::deserialize(first).map_err(|e| lines.error_at_line(&e.to_string()))?;
        if !(1..=MAX_ITERATIONS).contains(&header.iterations) || header.files.is_empty() {
            return Err(
                lines.error_at_line("the run has no files, or an impossible count of iterations")
            );
        }
        Ok(Self { header, lines })
    }

    /// The run's dyno files.
    pub fn files(&self, cwd: &Path) -> Vec<PathBuf> {
        self.header.files.iter().map(|file| cwd.join(file)).collect()
    }

    pub fn selection(&self) -> Selection {
        self.header.selection()
    }

    pub fn regrade(mut self, plan: &Plan, cwd: &Path) -> Result<Regraded, RegradeError> {
        let (results, outdated) = Default::default();
        let mut regraded = Regraded { results, outdated, unused: 0, started: Instant::now() };
        let (mut digester, mut former) = (Digester::new(plan, cwd), Digester::former(plan, cwd));
        let jobs = plan.jobs.iter().enumerate();
        let indices: HashMap<_, _> = jobs.map(|(n, job)| ((&job.id, &job.harness), n)).collect();
        while let Some(StoredJob { id, harness, mut scope, mut evidence }) =
            self.lines.read::<StoredJob>()?
        {
            let Some(&index) = indices.get(&(&id, &harness)) else {
                regraded.unused += 1;
                continue;
            };
            let job = &plan.jobs[index];
            let inputs = digester.inputs(job)?;
            let changed = inputs.changed_since(&scope.inputs);
            if changed.is_empty() || former.inputs(job)?.changed_since(&scope.inputs).is_empty() {
                let redactor = &plan.job_group_of(index).0.redactor;
                redactor.restore_evidence(&mut evidence);
                scope.watched_origins.iter_mut().for_each(|text| *text = redactor.restore(text));
                let gaps = gaps::find(&job.spec, &scope, &mut evidence, &digester);
                let result = redactor.judge_and_redact(job, evidence, &gaps);
                regraded.results.insert(index, result.without_large_evidence());
            } else {
                regraded.outdated.insert(index, format!("its {} changed", changed.join(" and ")));
            }
        }
        Ok(regraded)
    }
}

impl Regraded {
    /// Returns a line for each scenario or assertion that needs a new run.
    pub fn rerun_reasons(&self, plan: &Plan) -> Vec<String> {
        let (plan, mut lines) = (plan.redacted(), Vec::new());
        for (index, job) in plan.jobs.iter().enumerate() {
            let scenario = plan.job_group_of(index).0;
            let name = format!("{} / {}", scenario.dyno_title, scenario.name);
            match (self.results.get(&index), self.outdated.get(&index)) {
                (Some(result), _) => {
                    let judged = job.spec.assertions.iter().zip(&result.judgement.verdicts);
                    let open = judged.filter(|(_, verdict)| verdict.needs_new_run);
                    lines.extend(
                        open.map(|(a, _)| format!("{name}: {}", shorten(&title(&a.check), 160))),
                    );
                }
                (None, Some(why)) => lines.push(format!("{name}: all of it, since {why}")),
                (None, None) => {
                    lines.push(format!(
                        "{name} [{}]: all of it, since a job was not kept",
                        job.harness
                    ));
                }
            }
        }
        let mut seen = HashSet::new();
        lines.retain(|line| seen.insert(line.clone()));
        lines
    }

    /// Passes the results to `reporter`, and returns whether the run is accepted.
    pub fn report(
        self,
        plan: &Plan,
        config_errors: usize,
        reporter: &mut dyn Reporter,
    ) -> io::Result<bool> {
        let (indices, results): (Vec<_>, Vec<_>) = self.results.into_iter().unzip();
        let plan = plan.redacted();
        let shown = plan.only(&indices);
        reporter.start(&plan)?;
        (1..=results.len()).try_for_each(|length| reporter.job(&shown, &results[..length]))?;
        let (skipped, elapsed) = (plan.jobs.len() - results.len(), self.started.elapsed());
        let summary = Summary { results: &results, skipped, config_errors, elapsed };
        reporter.finish(&shown, &summary)?;
        Ok(summary.is_accepted(&shown))
    }
}
