//! Renders a dyno's matrix: a row for each scenario, and a column for each harness and arm.

use std::collections::{BTreeMap, HashMap};

use maud::{Markup, html};

use super::parts::{Links, appearance, cell_id, icon, score_id, shorten_label, visible};
use crate::judge::Status;
use crate::judge::statistics::{percent, wilson};
use crate::report::view::{CellView, DynoView, JobView};

/// Further columns go into a further table. The number is even, so that two arms stay together.
const MAX_COLUMNS: usize = 4;
const MAX_MARKS: usize = 10;

pub fn matrix(dyno: &DynoView, links: &Links, has_legend: bool) -> Markup {
    let (mut labels, mut columns) = (Vec::new(), HashMap::new());
    // Maps a table and a scenario to the cell in each column.
    let mut tables = BTreeMap::<usize, BTreeMap<usize, [Option<&CellView>; MAX_COLUMNS]>>::new();
    for (s, scenario) in dyno.scenarios.iter().enumerate() {
        for cell in &scenario.cells {
            let column = *columns.entry(cell.label()).or_insert_with_key(|label| {
                labels.push(label.clone());
                labels.len() - 1
            });
            let row = tables.entry(column / MAX_COLUMNS).or_default().entry(s).or_default();
            row[column % MAX_COLUMNS] = Some(cell);
        }
    }
    html! {
        div.matrix-title { h2 { (visible(&dyno.title)) } @if has_legend { (legend()) } }
        @for (labels, rows) in labels.chunks(MAX_COLUMNS).zip(tables.values()) {
            table.matrix {
                thead {
                    tr {
                        th scope="col" { "Scenario" }
                        @for label in labels { th scope="col" { (visible(&label.replace(" · ", "\n"))) } }
                    }
                }
                tbody {
                    @for (&s, row) in rows {
                        @let scenario = &dyno.scenarios[s];
                        tr {
                            th scope="row" {
                                a href={ "#scenario-" (scenario.cells[0].jobs[0].number) } { (visible(&scenario.name)) }
                            }
                            @for (label, cell) in labels.iter().zip(row) {
                                @if let Some(cell) = cell {
                                    td id=(score_id(cell)) data-label=(shorten_label(label)) { (entry(cell, links)) }
                                } @else { td.absent { "–" } }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn entry(cell: &CellView, links: &Links) -> Markup {
    let (low, high) = wilson(cell.passed(), cell.jobs.len());
    html! {
        a.score href={ "#" (cell_id(cell)) } { (score(cell)) }
        @if cell.jobs.len() > 1 { small { "95% CI " (percent(low)) "–" (percent(high)) } }
        (marks(cell, None, |job| links.job(job)))
    }
}

/// Renders "4/5", after the cell's verdict if the cell has one.
pub fn score(cell: &CellView) -> Markup {
    html! { @if !(cell.is_baseline && cell.is_accepted) { (icon(cell.is_accepted)) } (cell.passed()) "/" (cell.jobs.len()) }
}

/// Renders a link to each job of a cell. Of many jobs, the `current` one and the failed ones are
/// chosen first.
pub fn marks(cell: &CellView, current: Option<u32>, href: impl Fn(&JobView) -> String) -> Markup {
    let mut jobs = Vec::from_iter(&cell.jobs);
    jobs.sort_by_key(|job| (Some(job.number) != current, job.passed()));
    jobs.truncate(MAX_MARKS);
    jobs.sort_by_key(|job| job.number);
    html! {
        div.marks {
            @for job in jobs {
                @let (class, sign, _) = appearance(job.status);
                @let words = format!("Iteration {}: {}", job.iteration, visible(&job.outcome));
                @let is_current = (Some(job.number) == current).then_some("true");
                a.mark.(class) href=(href(job)) title=(words) aria-label=(words) aria-current=[is_current] { (sign) }
            }
            @if cell.jobs.len() > MAX_MARKS { small { "and " (cell.jobs.len() - MAX_MARKS) " more" } }
        }
    }
}

fn legend() -> Markup {
    html! {
        p.key {
            span { "Each mark opens a job:" }
            @for status in [Status::Passed, Status::AssertionFailed, Status::SetupFailed] {
                @let (class, sign, words) = appearance(status);
                span { span.mark.(class) aria-hidden="true" { (sign) } (words) }
            }
        }
    }
}
