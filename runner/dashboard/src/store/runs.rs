//! Uploaded runs, and each scenario's history across them.

use dynobox_runner::blocking;
use dynobox_runner::report::upload::schema::Run;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{Result, Store, time};
use crate::uploaded;

/// How many of a scenario's latest runs its chart shows.
const TREND_RUNS: u32 = 50;

pub struct RunSummary {
    pub id: i64,
    pub created_at: Timestamp,
    pub uploader: String,
    pub title: String,
    pub revision: String,
    pub passed: bool,
    pub jobs: u32,
    pub jobs_passed: u32,
}

pub struct Trend {
    pub target: String,
    pub dyno: String,
    pub name: String,
    /// The scenario's results, oldest first.
    pub points: Vec<Point>,
}

pub struct Point {
    pub run: i64,
    pub created_at: Timestamp,
    pub harness: String,
    pub passed: usize,
    pub total: usize,
}

impl Store {
    pub(crate) async fn add_run(&self, uploader: String, run: Run) -> Result<i64> {
        self.transaction(move |db| {
            let json = serde_json::to_vec(&run)
                .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
            let (jobs, jobs_passed) = uploaded::counts(&run);
            db.execute(
                "INSERT INTO runs VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
                params![
                    run.created_at.as_millisecond(),
                    uploader,
                    uploaded::title(&run),
                    uploaded::revision(&run),
                    uploaded::has_passed(&run),
                    jobs as u32,
                    jobs_passed as u32,
                    json,
                ],
            )?;
            let id = db.last_insert_rowid();
            add_cells(db, id, &run).map(|()| id)
        })
        .await
    }

    /// Lists runs, newest first.
    pub(crate) async fn runs(&self, skip: u32, take: u32) -> Result<Vec<RunSummary>> {
        let sql = "SELECT id, uploader, title, revision, passed, jobs, jobs_passed, created_at
                   FROM runs ORDER BY created_at DESC, id DESC LIMIT ?1 OFFSET ?2";
        let read = |row: &Row| {
            let (id, uploader, title, revision, passed, jobs, jobs_passed) = row.try_into()?;
            let created_at = time(row, "created_at")?;
            Ok(RunSummary { id, created_at, uploader, title, revision, passed, jobs, jobs_passed })
        };
        self.transaction(move |db| db.prepare(sql)?.query_map([take, skip], read)?.collect()).await
    }

    /// Returns the uploader's email address and the run.
    pub(crate) async fn run(&self, id: i64) -> Result<Option<(String, Run)>> {
        let sql = "SELECT uploader, upload FROM runs WHERE id = ?1";
        let read = |row: &Row| <(String, Vec<u8>)>::try_from(row);
        let found = self.transaction(move |db| db.query_row(sql, [id], read).optional()).await?;
        let Some((uploader, json)) = found else { return Ok(None) };
        Ok(Some((uploader, blocking(move || Run::parse(&json)).await?)))
    }

    /// Deletes a run if `uploader` uploaded it. Returns whether a run was deleted.
    pub(crate) async fn delete_run(&self, uploader: String, id: i64) -> Result<bool> {
        let sql = "DELETE FROM runs WHERE id = ?1 AND uploader = ?2";
        self.transaction(move |db| Ok(db.execute(sql, params![id, uploader])? > 0)).await
    }

    pub(crate) async fn trends(&self, skip: u32, take: u32) -> Result<Vec<Trend>> {
        // With max() in the query, SQLite takes `name` from the row with the latest time.
        let scenarios = "SELECT target, dyno, scenario, name, max(created_at) FROM cells
                         GROUP BY 1, 2, 3 ORDER BY 1, 2, 3 LIMIT ?1 OFFSET ?2";
        self.transaction(move |db| {
            let read = |row: &Row| {
                let (target, dyno, scenario, name): (String, String, String, _) = row.try_into()?;
                let points = points(db, &target, &dyno, &scenario)?;
                Ok(Trend { target, dyno, name, points })
            };
            db.prepare(scenarios)?.query_map([take, skip], read)?.collect()
        })
        .await
    }
}

fn add_cells(db: &Connection, id: i64, run: &Run) -> rusqlite::Result<()> {
    let mut insert = db.prepare("INSERT INTO cells VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)")?;
    for dyno in run.dynos.iter() {
        // Paths and ids are relative to the directory that dynobox ran in. Keep only their last
        // part, so that runs from different directories share one history.
        let file = dyno.name.as_deref().or(dyno.dyno_path.rsplit('/').next());
        for (scenario, harness, jobs) in uploaded::cells(dyno) {
            insert.execute(params![
                id,
                run.created_at.as_millisecond(),
                &*dyno.target,
                file,
                scenario.id.rsplit("::").next(),
                &*scenario.name,
                harness,
                jobs.iter().filter(|job| job.passed).count() as u32,
                jobs.len() as u32,
            ])?;
        }
    }
    Ok(())
}

fn points(
    db: &Connection,
    target: &str,
    dyno: &str,
    scenario: &str,
) -> rusqlite::Result<Vec<Point>> {
    let sql = "WITH own AS NOT MATERIALIZED
                   (SELECT * FROM cells WHERE target = ?1 AND dyno = ?2 AND scenario = ?3),
               latest AS (SELECT DISTINCT created_at, run FROM own ORDER BY 1 DESC, 2 DESC LIMIT ?4)
               SELECT run, harness, sum(passed), sum(total), created_at
               FROM latest JOIN own USING (created_at, run)
               GROUP BY created_at, run, harness ORDER BY created_at, run";
    let read = |row: &Row| {
        let (run, harness, passed, total): (_, _, u32, u32) = row.try_into()?;
        let created_at = time(row, "created_at")?;
        Ok(Point { run, created_at, harness, passed: passed as usize, total: total as usize })
    };
    db.prepare(sql)?.query_map(params![target, dyno, scenario, TREND_RUNS], read)?.collect()
}
