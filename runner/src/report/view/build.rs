//! Makes the view of a run from its results.

use std::collections::HashMap;
use std::path::Path;

use super::{
    CellView, DynoView, Fact, JobDetail, JobView, Limits, RunView, ScenarioView, analyses,
    assertion, conversation, time,
};
use crate::dyno::Loaded;
use crate::judge::{JobResult, Matches, Status};
use crate::plan::{Job, JobGroup, Plan, PlannedScenario};
use crate::report::details::{self, headline};
use crate::report::{Cell, Summary, UsageTotal, assertions, duration};
use crate::text::{MAX_SHOWN_CHARS, clip, count};

/// What reports need to know about a run's files.
#[derive(Default)]
pub struct DynoFiles {
    /// The files that loaded, by their index in the run.
    loaded: HashMap<usize, DynoFile>,
    errors: Vec<String>,
}

pub struct DynoFile {
    pub path: String,
    pub name: Option<String>,
    pub target: String,
}

impl DynoFiles {
    pub fn new(files: &[Loaded]) -> Self {
        let mut all = Self::default();
        for (index, file) in files.iter().enumerate() {
            match &file.dyno {
                Ok(dyno) => {
                    let directory = file.path.parent().and_then(Path::file_name);
                    let directory = directory.unwrap_or("/".as_ref()).to_string_lossy();
                    let target = dyno.target.clone().unwrap_or(directory.into());
                    let (path, name) = (file.shown.clone(), dyno.name.clone());
                    all.loaded.insert(index, DynoFile { path, name, target });
                }
                Err(error) => all.errors.push(error.in_file(&file.shown)),
            }
        }
        all
    }

    /// The scenario's file, without the secrets that the scenario knows.
    pub fn of(&self, scenario: &PlannedScenario) -> DynoFile {
        let DynoFile { path, name, target } = &self.loaded[&scenario.dyno];
        let redact = |text: &String| scenario.redactor.redact(text);
        DynoFile { path: path.clone(), name: name.as_ref().map(redact), target: redact(target) }
    }
}

/// Returns the last part of a dyno's path or of a scenario's id. The other parts depend on the
/// directory that dynobox ran in, and runs from different directories must share one history.
pub fn history_key(text: &str, separator: &str) -> String {
    text.rsplit(separator).next().unwrap_or_default().into()
}

impl RunView {
    /// The view of a run that has no result yet, or will never have one.
    pub fn without_jobs(headline: &str, files: &DynoFiles) -> Self {
        let facts = vec![("When".into(), time(jiff::Timestamp::now()))];
        Self { headline: headline.into(), facts, problems: files.errors.clone(), ..Self::default() }
    }

    pub fn new(plan: &Plan, summary: &Summary, files: &DynoFiles) -> Self {
        let results = summary.results;
        let mut run = Self::without_jobs(&summary.parts(plan).join(" · "), files);
        if let Some(scenario) = plan.scenarios.first() {
            run.problems.iter_mut().for_each(|text| *text = scenario.redactor.redact(text));
        }
        run.problems.extend(summary.cut_short.map(|why| format!("This run was cut short. {why}")));
        if summary.skipped > 0 {
            let planned = count(summary.skipped + results.len(), "job");
            let skipped = summary.skipped;
            run.problems
                .push(format!("This run is incomplete: {skipped} of {planned} did not run."));
        }
        run.passed = summary.is_accepted(plan);
        run.facts.push(("Took".into(), duration(summary.elapsed.as_millis() as u64)));
        run.facts.extend(usage(results));
        run.analyses = analyses::all(plan, results);
        let dyno = |scenarios: &[PlannedScenario]| {
            let DynoFile { path, name, target } = files.of(&scenarios[0]);
            DynoView {
                title: scenarios[0].dyno_title.clone(),
                target,
                key: name.filter(|it| !it.is_empty()).unwrap_or_else(|| history_key(&path, "/")),
                scenarios: scenarios.iter().map(|one| scenario(plan, one, results)).collect(),
            }
        };
        run.dynos = plan.dynos().map(dyno).collect();
        run.index();
        run
    }
}

