//! Gives an uploaded run the view that its pages show.
//!
//! This project's command line sends the view. For any other upload, the view is made from the
//! jobs, and not from the upload's totals.

use std::collections::{BTreeSet, HashMap};

use dynobox_runner::report::upload::schema::{
    Assertion, Dyno, Job, Outcome, Run, Scenario, Text, User,
};
use dynobox_runner::report::view::{
    AssertionView, CellView, DynoView, Excerpt, JobDetail, JobView, Limits, Listing, RunView,
    ScenarioView, history_key, time,
};
use dynobox_runner::report::{Cell, duration};
use dynobox_runner::text::{count, shorten};
use dynocap_harness::PermissionMode;
use strum::VariantArray;

const ONLY_VERDICTS: &str = "This run's upload has no conversations or patches, because an older or another dynobox made it.";

/// Moves the view out of `run`, or makes one.
pub fn take_view(run: &mut Run, uploader: &str) -> RunView {
    let mut view = run.view.take().unwrap_or_else(|| view(run));
    for job in view.jobs_mut() {
        job.detail = std::mem::take(&mut job.detail).within(Limits::FULL);
    }
    view.index();
    let git = run.git.as_ref();
    let author = git.and_then(|git| git.user_name.as_deref().or(git.user_email.as_deref()));
    let repository = git.and_then(|git| git.repository.as_ref()).map(|name| name.as_str());
    let facts = [
        ("Repository", repository.unwrap_or_default()),
        ("Revision", &revision(run)),
        ("Git user", author.unwrap_or_default()),
        ("Saved by", uploader),
        ("dynobox", &run.cli_version),
    ];
    let facts = facts.into_iter().filter(|(_, value)| !value.is_empty());
    view.facts.extend(facts.map(|(name, value)| (name.into(), value.into())));
    view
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
fn cells(dyno: &Dyno) -> Vec<(&Scenario, String, Vec<&Job>)> {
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

/// Without a view there are no thresholds to go by, so a run with a failed job never passes,
/// whatever the upload says. A run can also fail without any failed job.
fn view(run: &Run) -> RunView {
    let all = run.dynos.iter().flat_map(|dyno| dyno.jobs.iter());
    let (jobs, failed) = (count(all.clone().count(), "job"), all.filter(|job| !job.passed).count());
    let passed = run.status == Outcome::Passed && failed == 0;
    let headline = match failed {
        0 if passed => format!("{jobs} passed"),
        0 => format!("{jobs} passed, but the run failed"),
        failed => format!("{failed} of {jobs} failed"),
    };
    let facts = vec![
        ("When".into(), time(run.created_at)),
        ("Job time".into(), duration(run.totals.duration_ms)),
    ];
    let dynos = run.dynos.iter().map(dyno).collect();
    RunView { passed, headline, facts, dynos, ..RunView::default() }
}

fn dyno(dyno: &Dyno) -> DynoView {
    let cells = cells(dyno);
    let scenarios = cells.chunk_by(|a, b| *a.0.id == *b.0.id).map(|cells| ScenarioView {
        key: history_key(&cells[0].0.id, "::"),
        name: cells[0].0.name.to_string(),
        prompt: None,
        cells: cells.iter().map(|(_, harness, jobs)| cell(harness, jobs)).collect(),
    });
    let name = dyno.name.as_deref();
    DynoView {
        title: name.unwrap_or(&dyno.dyno_path).into(),
        target: dyno.target.to_string(),
        key: name.map_or_else(|| history_key(&dyno.dyno_path, "/"), str::to_owned),
        scenarios: scenarios.collect(),
    }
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
    CellView::new(harness.into(), &counts, jobs.iter().copied().map(job).collect())
}

fn job(job: &Job) -> JobView {
    let conversation = job.conversation.as_ref().map(|conversation| {
        let user = match &conversation.user {
            User::Scripted {} => "a scripted user".into(),
            User::Persona { harness, .. } => format!("a persona played by {}", &**harness),
        };
        format!("{} of at most {}, with {user}", conversation.turns.len(), conversation.max_turns)
    });
    let failures = job.mcp.as_ref().map(|mcp| strings(&mcp.failures).join(", "));
    let facts = [
        ("Version", job.harness.version.as_deref().map(str::to_owned)),
        ("Turns", conversation),
        ("MCP failures", failures.filter(|names| !names.is_empty())),
    ];
    let detail = JobDetail {
        facts: facts.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect(),
        diagnostics: strings(&job.diagnostics),
        warnings: strings(&job.warnings),
        assertions: job.assertions.iter().map(assertion).collect(),
        logs: logs(job),
        shortfall: Some(ONLY_VERDICTS.into()),
        ..JobDetail::default()
    };
    JobView::new(job.iteration.get(), job.status, job.duration_ms, detail)
}

fn logs(job: &Job) -> Vec<(String, Listing<String>)> {
    let log = |title: &str, total: u64, items: Vec<String>| {
        let omitted = (total as usize).saturating_sub(items.len());
        (title.to_owned(), Listing { items, omitted })
    };
    let mcp = job.mcp.iter().map(|mcp| {
        let calls = mcp
            .calls
            .iter()
            .map(|it| format!("{} {} -> {}", &*it.server, &*it.tool, &*it.category));
        log("Calls to MCP mocks", mcp.call_count, calls.collect())
    });
    let http = job.http.iter().map(|http| {
        let calls = http.calls.iter().map(|it| {
            let status = it.status.map_or("no response".into(), |status| status.to_string());
            format!("{} {}{} -> {status}", &*it.method, &*it.host, &*it.path)
        });
        log("Requests", http.call_count, calls.collect())
    });
    mcp.chain(http).collect()
}

fn assertion(assertion: &Assertion) -> AssertionView {
    let display = assertion.display.as_ref();
    let observed = display.and_then(|display| display.observed.as_deref());
    let steps = display.iter().flat_map(|display| display.children.iter());
    let matches = assertion.evidence.as_ref().and_then(|evidence| evidence.matches.as_deref());
    let excerpt = |text| Excerpt { text, ..Excerpt::default() };
    AssertionView {
        passed: assertion.passed,
        title: display.map_or(&*assertion.label, |display| &display.title).into(),
        expected: display.map(|display| display.expectation.to_string()),
        observed: observed.unwrap_or(&assertion.message).into(),
        steps: steps.map(|step| (step.title.to_string(), step.passed)).collect(),
        evidence_title: "Matched".into(),
        evidence: strings(matches.unwrap_or_default()).into_iter().map(excerpt).collect(),
    }
}

fn strings<const MAX: usize>(texts: &[Text<MAX>]) -> Vec<String> {
    texts.iter().map(|text| text.to_string()).collect()
}
