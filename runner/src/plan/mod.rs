//! Expands scenarios into jobs, as the command line selects them.

mod archives;
mod job;
mod secrets;
mod setup;
mod texts;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use dynocap_harness::{HarnessConfig, HarnessId, PermissionMode};

pub use archives::{ArchiveId, Archives};
pub use job::{Job, SetupStep};
pub use setup::OmittedFiles;

use crate::dyno::{Loaded, Machine, Scenario, Script, Staging, project_root};
use crate::redact::Redactor;
use crate::text::{dashed, is_id_char};
use secrets::redactors;

use setup::SetupPlanner;

pub const MAX_ITERATIONS: u32 = 10_000;
const DEFAULT_TIMEOUT_SECONDS: u32 = 1800;

/// The choices made on the command line. They override the dyno's settings.
#[derive(Default)]
pub struct Selection {
    pub harnesses: Vec<HarnessId>,
    /// Either empty, or one model for each of `harnesses`.
    pub models: Vec<String>,
    pub permission_mode: Option<PermissionMode>,
    pub patterns: Vec<String>,
    pub iterations: u32,
    pub timeout_seconds: Option<u32>,
    pub threshold: Option<f64>,
    pub machine: Machine,
    pub share_project: bool,
    pub wants_patch: bool,
    /// The values of the variables that `--secret` names.
    pub secrets: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error("No scenario matches {}. Names and ids are matched whole; `*` stands for any text.", .0.join(", "))]
    NoMatch(Vec<String>),
    #[error("Cannot keep the jobs' files in a temporary directory: {0}.")]
    Files(#[from] io::Error),
}

#[derive(Clone)]
pub struct Plan {
    pub scenarios: Vec<PlannedScenario>,
    /// The jobs, ordered by file, scenario, harness and iteration.
    pub jobs: Vec<Arc<Job>>,
    pub iterations: u32,
    pub archives: Arc<Archives>,
    pub omitted: Arc<OmittedFiles>,
}

#[derive(Clone)]
pub struct PlannedScenario {
    /// The index of the dyno's file, which distinguishes two dynos with the same title.
    pub dyno: usize,
    pub dyno_title: String,
    pub id: String,
    pub name: String,
    /// The share of each group's jobs that must pass. With `None`, every job must pass.
    pub threshold: Option<f64>,
    pub script: Option<Arc<Script>>,
    pub redactor: Arc<Redactor>,
    pub job_groups: Vec<JobGroup>,
}

/// The iterations of one scenario with one harness. They run one after another.
#[derive(Clone)]
pub struct JobGroup {
    pub harness: HarnessConfig,
    pub jobs: Range<usize>,
}

impl Plan {
    /// Plans the jobs of the files that loaded, and archives their fixtures.
    pub fn new(files: &[Loaded], selection: &Selection, cwd: &Path) -> Result<Self, PlanError> {
        let (scenarios, jobs, iterations) = (Vec::new(), Vec::new(), selection.iterations);
        let (archives, omitted) = (Arc::new(Archives::new()?), Arc::default());
        let mut plan = Self { scenarios, jobs, iterations, archives: archives.clone(), omitted };
        let mut planner = SetupPlanner::new(&archives, files, cwd);
        for (number, file) in files.iter().enumerate() {
            let Ok(dyno) = &file.dyno else { continue };
            for scenario in dyno.scenarios.iter().filter(|scenario| selection.selects(scenario)) {
                let setup = planner.steps(scenario);
                let needs_project = selection.share_project
                    || scenario.spec.verify_commands().next().is_some()
                    || scenario.setup.iter().any(|command| !Staging::is_part(command));
                let project = needs_project.then(|| project_root(&file.path, cwd));
                let job_groups = selection.job_groups(scenario).into_iter().map(|harness| {
                    let start = plan.jobs.len();
                    plan.jobs.extend((0..iterations).map(|iteration| {
                        Arc::new(Job {
                            id: job_id(scenario, &harness, iteration),
                            harness: harness.clone(),
                            iteration: iteration + 1,
                            setup: setup.clone(),
                            spec: scenario.spec.clone(),
                            timeout_seconds: (selection.timeout_seconds)
                                .or(scenario.timeout_seconds)
                                .unwrap_or(DEFAULT_TIMEOUT_SECONDS),
                            machine: selection.machine.over(&scenario.machine),
                            project: project.clone(),
                            wants_patch: selection.wants_patch,
                        })
                    }));
                    JobGroup { harness, jobs: start..plan.jobs.len() }
                });
                plan.scenarios.push(PlannedScenario {
                    dyno: number,
                    dyno_title: dyno
                        .name
                        .clone()
                        .filter(|n| !n.is_empty())
                        .unwrap_or(file.shown.clone()),
                    id: scenario.id.clone(),
                    name: scenario.name.clone(),
                    threshold: selection.threshold.or(scenario.threshold),
                    script: dyno.script.clone(),
                    redactor: Arc::default(),
                    job_groups: job_groups.collect(),
                });
            }
        }
        plan.omitted = planner.omitted.into();
        let firsts =
            Vec::from_iter(plan.scenarios.iter().map(|s| &*plan.jobs[s.job_groups[0].jobs.start]));
        let redactors = redactors(&firsts, &archives, &selection.secrets)?;
        plan.scenarios.iter_mut().zip(redactors).for_each(|(to, redactor)| to.redactor = redactor);
        match plan.jobs.is_empty() {
            true => Err(PlanError::NoMatch(selection.patterns.clone())),
            false => Ok(plan),
        }
    }