fn usage(results: &[JobResult]) -> impl Iterator<Item = Fact> {
    let agents = UsageTotal::of(results).map(|it| ("Used".into(), it.describe(results.len())));
    let further = UsageTotal::of_judges_and_personas(results);
    agents
        .into_iter()
        .chain(further.map(|it| ("Judges and personas".into(), it.describe(it.jobs_with_tokens))))
}

fn scenario(plan: &Plan, scenario: &PlannedScenario, results: &[JobResult]) -> ScenarioView {
    let cell = |job_group: &JobGroup| {
        let jobs = job_group.jobs.clone().map(|index| job(&plan.jobs[index], &results[index]));
        let counts = Cell::new(scenario, job_group, results);
        let arm = job_group.arm.map(|arm| arm.label().into());
        CellView { arm, ..CellView::new(job_group.harness.to_string(), &counts, jobs.collect()) }
    };
    let first = scenario.job_groups.iter().flat_map(|job_group| job_group.jobs.clone()).next();
    let mut prompt = first.map(|index| plan.jobs[index].spec.prompt.clone());
    prompt.iter_mut().for_each(|prompt| clip(prompt, MAX_SHOWN_CHARS));
    ScenarioView {
        key: history_key(&scenario.id, "::"),
        name: scenario.name.clone(),
        prompt,
        cells: scenario.job_groups.iter().map(cell).collect(),
    }
}

impl CellView {
    pub fn new(harness: String, counts: &Cell, jobs: Vec<JobView>) -> Self {
        let usage = counts.usage.filter(|_| counts.total > 1).map(|it| it.describe(counts.total));
        let lines = [counts.describe_rate(), counts.describe_tries(), usage];
        let notes = lines.iter().flatten().flat_map(|line| line.split(" · ")).map(str::to_owned);
        let (is_accepted, notes) = (counts.is_accepted(), notes.collect());
        Self {
            harness,
            is_baseline: counts.is_baseline,
            is_accepted,
            notes,
            jobs,
            ..Self::default()
        }
    }
}

impl JobView {
    pub fn new(iteration: u32, status: Status, duration_ms: u64, detail: JobDetail) -> Self {
        let judged = assertions(detail.assertions.len());
        let failed = detail.assertions.iter().filter(|assertion| !assertion.passed).count();
        let outcome = match status {
            Status::Passed if detail.assertions.is_empty() => "passed with no assertions".into(),
            Status::Passed => format!("{judged} passed"),
            Status::AssertionFailed if failed == 0 => "verification failed".into(),
            Status::AssertionFailed => format!("{failed} of {judged} failed"),
            Status::SetupFailed => "setup failed".into(),
            Status::HarnessFailed => "harness failed".into(),
        };
        let (has_warning, detail) = (!detail.warnings.is_empty(), detail.within(Limits::FULL));
        Self {
            number: 0,
            iteration,
            status,
            outcome,
            reason: None,
            has_warning,
            duration_ms,
            detail,
        }
    }
}

fn job(job: &Job, result: &JobResult) -> JobView {
    let (evidence, judgement) = (&result.evidence, &result.judgement);
    let facts = [
        ("Version", evidence.harness.as_ref().and_then(|run| run.version.clone())),
        ("Judge", evidence.grading.as_ref().map(|grading| grading.judge.to_string())),
        ("Files", result.work_dir.as_ref().map(|path| path.display().to_string())),
    ];
    let facts = facts.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
    let warnings = judgement.warnings.iter().map(|w| format!("{}: {}", headline(w), w.message));
    let matches = Matches::new(job, evidence);
    let (turns, logs) = conversation::describe(job, evidence, &matches);
    let detail = JobDetail {
        facts: facts.chain(usage(std::slice::from_ref(result))).collect(),
        diagnostics: judgement.diagnostics.clone(),
        warnings: warnings.collect(),
        assertions: assertion::all(job, result, &matches),
        turns,
        logs,
        patch: evidence.patch.clone(),
        shortfall: None,
    };
    let mut view =
        JobView::new(job.iteration, judgement.status, evidence.timing.total_ms(), detail);
    if result.is_error() {
        view.outcome = details::outcome(result);
    }
    view
}
