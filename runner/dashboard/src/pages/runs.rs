//! The list of runs, and one run's page.

use axum::extract::{Path, State};
use axum::response::Redirect;
use dynobox_runner::blocking;
use dynobox_runner::judge::statistics::{percent, rate};
use dynobox_runner::report::html::{self, Links, icon, visible};
use dynobox_runner::report::view::time;
use maud::{Markup, html};

use super::{Page, Paging, find_run, no_runs, page};
use crate::App;
use crate::access::{SubmittedForm, Visitor};
use crate::error::PageError;
use crate::store::RunSummary;

const PAGE_SIZE: u32 = 50;

pub async fn list(State(app): State<App>, visitor: Visitor, paging: Paging) -> Page {
    let runs = app.store.runs(paging.skip, PAGE_SIZE + 1).await?;
    let main = html! {
        h1 { "Runs" }
        @if runs.is_empty() && paging.skip == 0 { (no_runs()) } @else {
            form.choice action="/compare" {
                table.runs {
                    thead { tr {
                        @for name in ["Run", "Jobs passed", "Revision", "Saved by", "When", "Compare"] { th scope="col" { (name) } }
                    } }
                    tbody { @for run in runs.iter().take(PAGE_SIZE as usize) { (row(run)) } }
                }
                @if runs.len() > 1 { button { "Compare the two ticked runs" } }
            }
            (paging.links(runs.len(), PAGE_SIZE))
        }
    };
    Ok(page("Runs", Some(&visitor), main))
}

fn row(run: &RunSummary) -> Markup {
    let share = percent(rate(run.jobs_passed as usize, run.jobs as usize));
    html! {
        tr {
            th scope="row" {
                (icon(run.passed)) " "
                a href={ "/runs/" (run.id) } { "#" (run.id) " " (visible(&run.title)) }
                @if run.is_incomplete { " " span.tag.warn { "incomplete" } }
            }
            td { span.bar { span style={ "width:" (share) } {} } (run.jobs_passed) "/" (run.jobs) }
            td { (visible(&run.revision)) }
            td.dim { (run.uploader) }
            td.dim { (time(run.created_at)) }
            td { label { input type="checkbox" name="run" value=(run.id) aria-label={ "Compare run " (run.id) }; } }
        }
    }
}

pub async fn show(State(app): State<App>, visitor: Visitor, Path(id): Path<i64>) -> Page {
    let run = find_run(&app, id).await?;
    let render = move || {
        let actions = html! {
            @if let Some(previous) = run.previous {
                a href={ "/compare?run=" (previous) "&run=" (id) } { "Compare with the run before, #" (previous) }
            }
        };
        let main = html! {
            p.crumb { (visible(&run.name())) }
            (html::run(&run.view, &Links::Below(run.path()), actions))
            @if run.uploader == visitor.owner.email {
                details.delete {
                    summary.dim { "Delete this run" }
                    (visitor.form(&format!("/runs/{id}/delete"), html! { button.bad { "Delete it for good" } }))
                }
            }
        };
        page(&run.name(), Some(&visitor), main)
    };
    Ok(blocking(render).await)
}

/// A run that is already gone counts as deleted, because a double click sends the form twice.
pub async fn delete(
    State(app): State<App>,
    Path(id): Path<i64>,
    form: SubmittedForm,
) -> Result<Redirect, PageError> {
    if app.store.uploader(id).await?.is_some_and(|uploader| uploader != form.visitor.owner.email) {
        return Err(PageError::NotYourRun(id));
    }
    app.store.delete_run(id).await?;
    Ok(Redirect::to("/"))
}
