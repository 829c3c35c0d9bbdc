//! The list of runs, and one run's page.

use axum::extract::{Path, Query, State};
use axum::response::Redirect;
use dynobox_runner::blocking;
use dynobox_runner::judge::statistics::{percent, rate};
use dynobox_runner::report::html::{icon, time, visible};
use maud::html;

use super::{Page, Paging, no_runs, page};
use crate::access::{SubmittedForm, Visitor};
use crate::error::PageError;
use crate::{App, uploaded};

const PAGE_SIZE: u32 = 50;

pub async fn list(State(app): State<App>, visitor: Visitor, Query(paging): Query<Paging>) -> Page {
    let runs = app.store.runs(paging.skip, PAGE_SIZE + 1).await?;
    let main = html! {
        h1 { "Runs" }
        @if runs.is_empty() && paging.skip == 0 { (no_runs()) } @else {
            table.runs {
                thead { tr { th { "Run" } th { "Jobs passed" } th { "Revision" } th { "Saved by" } th { "When" } } }
                tbody {
                    @for run in runs.iter().take(PAGE_SIZE as usize) {
                        @let share = percent(rate(run.jobs_passed as usize, run.jobs as usize));
                        tr {
                            th scope="row" {
                                (icon(run.passed)) " "
                                a href={ "/runs/" (run.id) } { "#" (run.id) " " (visible(&run.title)) }
                            }
                            td { span.bar { span style={ "width:" (share) } {} } (run.jobs_passed) "/" (run.jobs) }
                            td { (visible(&run.revision)) }
                            td.dim { (run.uploader) }
                            td.dim { (time(run.created_at)) }
                        }
                    }
                }
            }
            (paging.links(runs.len(), PAGE_SIZE))
        }
    };
    Ok(page("Runs", Some(&visitor), main))
}

pub async fn show(State(app): State<App>, visitor: Visitor, Path(id): Path<String>) -> Page {
    let id = id.parse().map_err(|_| PageError::NotFound)?;
    let (uploader, run) = app.store.run(id).await?.ok_or(PageError::NotFound)?;
    let render = move || {
        let main = html! {
            (uploaded::view(&run, &uploader))
            @if uploader == visitor.owner.email {
                details.delete {
                    summary.dim { "Delete this run" }
                    (visitor.form(&format!("/runs/{id}/delete"), html! { button.bad { "Delete it for good" } }))
                }
            }
        };
        page(&format!("#{id} {}", uploaded::title(&run)), Some(&visitor), main)
    };
    Ok(blocking(render).await)
}

pub async fn delete(
    State(app): State<App>,
    Path(id): Path<i64>,
    form: SubmittedForm,
) -> Result<Redirect, PageError> {
    let is_deleted = app.store.delete_run(form.visitor.owner.email, id).await?;
    is_deleted.then(|| Redirect::to("/")).ok_or(PageError::NotFound)
}
