//! Each scenario's history across runs.

use dynobox_runner::report::upload::schema::Text;
use dynobox_runner::report::view::{CellRef, RunView};
use jiff::Timestamp;
use rusqlite::{Connection, Row, params};

use super::{Result, Store, time};

/// How many of a scenario's latest runs its chart shows.
const TREND_RUNS: u32 = 50;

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
    /// The number of jobs that did not end in an error.
    pub judged: usize,
    pub errors: usize,
}

impl Store {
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

pub(super) fn add_cells(db: &Connection, run: i64, view: &RunView) -> rusqlite::Result<()> {
    let mut insert = db.prepare(
        "INSERT INTO cells SELECT id, created_at, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9
         FROM runs WHERE id = ?1",
    )?;
    for CellRef { dyno, scenario, cell } in view.cells().filter(|it| !it.cell.is_baseline) {
        insert.execute(params![
            run,
            &*Text::<256>::cut(&dyno.target),
            &*Text::<256>::cut(&dyno.key),
            &*Text::<512>::cut(&scenario.key),
            &*Text::<512>::cut(&scenario.name),
            &*Text::<512>::cut(&cell.harness),
            cell.passed() as u32,
            cell.jobs.len() as u32,
            cell.errors() as u32,
        ])?;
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
               SELECT run, harness, sum(passed), sum(total - errors), sum(errors), created_at
               FROM latest JOIN own USING (created_at, run)
               GROUP BY created_at, run, harness ORDER BY created_at, run";
    let read = |row: &Row| {
        let (run, harness, passed, judged, errors): (_, _, u32, u32, u32) = row.try_into()?;
        let [passed, judged, errors] = [passed, judged, errors].map(|count| count as usize);
        Ok(Point { run, created_at: time(row, "created_at")?, harness, passed, judged, errors })
    };
    db.prepare(sql)?.query_map(params![target, dyno, scenario, TREND_RUNS], read)?.collect()
}
