//! The reporter behind `--html`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use maud::{Render, html};

use super::{
    AssertionView, CellView, DynoView, JobView, RunView, ScenarioView, activity, document, time,
};
use crate::dyno::{Assertion, Loaded};
use crate::judge::{JobResult, Verdict, expectation, labelled_title, title};
use crate::plan::{Job, JobGroup, Plan, PlannedScenario};
use crate::report::details::headline;
use crate::report::{Cell, Reporter, Summary, UsageTotal, cannot_write, duration, make_parent};

pub struct Html {
    path: PathBuf,
    load_errors: Vec<String>,
}

impl Html {
    pub fn new(path: &Path, files: &[Loaded]) -> Self {
        let errors = files.iter().filter_map(|f| Some(f.dyno.as_ref().err()?.in_file(&f.shown)));
        Self { path: path.into(), load_errors: errors.collect() }
    }

    /// Writes a page without jobs, so that an earlier run's page cannot be mistaken for this run's
    /// page.
    pub fn save_empty(&self, headline: &str) -> io::Result<()> {
        self.save(&self.view(headline.into()))
    }

    fn view(&self, headline: String) -> RunView {
        let facts = vec![("When", time(jiff::Timestamp::now()))];
        let problems = self.load_errors.clone();
        RunView { passed: false, headline, facts, problems, dynos: Vec::new() }
    }

    fn save(&self, run: &RunView) -> io::Result<()> {
        let page = document(&run.headline, "", html! {}, run.render());
        make_parent(&self.path)
            .and_then(|()| fs::write(&self.path, page))
            .map_err(|error| cannot_write(&self.path, error))
    }
}

impl Reporter for Html {
    fn start(&mut self, _: &Plan) -> io::Result<()> {
        self.save_empty("The run has not finished")
    }

    fn finish(&mut self, plan: &Plan, summary: &Summary) -> io::Result<()> {
        let results = summary.results;
        let mut run = self.view(summary.parts(plan).join(" · "));
        run.passed = summary.is_accepted(plan);
        run.facts.push(("Took", duration(summary.elapsed.as_millis() as u64)));
        run.facts.extend(
            UsageTotal::of(results)
                .map(|usage_total| ("Used", usage_total.describe(results.len()))),
        );
        let dyno = |scenarios: &[PlannedScenario]| DynoView {
            title: scenarios[0].dyno_title.clone(),
            scenarios: scenarios.iter().map(|one| scenario(plan, one, results)).collect(),
        };
        run.dynos = plan.dynos().map(dyno).collect();
        self.save(&run)
    }
}

fn scenario(plan: &Plan, scenario: &PlannedScenario, results: &[JobResult]) -> ScenarioView {
    let cell = |job_group: &JobGroup| CellView {
        harness: job_group.harness.to_string(),
        counts: Cell::new(scenario, job_group, results),
        jobs: job_group.jobs.clone().map(|index| job(&plan.jobs[index], &results[index])).collect(),
    };
    let first = scenario.job_groups.iter().flat_map(|job_group| job_group.jobs.clone()).next();
    ScenarioView {
        name: scenario.name.clone(),
        prompt: first.map(|index| plan.jobs[index].spec.prompt.clone()),
        cells: scenario.job_groups.iter().map(cell).collect(),
    }
}

fn job(job: &Job, result: &JobResult) -> JobView {
    let (evidence, judgement) = (&result.evidence, &result.judgement);
    let facts = [
        ("Version", evidence.harness.as_ref().and_then(|run| run.version.clone())),
        (
            "Used",
            UsageTotal::of(std::slice::from_ref(result)).map(|usage_total| usage_total.describe(1)),
        ),
        ("Files", result.work_dir.as_ref().map(|path| path.display().to_string())),
    ];
    let warnings = judgement.warnings.iter().map(|w| format!("{}: {}", headline(w), w.message));
    JobView {
        iteration: job.iteration,
        status: judgement.status,
        duration_ms: evidence.timing.total_ms(),
        facts: facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
        diagnostics: judgement.diagnostics.clone(),
        warnings: warnings.collect(),
        assertions: job.spec.assertions.iter().zip(&judgement.verdicts).map(assertion).collect(),
        timeline: evidence
            .harness
            .as_ref()
            .map(|run| activity::timeline(evidence, &run.conversation)),
        patch: evidence.patch.as_ref().map(activity::patch),
    }
}

fn assertion((assertion, verdict): (&Assertion, &Verdict)) -> AssertionView {
    let check = &assertion.check;
    AssertionView {
        passed: verdict.passed,
        title: labelled_title(assertion),
        expected: Some(expectation(check)),
        observed: Some(verdict.observed.clone()),
        steps: verdict.steps(check).map(|(step, passed)| (title(step), passed)).collect(),
        matches: Vec::new(),
    }
}
