//! The small pieces of markup that every page uses.

use maud::{Markup, html};

use crate::judge::Status;
use crate::report::view::{CellView, Fact, JobView, Listing};
use crate::text::is_unprintable;

/// Where a run's jobs are shown.
pub enum Links {
    /// Below the matrix, on the same page.
    InPage,
    /// Each on a page of its own, below the run's page at this path.
    Below(String),
}

impl Links {
    pub fn job(&self, job: &JobView) -> String {
        match self {
            Self::InPage => format!("#{}", job_id(job)),
            Self::Below(run) => format!("{run}/jobs/{}", job.number),
        }
    }

    /// The address of the cell in the matrix.
    pub fn matrix(&self, cell: &CellView) -> String {
        match self {
            Self::InPage => format!("#{}", score_id(cell)),
            Self::Below(run) => format!("{run}#{}", score_id(cell)),
        }
    }
}

pub fn job_id(job: &JobView) -> String {
    format!("job-{}", job.number)
}

/// The id of a cell in the matrix.
pub fn score_id(cell: &CellView) -> String {
    format!("score-{}", cell.jobs[0].number)
}

/// The id of a cell's list of jobs.
pub fn cell_id(cell: &CellView) -> String {
    format!("cell-{}", cell.jobs[0].number)
}

/// Escapes the characters that a browser would hide or that would reorder the text.
pub fn visible(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    for c in text.chars() {
        match is_unprintable(c) && !matches!(c, '\n' | '\t') {
            true => result.extend(c.escape_default()),
            false => result.push(c),
        }
    }
    result
}

/// Like [`visible`], for a message or an output, in which line endings do not matter.
pub fn block(text: &str) -> String {
    visible(&text.trim_end().replace("\r\n", "\n"))
}

pub fn icon(passed: bool) -> Markup {
    status_icon(if passed { Status::Passed } else { Status::AssertionFailed })
}

pub fn status_icon(status: Status) -> Markup {
    let (class, sign, words) = appearance(status);
    html! { span.icon.(class) role="img" aria-label=(words) { (sign) } }
}

/// Returns the CSS class, the sign and the words for a status.
pub fn appearance(status: Status) -> (&'static str, &'static str, &'static str) {
    match status {
        Status::Passed => ("good", "✓", "passed"),
        Status::AssertionFailed => ("bad", "✗", "failed"),
        Status::SetupFailed | Status::HarnessFailed => ("warn", "!", "job error"),
    }
}

pub fn facts(facts: &[Fact]) -> Markup {
    html! {
        dl.facts { @for (name, value) in facts { div { dt { (visible(name)) } dd { (visible(value)) } } } }
    }
}

/// Says how many items a list lacks.
pub fn omitted<T>(listing: &Listing<T>) -> Markup {
    html! {
        @if listing.omitted > 0 { p.omitted { (listing.omitted) " of " (listing.total()) " not shown." } }
    }
}

/// Renders a table of plain texts. The first column names the row.
pub fn table(columns: &[String], rows: &[Vec<String>]) -> Markup {
    html! {
        table.figures {
            thead { tr { @for column in columns { th scope="col" { (visible(column)) } } } }
            tbody {
                @for row in rows {
                    tr {
                        @for name in row.iter().take(1) { th scope="row" { (visible(name)) } }
                        @for (column, text) in columns.iter().zip(row).skip(1) {
                            td data-label=(shorten_label(column)) { (visible(text)) }
                        }
                    }
                }
            }
        }
    }
}

/// A column's name as each of its cells repeats it on a narrow screen.
pub fn shorten_label(column: &str) -> String {
    visible(&crate::text::shorten(column, 80))
}
