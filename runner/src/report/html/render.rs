//! A run's markup: the matrix of each dyno, and then every job.

use std::collections::{BTreeMap, HashMap};

use maud::{Markup, Render, html};

use super::{AssertionView, CellView, DynoView, JobView, RunView, ScenarioView, visible};
use crate::judge::Status;
use crate::judge::statistics::{percent, wilson};
use crate::report::{assertions, duration};

/// Further harnesses go into a further table.
const MAX_COLUMNS: usize = 6;
const MAX_MARKS: usize = 100;

impl Render for RunView {
    fn render(&self) -> Markup {
        html! {
            h1 { (icon(self.passed)) span { (visible(&self.headline)) } }
            (facts(&self.facts))
            @for problem in &self.problems { div.notice.bad { (visible(problem)) } }
            @for (d, dyno) in self.dynos.iter().enumerate() { (matrix(d, dyno)) }
            @for (d, dyno) in self.dynos.iter().enumerate() {
                @for (s, one) in dyno.scenarios.iter().enumerate() {
                    (scenario(&format!("s{d}-{s}"), &dyno.title, one))
                }
            }
        }
    }
}

pub fn icon(passed: bool) -> Markup {
    html! {
        @if passed { span.icon.good role="img" aria-label="passed" { "✓" } }
        @else { span.icon.bad role="img" aria-label="failed" { "✗" } }
    }
}

fn facts(facts: &[(&str, String)]) -> Markup {
    html! { dl.facts { @for (name, value) in facts { div { dt { (name) } dd { (visible(value)) } } } } }
}

