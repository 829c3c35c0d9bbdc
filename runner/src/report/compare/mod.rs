//! Compares two JSON reports, for each pair of a scenario and a harness.

mod change;
mod error;
mod output;

use std::collections::HashMap;
use std::path::Path;

use dynocap_harness::HarnessConfig;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use change::{Change, ChangeTest};
pub(super) use change::{TOO_FEW_ITERATIONS, format_p_value, pair, test_changes};
pub use error::CompareError;
pub use output::{json, text};

use crate::judge::Status;
use crate::plan::Arm;
use crate::report::SCHEMAS;
use crate::report::ndjson::Lines;
use crate::text::count;

/// One scenario's jobs with one harness, in one report.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CellCounts {
    pub scenario_id: String,
    pub scenario_name: String,
    pub harness: HarnessConfig,
    pub passed: usize,
    pub errors: usize,
    pub total: usize,
}

impl CellCounts {
    fn counts(&self) -> (usize, usize) {
        (self.passed, self.total)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ComparedCell {
    #[serde(flatten)]
    pub test: ChangeTest,
    pub before: CellCounts,
    pub after: CellCounts,
}

pub struct Comparison {
    pub cells: Vec<ComparedCell>,
    pub only_before: Vec<CellCounts>,
    pub only_after: Vec<CellCounts>,
    pub warnings: Vec<String>,
    /// Why the comparison is inconclusive although no cell regressed.
    pub inconclusive_reason: Option<&'static str>,
}

impl Comparison {
    /// `on_record` receives each record, after 0 if it is from `before` and 1 if it is from `after`.
    pub fn of(
        before: &Path,
        after: &Path,
        mut on_record: impl FnMut(usize, &Value),
    ) -> Result<Self, CompareError> {
        let mut warnings = Vec::new();
        let (mut old, _) = read(before, &mut warnings, |record| on_record(0, record))?;
        let (mut new, is_whole) = read(after, &mut warnings, |record| on_record(1, record))?;
        // Cells are paired by scenario and exact harness settings first. The looser keys then pair
        // the remaining cells, so that two models or two harnesses can be compared.
        let mut pairs = pair(&mut old, &mut new, |t| (t.scenario_id.clone(), t.harness.clone()));
        pairs.extend(pair(&mut old, &mut new, |t| (t.scenario_id.clone(), t.harness.id)));
        pairs.extend(pair(&mut old, &mut new, |t| t.scenario_id.clone()));
        if pairs.is_empty() {
            return Err(CompareError::NothingInCommon);
        }

        let has_fewer = !old.is_empty() || pairs.iter().any(|(old, new)| new.total < old.total);
        let inconclusive_reason = if has_fewer && !is_whole {
            Some("The later run is incomplete, and the jobs that it lacks may hide a regression.")
        } else if pairs.iter().all(|(_, new)| new.errors == new.total) {
            Some("Every compared job of the later run ended in an error, so none was judged.")
        } else {
            None
        };

        let counts = pairs.iter().map(|(old, new)| (old.counts(), new.counts()));
        let (tests, can_tell) = test_changes(&Vec::from_iter(counts));
        warnings.extend((!can_tell).then(|| TOO_FEW_ITERATIONS.into()));
        let cells = pairs.into_iter().zip(tests);
        let cells = cells.map(|((before, after), test)| ComparedCell { test, before, after });
        let cells: Vec<_> = cells.collect();
        let inconclusive_reason = inconclusive_reason
            .filter(|_| cells.iter().all(|cell| cell.test.change != Change::Regressed));
        Ok(Self { cells, only_before: old, only_after: new, warnings, inconclusive_reason })
    }

    pub fn has_regression(&self) -> bool {
        self.cells.iter().any(|cell| cell.test.change == Change::Regressed)
    }
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ReportLine {
    Job { scenario: Scenario, harness: HarnessConfig, status: Status, arm: Option<Arm> },
    Summary { totals: Totals },
}

#[derive(Deserialize)]
struct Scenario {
    id: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Totals {
    jobs: Option<usize>,
    skipped: usize,
    config_errors: usize,
}

/// Counts the report's job lines, which even an interrupted run has. Concatenated reports are added
/// up. Also returns whether the report has every job that its run planned.
fn read(
    path: &Path,
    warnings: &mut Vec<String>,
    mut on_record: impl FnMut(&Value),
) -> Result<(Vec<CellCounts>, bool), CompareError> {
    let mut lines = Lines::open(path, "the output of `dynobox run --reporter json`")?;
    let (mut tallies, mut places) = (Vec::new(), HashMap::new());
    let (mut skipped, mut config_errors) = (0_usize, 0_usize);
    // Jobs that no summary line counts come from an interrupted run.
    let mut uncounted = 0_usize;
    while let Some(value) = lines.read::<Value>()? {
        if SCHEMAS.iter().all(|schema| value["schema"] != *schema) {
            let why = format!("the record's `schema` is not {}", SCHEMAS.join(" or "));
            return Err(lines.error_at_line(&why).into());
        }
        on_record(&value);
        let line =
            ReportLine::deserialize(value).map_err(|e| lines.error_at_line(&e.to_string()))?;
        match line {
            ReportLine::Summary { totals } => {
                skipped = skipped.saturating_add(totals.skipped);
                config_errors = config_errors.saturating_add(totals.config_errors);
                uncounted = totals.jobs.map_or(0, |jobs| uncounted.saturating_sub(jobs));
            }
            ReportLine::Job { arm: Some(arm), .. } if arm.is_baseline() => uncounted += 1,
            ReportLine::Job { scenario: Scenario { id, name }, harness, status, .. } => {
                let place = *places.entry((id.clone(), harness.clone())).or_insert(tallies.len());
                if place == tallies.len() {
                    let (scenario_id, scenario_name) = (id, name);
                    tallies.push(CellCounts {
                        scenario_id,
                        scenario_name,
                        harness,
                        passed: 0,
                        errors: 0,
                        total: 0,
                    });
                }
                let tally = &mut tallies[place];
                uncounted += 1;
                tally.total += 1;
                tally.passed += usize::from(status == Status::Passed);
                tally.errors += usize::from(status.is_error());
            }
        }
    }
    if tallies.is_empty() {
        return Err(CompareError::NoJobs(path.into()));
    }
    let path = path.display();
    let errors = tallies.iter().map(|tally| tally.errors).sum();
    let faults = [
        (uncounted, "is of a run that did not finish".into()),
        (skipped, format!("lacks {} not run", count(skipped, "job"))),
        (config_errors, format!("lacks {} that did not load", count(config_errors, "dyno"))),
        (errors, format!("has {}, counted as not passed", count(errors, "job error"))),
    ];
    let found = faults.into_iter().filter(|(n, _)| *n > 0);
    warnings.extend(found.map(|(_, fault)| format!("{path} {fault}.")));
    Ok((tallies, [uncounted, skipped, config_errors] == [0; 3]))
}
