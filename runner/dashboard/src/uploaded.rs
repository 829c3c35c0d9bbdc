//! Converts an uploaded run to the view that `--html` also shows. Counts are computed from the
//! run's jobs, not taken from the totals in the upload.

use std::collections::{BTreeSet, HashMap};

use dynobox_runner::report::html::{
    AssertionView, CellView, DynoView, JobView, RunView, ScenarioView, time,
};
use dynobox_runner::report::upload::schema::{Assertion, Dyno, Job, Outcome, Run, Scenario, Text};
use dynobox_runner::report::{Cell, duration};
use dynobox_runner::text::{count, shorten};
use dynocap_harness::PermissionMode;
use strum::VariantArray;

/// Returns how many jobs the run has, and how many of them passed.
pub fn counts(run: &Run) -> (usize, usize) {
    let jobs = run.dynos.iter().flat_map(|dyno| dyno.jobs.iter());
    (jobs.clone().count(), jobs.filter(|job| job.passed).count())
}

/// Whether the run passed. A run with a failed job never passes, whatever the upload says. A run
/// can also fail without any failed job.
pub fn has_passed(run: &Run) -> bool {
    let (jobs, passed) = counts(run);
    run.status == Outcome::Passed && passed == jobs
}

/// The run's title: the targets that it tested.
pub fn title(run: &Run) -> String {
    let targets: BTreeSet<_> = run.dynos.iter().map(|dyno| &*dyno.target).collect();
    let title = shorten(&Vec::from_iter(targets).join(", "), 100);
    if title.is_empty() { "No dynos".into() } else { title }
}

/// Describes the run's Git revision, such as "main · 3f9c2ab · modified".
pub fn revision(run: &Run) -> String {
    let git = run.git.as_ref();
    let commit = git.and_then(|git| git.commit.as_deref()).or(run.git_hash.as_deref());
    let parts = [
        git.and_then(|git| git.branch.as_deref()),
        commit.map(|commit| &commit[..commit.floor_char_boundary(7)]),
        git.filter(|git| git.dirty == Some(true)).map(|_| "modified"),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

/// Groups a dyno's jobs by scenario and harness, in order of first appearance.
pub fn cells(dyno: &Dyno) -> Vec<(&Scenario, String, Vec<&Job>)> {
    let (mut scenarios, mut cells) = (HashMap::new(), HashMap::new());
    for (index, job) in dyno.jobs.iter().enumerate() {
        let first = *scenarios.entry(&*job.scenario.id).or_insert(index);
        cells.entry((first, harness(job))).or_insert((index, Vec::new())).1.push(job);
    }
    let mut cells = Vec::from_iter(cells);
    cells.sort_by_key(|((scenario, _), (cell, _))| (*scenario, *cell));
    let cell = |((first, harness), (_, jobs)): ((usize, _), (usize, _))| {
        (&dyno.jobs[first].scenario, harness, jobs)
    };
    cells.into_iter().map(cell).collect()
}

/// Names the job's harness as the text report does. The permission mode is parsed from the job's
/// id, because no other field holds it.
fn harness(job: &Job) -> String {
    let model = job.harness.model.as_deref();
    let settings = job.job_id.rsplit_once(".iteration.").map_or("", |(settings, _)| settings);
    let mode = PermissionMode::VARIANTS
        .iter()
        .copied()
        .find(|mode| settings.ends_with(&format!(".{mode}")) && model != Some(mode.as_str()));
    let model = model.map(|model| format!(" · model: {model}")).unwrap_or_default();
    let mode = mode.map(|mode| format!(" · mode: {mode}")).unwrap_or_default();
    format!("{}{model}{mode}", &*job.harness.id)
}

pub fn view(run: &Run, uploader: &str) -> RunView {
    let ((jobs, passed), is_passed) = (counts(run), has_passed(run));
    let headline = match jobs - passed {
        0 if is_passed => format!("{} passed", count(jobs, "job")),
        0 => format!("{} passed, but the run failed", count(jobs, "job")),
        failed => format!("{failed} of {} failed", count(jobs, "job")),
    };
    let git = run.git.as_ref();
    let author = git.and_then(|git| git.user_name.as_deref().or(git.user_email.as_deref()));
    let mut facts = vec![
        ("When", time(run.created_at)),
        ("Job time", duration(run.totals.duration_ms)),
        ("Revision", revision(run)),
        ("Git user", author.unwrap_or_default().into()),
        ("Saved by", uploader.into()),
        ("dynobox", run.cli_version.to_string()),
    ];
    facts.retain(|(_, value)| !value.is_empty());
    let dynos = run.dynos.iter().map(dyno).collect();
    RunView { passed: is_passed, headline, facts, problems: Vec::new(), dynos }
}

fn dyno(dyno: &Dyno) -> DynoView {
    let cells = cells(dyno);
    let scenarios = cells.chunk_by(|a, b| *a.0.id == *b.0.id).map(|cells| ScenarioView {
        name: cells[0].0.name.to_string(),
        prompt: None,
        cells: cells.iter().map(|(_, harness, jobs)| cell(harness, jobs)).collect(),
    });
    let title = dyno.name.as_deref().unwrap_or(&dyno.dyno_path).into();
    DynoView { title, scenarios: scenarios.collect() }
}

fn cell(harness: &str, jobs: &[&Job]) -> CellView {
    let counts = Cell {
        is_baseline: false,
        passed: jobs.iter().filter(|job| job.passed).count(),
        errors: jobs.iter().filter(|job| job.status.is_error()).count(),
        is_stale: false,
        total: jobs.len(),
        skipped: 0,
        threshold: None,
        usage: None,
    };
    CellView { harness: harness.into(), counts, jobs: jobs.iter().copied().map(job).collect() }
}

fn job(job: &Job) -> JobView {
    JobView {
        iteration: job.iteration.get(),
        status: job.status,
        duration_ms: job.duration_ms,
        facts: job.harness.version.iter().map(|version| ("Version", version.to_string())).collect(),
        diagnostics: strings(&job.diagnostics),
        warnings: strings(&job.warnings),
        assertions: job.assertions.iter().map(assertion).collect(),
        timeline: None,
        patch: None,
    }
}

fn assertion(assertion: &Assertion) -> AssertionView {
    let display = assertion.display.as_ref();
    let observed = display.and_then(|display| display.observed.as_deref());
    let steps = display.iter().flat_map(|display| display.children.iter());
    let matches = assertion.evidence.as_ref().and_then(|evidence| evidence.matches.as_deref());
    AssertionView {
        passed: assertion.passed,
        title: display.map_or(&*assertion.label, |display| &display.title).into(),
        expected: display.map(|display| display.expectation.to_string()),
        observed: Some(observed.unwrap_or(&assertion.message).into()),
        steps: steps.map(|step| (step.title.to_string(), step.passed)).collect(),
        matches: strings(matches.unwrap_or_default()),
    }
}

fn strings(texts: &[Text<2000>]) -> Vec<String> {
    texts.iter().map(|text| text.to_string()).collect()
}