fn matrix(d: usize, dyno: &DynoView) -> Markup {
    let (mut harnesses, mut columns) = (Vec::new(), HashMap::new());
    // Maps a table and a scenario to the index of the cell in each column.
    let mut tables = BTreeMap::<usize, BTreeMap<usize, [Option<usize>; MAX_COLUMNS]>>::new();
    for (s, scenario) in dyno.scenarios.iter().enumerate() {
        for (c, cell) in scenario.cells.iter().enumerate() {
            let column = *columns.entry(&cell.harness).or_insert_with(|| {
                harnesses.push(visible(&cell.harness));
                harnesses.len() - 1
            });
            let row = tables.entry(column / MAX_COLUMNS).or_default().entry(s).or_default();
            row[column % MAX_COLUMNS] = Some(c);
        }
    }
    html! {
        h2 { (visible(&dyno.title)) }
        @for (harnesses, rows) in harnesses.chunks(MAX_COLUMNS).zip(tables.values()) {
            table.matrix {
                thead { tr { th { "Scenario" } @for harness in harnesses { th { (harness.replace(" · ", "\n")) } } } }
                tbody {
                    @for (&s, row) in rows {
                        @let scenario = &dyno.scenarios[s];
                        tr {
                            th scope="row" { a href={ "#s" (d) "-" (s) } { (visible(&scenario.name)) } }
                            @for (harness, cell) in harnesses.iter().zip(row) {
                                @if let Some(c) = cell {
                                    td data-label=(harness) {
                                        (score(&format!("s{d}-{s}-{c}"), &scenario.cells[*c]))
                                    }
                                } @else { td.absent { "–" } }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn score(id: &str, CellView { counts, jobs, .. }: &CellView) -> Markup {
    let (low, high) = wilson(counts.passed, counts.total);
    html! {
        a.score href={ "#" (id) } { (icon(counts.is_accepted())) (counts.passed) "/" (counts.total) }
        span.marks {
            @for (j, job) in jobs.iter().enumerate().take(MAX_MARKS) {
                @let words = format!("Iteration {}: {}", job.iteration, outcome(job));
                a class=(css_class(job.status)) href={ "#" (id) "-" (j) } title=(words) {}
            }
            @if jobs.len() > MAX_MARKS { "…" }
        }
        @if counts.total > 1 { small { "95% CI " (percent(low)) "–" (percent(high)) } }
    }
}

fn css_class(status: Status) -> &'static str {
    match status {
        Status::Passed => "good",
        Status::AssertionFailed => "bad",
        Status::SetupFailed | Status::HarnessFailed => "warn",
    }
}

fn outcome(job: &JobView) -> String {
    let failed = job.assertions.iter().filter(|assertion| !assertion.passed).count();
    match job.status {
        Status::Passed if job.assertions.is_empty() => "passed with no assertions".into(),
        Status::Passed => format!("{} passed", assertions(job.assertions.len())),
        Status::AssertionFailed if failed == 0 => "verification failed".into(),
        Status::AssertionFailed => {
            format!("{failed} of {} failed", assertions(job.assertions.len()))
        }
        Status::SetupFailed => "setup failed".into(),
        Status::HarnessFailed => "harness failed".into(),
    }
}

fn scenario(id: &str, dyno: &str, scenario: &ScenarioView) -> Markup {
    html! {
        section.scenario id=(id) {
            h2 { small { (visible(dyno)) } (visible(&scenario.name)) }
            @if let Some(prompt) = &scenario.prompt {
                blockquote.prompt { (super::activity::clipped(prompt)) }
            }
            @for (c, cell) in scenario.cells.iter().enumerate() { (jobs(&format!("{id}-{c}"), cell)) }
        }
    }
}

/// Renders a cell's jobs. Failed jobs come first, and the first failed job is expanded.
fn jobs(id: &str, CellView { harness, counts, jobs }: &CellView) -> Markup {
    let usage = counts
        .usage
        .filter(|_| counts.total > 1)
        .map(|usage_total| usage_total.describe(counts.total));
    let notes: Vec<_> =
        [counts.describe_rate(), counts.describe_tries(), usage].into_iter().flatten().collect();
    let (passed, failed): (Vec<_>, Vec<_>) =
        jobs.iter().enumerate().partition(|(_, job)| job.status == Status::Passed);
    let row = |&(j, job): &(usize, &JobView)| {
        html! {
            details.job open[failed.first().is_some_and(|first| first.0 == j)] {
                summary {
                    (icon(job.status == Status::Passed))
                    span {
                        @if jobs.len() > 1 { b { "Iteration " (job.iteration) } " · " }
                        (outcome(job))
                        (warning_tag(!job.warnings.is_empty()))
                    }
                    span.dim { (duration(job.duration_ms)) }
                }
                // The id is inside `details`, because a browser expands that element to follow a
                // link into it.
                div id={ (id) "-" (j) } { (body(job)) }
            }
        }
    };
    html! {
        h3 id=(id) { (visible(harness)) }
        p.notes { @for note in notes.iter().flat_map(|line| line.split(" · ")) { span { (note) } } }
        div.card {
            @for job in &failed { (row(job)) }
            @if let [only] = &passed[..] { (row(only)) } @else if !passed.is_empty() {
                details.job {
                    summary {
                        (icon(true))
                        span {
                            (passed.len()) " iterations passed"
                            (warning_tag(passed.iter().any(|(_, job)| !job.warnings.is_empty())))
                        }
                    }
                    @for job in &passed { (row(job)) }
                }
            }
        }
    }
}

fn warning_tag(has_warning: bool) -> Markup {
    html! { @if has_warning { " " span.tag.warn { "warning" } } }
}

fn body(job: &JobView) -> Markup {
    html! {
        (facts(&job.facts))
        @if !job.diagnostics.is_empty() { div.notice.bad { (visible(&job.diagnostics.join("\n"))) } }
        @for warning in &job.warnings { div.notice.warn { (visible(warning)) } }
        div.columns {
            div {
                @if !job.assertions.is_empty() {
                    h4 { "Assertions" }
                    ul.assertions { @for one in &job.assertions { (assertion(one)) } }
                }
                @if let Some(timeline) = &job.timeline { (timeline) }
            }
            @if let Some(patch) = &job.patch { div { (patch) } }
        }
    }
}

fn assertion(assertion: &AssertionView) -> Markup {
    let expected = assertion.expected.as_ref().filter(|_| !assertion.passed);
    html! {
        li {
            (icon(assertion.passed))
            div {
                code { (visible(&assertion.title)) }
                dl {
                    @if let Some(text) = expected { dt { "expected" } dd { (visible(text)) } }
                    @if let Some(text) = &assertion.observed {
                        dt { "observed" } dd.dim[assertion.passed] { (visible(text)) }
                    }
                    @for (number, (step, passed)) in (1..).zip(&assertion.steps) {
                        dt { (number) "." }
                        dd { code { (visible(step)) } @if let Some(passed) = passed { " " (icon(*passed)) } }
                    }
                    @if assertion.matches.len() > 1 {
                        dt { "matches" } dd.dim { (visible(&assertion.matches.join("\n"))) }
                    }
                }
            }
        }
    }
}
