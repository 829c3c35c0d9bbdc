//! Uploaded runs, and the views that their pages show.

use dynobox_runner::blocking;
use dynobox_runner::report::upload::schema::Run;
use dynobox_runner::report::view::RunView;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::Serialize;

use super::{Result, Store, StoreError, time, trends};
use crate::uploaded;

pub struct RunSummary {
    pub id: i64,
    pub created_at: Timestamp,
    pub uploader: String,
    pub title: String,
    pub revision: String,
    pub passed: bool,
    pub jobs: u32,
    pub jobs_passed: u32,
    /// Whether a file did not load or a job did not run.
    pub is_incomplete: bool,
}

pub struct StoredRun {
    pub id: i64,
    pub created_at: Timestamp,
    pub uploader: String,
    pub title: String,
    /// The latest earlier run with the same title.
    pub previous: Option<i64>,
    /// A job has no detail until [`Store::load_job`] reads it.
    pub view: RunView,
}

impl StoredRun {
    pub fn name(&self) -> String {
        format!("#{} {}", self.id, self.title)
    }

    pub fn path(&self) -> String {
        format!("/runs/{}", self.id)
    }
}

impl Store {
    pub(crate) async fn add_run(&self, uploader: String, mut run: Run) -> Result<i64> {
        self.transaction(move |db| {
            let view = uploaded::take_view(&mut run, &uploader);
            let counted = || view.cells().map(|it| it.cell).filter(|cell| !cell.is_baseline);
            db.execute(
                "INSERT INTO runs VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
                params![
                    run.created_at.as_millisecond(),
                    uploader,
                    uploaded::title(&run),
                    uploaded::revision(&run),
                    view.passed,
                    counted().map(|cell| cell.jobs.len() as u32).sum::<u32>(),
                    counted().map(|cell| cell.passed() as u32).sum::<u32>(),
                    to_json(&run)?,
                ],
            )?;
            let id = db.last_insert_rowid();
            add_view(db, id, view).map(|()| id)
        })
        .await
    }

    /// Lists runs, newest first.
    pub(crate) async fn runs(&self, skip: u32, take: u32) -> Result<Vec<RunSummary>> {
        let sql = "SELECT id, uploader, title, revision, passed, jobs, jobs_passed,
                          is_incomplete IS TRUE, created_at
                   FROM runs LEFT JOIN views ON run = id
                   ORDER BY created_at DESC, id DESC LIMIT ?1 OFFSET ?2";
        let read = |row: &Row| {
            let (id, uploader, title, revision, passed, jobs, jobs_passed, is_incomplete) =
                row.try_into()?;
            let created_at = time(row, "created_at")?;
            Ok(RunSummary {
                id,
                created_at,
                uploader,
                title,
                revision,
                passed,
                jobs,
                jobs_passed,
                is_incomplete,
            })
        };
        self.transaction(move |db| db.prepare(sql)?.query_map([take, skip], read)?.collect()).await
    }

    pub(crate) async fn run(&self, id: i64) -> Result<Option<StoredRun>> {
        let sql = "SELECT uploader, title, view, (
                       SELECT id FROM runs WHERE title = this.title
                       AND (created_at, id) < (this.created_at, this.id)
                       ORDER BY created_at DESC, id DESC
                   ), created_at FROM runs AS this LEFT JOIN views ON run = id WHERE id = ?1";
        let read = |row: &Row| {
            Ok((<(_, _, Option<Vec<u8>>, _)>::try_from(row)?, time(row, "created_at")?))
        };
        let found = self.transaction(move |db| db.query_row(sql, [id], read).optional()).await?;
        let Some(((uploader, title, json, previous), created_at)) = found else { return Ok(None) };
        let view = blocking(move || serde_json::from_slice(&json.unwrap_or_default())).await;
        let view = view.map_err(|source| StoreError::Damaged { run: id, source })?;
        Ok(Some(StoredRun { id, created_at, uploader, title, previous, view }))
    }

    /// Reads the detail of a job into the run's view. Does nothing if there is no such job.
    pub(crate) async fn load_job(&self, run: &mut StoredRun, number: u32) -> Result<()> {
        let (sql, id) = ("SELECT detail FROM jobs WHERE run = ?1 AND number = ?2", run.id);
        let read = |row: &Row| row.get::<_, Vec<u8>>(0);
        let json = self.transaction(move |db| db.query_row(sql, (id, number), read).optional());
        if let Some((json, job)) =
            json.await?.zip(run.view.jobs_mut().find(|it| it.number == number))
        {
            job.detail = serde_json::from_slice(&json)
                .map_err(|source| StoreError::Damaged { run: id, source })?;
        }
        Ok(())
    }

    pub(crate) async fn uploader(&self, id: i64) -> Result<Option<String>> {
        let sql = "SELECT uploader FROM runs WHERE id = ?1";
        self.transaction(move |db| db.query_row(sql, [id], |row| row.get(0)).optional()).await
    }

    /// Returns whether the run existed.
    pub async fn delete_run(&self, id: i64) -> Result<bool> {
        self.transaction(move |db| Ok(db.execute("DELETE FROM runs WHERE id = ?1", [id])? > 0))
            .await
    }
}

/// Makes the views of the runs that were stored before there were views. A run that cannot be read
/// is left as it is, so that it does not keep the other runs from opening.
pub(super) fn add_missing_views(db: &Connection) -> rusqlite::Result<()> {
    let mut select = db.prepare("SELECT id FROM runs WHERE id NOT IN (SELECT run FROM views)")?;
    let ids: rusqlite::Result<Vec<i64>> = select.query_map([], |row| row.get(0))?.collect();
    for id in ids? {
        let sql = "SELECT uploader, upload FROM runs WHERE id = ?1";
        let (uploader, json): (String, Vec<u8>) = db.query_row(sql, [id], |row| row.try_into())?;
        if let Ok(mut run) = Run::parse(&json) {
            db.execute("DELETE FROM cells WHERE run = ?1", [id])?;
            add_view(db, id, uploaded::take_view(&mut run, &uploader))?;
        }
    }
    Ok(())
}

fn add_view(db: &Connection, id: i64, mut view: RunView) -> rusqlite::Result<()> {
    let mut insert = db.prepare("INSERT INTO jobs VALUES (?1, ?2, ?3)")?;
    for job in view.jobs_mut() {
        insert.execute((id, job.number, to_json(&std::mem::take(&mut job.detail))?))?;
    }
    let row = (id, !view.problems.is_empty(), to_json(&view)?);
    db.execute("INSERT INTO views VALUES (?1, ?2, ?3)", row)?;
    trends::add_cells(db, id, &view)
}

fn to_json(value: &impl Serialize) -> rusqlite::Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}
