//! The page of one job, and that of two jobs from different runs.

use axum::extract::{Path, State};
use dynobox_runner::report::html::{Links, Pane, jobs, marks, visible};
use dynobox_runner::report::view::{JobRef, JobView};
use maud::html;

use super::{Page, find_run, page};
use crate::App;
use crate::access::Visitor;
use crate::error::PageError;
use crate::store::StoredRun;

/// Shows a job, beside the same iteration of the other arm if the run has a baseline.
pub async fn show(
    State(app): State<App>,
    visitor: Visitor,
    Path((id, number)): Path<(i64, u32)>,
) -> Page {
    let mut run = find_run(&app, id).await?;
    let found = run.view.job(number).ok_or(PageError::NotFound)?;
    let mut arms = Vec::from_iter([found].into_iter().chain(found.other_arm()));
    arms.sort_by_key(|arm| arm.place.cell.is_baseline);
    let numbers = Vec::from_iter(arms.iter().map(|arm| arm.job.number));
    let title = format!("{} · {}", found.place.scenario.name, run.name());
    for &number in &numbers {
        app.store.load_job(&mut run, number).await?;
    }
    let links = Links::Below(run.path());
    let panes = numbers.iter().map(|&number| pane(&run, number, |job| links.job(job)));
    let main = html! {
        h1 { a href=(run.path()) { (visible(&run.name())) } }
        div.card { (jobs(&panes.collect::<Result<Vec<_>, _>>()?)) }
    };
    Ok(page(&title, Some(&visitor), main))
}

pub async fn compare(
    State(app): State<App>,
    visitor: Visitor,
    Path((old_id, old_job, new_id, new_job)): Path<(i64, u32, i64, u32)>,
) -> Page {
    let (mut old, mut new) = (find_run(&app, old_id).await?, find_run(&app, new_id).await?);
    app.store.load_job(&mut old, old_job).await?;
    app.store.load_job(&mut new, new_job).await?;
    let before = pane(&old, old_job, |job| pair_path((old_id, job.number), (new_id, new_job)))?;
    let after = pane(&new, new_job, |job| pair_path((old_id, old_job), (new_id, job.number)))?;
    let panes =
        [(before, old_id), (after, new_id)].map(|(it, id)| it.labelled(&format!("run #{id}")));
    let title = format!("#{old_id} and #{new_id} side by side");
    let main = html! {
        h1 { a href={ "/compare?run=" (old_id) "&run=" (new_id) } { (title) } }
        div.card { (jobs(&panes)) }
    };
    Ok(page(&title, Some(&visitor), main))
}

/// The path of [`compare`]. Each argument is a run's id and a job's number.
pub fn pair_path((old_id, old_job): (i64, u32), (new_id, new_job): (i64, u32)) -> String {
    format!("/compare/{old_id}/{old_job}/{new_id}/{new_job}")
}

/// `href` gives the page that has another iteration in this pane.
fn pane(
    run: &StoredRun,
    number: u32,
    href: impl Fn(&JobView) -> String,
) -> Result<Pane<'_>, PageError> {
    let job @ JobRef { place, .. } = run.view.job(number).ok_or(PageError::NotFound)?;
    let back = Links::Below(run.path()).matrix(place.cell);
    let mut pane = Pane::new(job, format!("job-{}-{number}", run.id), back);
    if place.cell.jobs.len() > 1 {
        pane.navigation = marks(place.cell, Some(number), href);
    }
    Ok(pane)
}
