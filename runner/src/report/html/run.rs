//! Renders a run: its verdict, the matrix of each dyno, and then the list of its jobs.

use maud::{Markup, html};

use super::job::{Pane, jobs};
use super::matrix::matrix;
use super::parts::{Links, block, cell_id, facts, icon, job_id, status_icon, table, visible};
use crate::report::duration;
use crate::report::view::{Analysis, CellRef, CellView, DynoView, JobRef, RunView, ScenarioView};

/// `actions` go below the run's facts.
pub fn run(view: &RunView, links: &Links, actions: Markup) -> Markup {
    // A failure within its cell's threshold is not the reason why the run failed.
    let failures =
        view.cells().filter_map(|it| Some((it.cell.is_accepted, it.cell.failures().next()?)));
    let failed = failures.min_by_key(|(is_accepted, _)| *is_accepted).map(|(_, job)| job);
    html! {
        h1 { (icon(view.passed)) span { (visible(&view.headline)) } }
        (facts(&view.facts))
        p.actions {
            @if let Some(failed) = failed { a href=(links.job(failed)) { "Open the first failed job" } }
            (actions)
        }
        @for problem in &view.problems { div.notice.bad { (block(problem)) } }
        @for one in &view.analyses { (analysis(one)) }
        @for (index, dyno) in view.dynos.iter().enumerate() { (matrix(dyno, links, index == 0)) }
        @for dyno in &view.dynos { @for one in &dyno.scenarios { (scenario(dyno, one, links)) } }
    }
}

fn analysis(Analysis { title, subject, conclusion, columns, rows, notes }: &Analysis) -> Markup {
    html! {
        h2 { small { (visible(subject)) } (visible(title)) }
        p { (visible(conclusion)) }
        @if !rows.is_empty() { (table(columns, rows)) }
        @if !notes.is_empty() { ul.remarks { @for note in notes { li { (visible(note)) } } } }
    }
}

fn scenario(dyno: &DynoView, scenario: &ScenarioView, links: &Links) -> Markup {
    let places = scenario.cells.iter().map(|cell| CellRef { dyno, scenario, cell });
    html! {
        section.scenario id={ "scenario-" (scenario.cells[0].jobs[0].number) } {
            h2 { small { (visible(&dyno.title)) } (visible(&scenario.name)) }
            @if let Some(prompt) = &scenario.prompt { blockquote { (block(prompt)) } }
            @for place in places {
                @match (place.cell.is_baseline, place.other_arm()) {
                    (true, Some(_)) => {}
                    (_, other) => { (cell(&Vec::from_iter([place].into_iter().chain(other)), links)) }
                }
            }
        }
    }
}

/// Lists the jobs of a cell, or of its two arms, by iteration. Failed iterations come first.
fn cell(arms: &[CellRef], links: &Links) -> Markup {
    let mut all: Vec<_> = arms.iter().flat_map(|arm| arm.jobs()).collect();
    all.sort_by_key(|found| found.job.iteration);
    let is_pair = |a: &JobRef, b: &JobRef| {
        a.job.iteration == b.job.iteration && a.place.cell.is_baseline != b.place.cell.is_baseline
    };
    let (passed, failed): (Vec<_>, Vec<_>) = all
        .chunk_by(is_pair)
        .partition(|row| row[0].job.passed() && !row.iter().any(|it| it.job.status.is_error()));
    let cells = Vec::from_iter(arms.iter().map(|arm| arm.cell));
    html! {
        h3 { (visible(&cells[0].harness)) }
        @for cell in &cells {
            p.notes id=(cell_id(cell)) {
                @if let Some(arm) = &cell.arm { b { (visible(arm)) } }
                @for note in &cell.notes { span { (visible(note)) } }
            }
        }
        @if cells.len() > 1 || (all.len() > 1 && !failed.is_empty()) { (checks(&cells)) }
        div.card {
            @for (index, jobs) in failed.iter().enumerate() { (row(jobs, index == 0, links)) }
            @if passed.len() <= 3 { @for jobs in &passed { (row(jobs, false, links)) } } @else {
                details.job {
                    summary.row {
                        (icon(true))
                        span {
                            (passed.len()) " iterations passed"
                            (warning_tag(passed.iter().any(|row| row[0].job.has_warning)))
                        }
                    }
                    @for jobs in &passed { (row(jobs, false, links)) }
                }
            }
        }
    }
}

/// Tabulates how often each assertion passed in each arm.
fn checks(cells: &[&CellView]) -> Markup {
    let names = cells.iter().map(|cell| cell.arm.clone().unwrap_or("Passed".into()));
    let columns = Vec::from_iter(["Assertion".into()].into_iter().chain(names));
    let titles = cells.iter().map(|cell| &cell.checks).max_by_key(|checks| checks.len());
    let rows = titles.into_iter().flatten().map(|check| {
        let counts = cells.iter().map(|cell| {
            let found = cell.checks.iter().find(|other| other.title == check.title);
            found.map_or("–".into(), |it| format!("{}/{}", it.passed, it.judged))
        });
        [check.title.clone()].into_iter().chain(counts).collect()
    });
    let rows: Vec<_> = rows.collect();
    html! { @if !rows.is_empty() { div.checks { (table(&columns, &rows)) } } }
}

/// Renders one iteration: as a link to its page, or with its jobs inside.
fn row(row: &[JobRef], is_open: bool, links: &Links) -> Markup {
    let first = row[0].job;
    let line = html! {
        (status_icon(first.status))
        span {
            b { "Iteration " (first.iteration) }
            @for JobRef { place, job } in row {
                " · " @if let Some(arm) = &place.cell.arm { (visible(arm)) ": " } (visible(&job.outcome))
            }
            (warning_tag(first.has_warning))
            @if let Some(reason) = &first.reason { small.reason { (visible(reason)) } }
        }
        span.dim { (duration(first.duration_ms)) }
    };
    let panes =
        row.iter().map(|&job| Pane::new(job, job_id(job.job), links.matrix(job.place.cell)));
    html! {
        @match links {
            Links::Below(_) => { a.job.row href=(links.job(first)) { (line) } }
            Links::InPage => {
                details.job open[is_open] {
                    summary.row { (line) }
                    (jobs(&Vec::from_iter(panes)))
                }
            }
        }
    }
}

fn warning_tag(has_warning: bool) -> Markup {
    html! { @if has_warning { " " span.tag.warn { "warning" } } }
}