    /// Returns a plan with only the jobs at `indices`, which must be ascending. Groups and
    /// scenarios that have no jobs left are dropped.
    pub fn only(&self, indices: &[usize]) -> Self {
        let mut plan = self.clone();
        let moved = |index| indices.partition_point(|&kept| kept < index);
        plan.jobs = indices.iter().map(|&index| self.jobs[index].clone()).collect();
        plan.scenarios.retain_mut(|scenario| {
            scenario.job_groups.retain_mut(|JobGroup { jobs, .. }| {
                *jobs = moved(jobs.start)..moved(jobs.end);
                jobs.start < jobs.end
            });
            !scenario.job_groups.is_empty()
        });
        plan
    }

    /// Returns the plan without secrets, for reporters. The redacted jobs cannot be run.
    pub fn redacted(&self) -> Self {
        let mut plan = self.clone();
        for PlannedScenario { dyno_title, name, redactor, job_groups, .. } in &mut plan.scenarios {
            (*dyno_title, *name) = (redactor.redact(dyno_title), redactor.redact(name));
            for JobGroup { jobs, .. } in job_groups {
                // The jobs of a group differ only in their id and iteration, so only the first job
                // is redacted.
                let first = self.jobs[jobs.start].redacted(redactor);
                if first != *self.jobs[jobs.start] {
                    for job in &mut plan.jobs[jobs.clone()] {
                        *job =
                            Job { id: job.id.clone(), iteration: job.iteration, ..first.clone() }
                                .into();
                    }
                }
            }
        }
        plan
    }

    /// Groups the scenarios by dyno. No slice is empty.
    pub fn dynos(&self) -> impl Iterator<Item = &[PlannedScenario]> {
        self.scenarios.chunk_by(|a, b| a.dyno == b.dyno)
    }

    pub fn job_groups(&self) -> impl Iterator<Item = (&PlannedScenario, &JobGroup)> {
        self.scenarios.iter().flat_map(|scenario| {
            scenario.job_groups.iter().map(move |job_group| (scenario, job_group))
        })
    }

    /// The scenario and the group of the job at `index`.
    pub fn job_group_of(&self, index: usize) -> (&PlannedScenario, &JobGroup) {
        let before = |scenario: &PlannedScenario| {
            scenario.job_groups.iter().all(|job_group| job_group.jobs.end <= index)
        };
        let scenario = &self.scenarios[self.scenarios.partition_point(before)];
        (
            scenario,
            &scenario.job_groups
                [scenario.job_groups.partition_point(|job_group| job_group.jobs.end <= index)],
        )
    }

    pub fn harnesses(&self) -> Vec<HarnessConfig> {
        distinct(self.job_groups().map(|(_, job_group)| job_group.harness.clone()))
    }
}

impl Selection {
    fn selects(&self, scenario: &Scenario) -> bool {
        let names =
            [&scenario.name, &scenario.id, &format!("scenario.{}", scenario.slug), &scenario.slug];
        self.patterns.is_empty()
            || self
                .patterns
                .iter()
                .any(|pattern| names.iter().any(|name| glob(pattern.trim(), name)))
    }

    fn job_groups(&self, scenario: &Scenario) -> Vec<HarnessConfig> {
        let mut job_groups =
            if self.harnesses.is_empty() { scenario.harnesses.clone() } else { Vec::new() };
        for (position, &id) in self.harnesses.iter().enumerate() {
            let mut own: Vec<_> =
                scenario.harnesses.iter().filter(|h| h.id == id).cloned().collect();
            if own.is_empty() {
                own.push(id.into());
            }
            let model = self.models.get(position);
            job_groups.extend(
                own.into_iter().map(|h| HarnessConfig { model: model.cloned().or(h.model), ..h }),
            );
        }
        distinct(job_groups.into_iter().map(|job_group| HarnessConfig {
            permission_mode: self.permission_mode.or(job_group.permission_mode),
            ..job_group
        }))
    }
}

fn job_id(scenario: &Scenario, harness: &HarnessConfig, iteration: u32) -> String {
    let model = harness.model.iter().map(|model| format!(".{}", dashed(model, is_id_char)));
    let settings: String =
        model.chain(harness.permission_mode.map(|mode| format!(".{mode}"))).collect();
    format!("{}.{}{settings}.iteration.{iteration}", scenario.id, harness.id)
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut kept, item| {
        if !kept.contains(&item) {
            kept.push(item);
        }
        kept
    })
}

/// Whether all of `text` matches `pattern`, in which only `*` and `?` are special.
fn glob(pattern: &str, text: &str) -> bool {
    let text: Vec<char> = text.chars().collect();
    // `fits[n]` says whether the pattern so far matches the first `n` characters.
    let mut fits: Vec<bool> = (0..=text.len()).map(|length| length == 0).collect();
    for wanted in pattern.chars() {
        let shortest = fits.iter().position(|&fits| fits);
        let fits_next = |length: usize| match wanted {
            '*' => shortest.is_some_and(|shortest| shortest <= length),
            _ => length > 0 && fits[length - 1] && (wanted == '?' || wanted == text[length - 1]),
        };
        fits = (0..=text.len()).map(fits_next).collect();
    }
    fits[text.len()]
}
