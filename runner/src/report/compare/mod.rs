//! Compares two JSON reports, for each pair of a scenario and a harness.

mod error;
mod output;

use std::collections::HashMap;
use std::hash::Hash;
use std::path::Path;

use dynocap_harness::HarnessConfig;
use serde::{Deserialize, Serialize};

pub use error::CompareError;
pub use output::{json, text};

use crate::judge::Status;
use crate::judge::statistics::{fisher_lower, holm, is_significant};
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
    pub change: Change,
    /// The one-sided p-value, in the direction of the change.
    pub p_value: f64,
    pub adjusted_p_value: f64,
    pub before: CellCounts,
    pub after: CellCounts,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Change {
    Regressed,
    Worse,
    Improved,
    Better,
    Same,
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
    pub fn of(before: &Path, after: &Path) -> Result<Self, CompareError> {
        let mut warnings = Vec::new();
        let (mut old, _) = read(before, &mut warnings)?;
        let (mut new, is_whole) = read(after, &mut warnings)?;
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

        let test = |p_value: fn(&CellCounts, &CellCounts) -> f64| {
            let raw: Vec<_> = pairs.iter().map(|(old, new)| p_value(old, new)).collect();
            holm(&raw).into_iter().zip(raw).collect::<Vec<_>>()
        };
        let falls = test(|old, new| fisher_lower(old.counts(), new.counts()));
        let rises = test(|old, new| fisher_lower(new.counts(), old.counts()));
        let largest_falls = test(|old, new| fisher_lower((old.total, old.total), (0, new.total)));
        if !largest_falls.iter().any(|&(adjusted, _)| is_significant(adjusted)) {
            let warning =
                "With so few iterations, not even a fall from 100% to 0% can be told from chance.";
            warnings.push(format!("{warning} Run with more --iterations."));
        }
        let cells =
            pairs.into_iter().zip(falls).zip(rises).map(|(((before, after), fall), rise)| {
                let (was, is) = (before.passed * after.total, after.passed * before.total);
                let (change, (adjusted_p_value, p_value)) = match () {
                    () if is == was => (Change::Same, fall),
                    () if is < was && is_significant(fall.0) => (Change::Regressed, fall),
                    () if is < was => (Change::Worse, fall),
                    () if is_significant(rise.0) => (Change::Improved, rise),
                    () => (Change::Better, rise),
                };
                ComparedCell { change, p_value, adjusted_p_value, before, after }
            });
        let cells: Vec<_> = cells.collect();
        let inconclusive_reason = inconclusive_reason
            .filter(|_| cells.iter().all(|cell| cell.change != Change::Regressed));
        Ok(Self { cells, only_before: old, only_after: new, warnings, inconclusive_reason })
    }

    pub fn has_regression(&self) -> bool {
        self.cells.iter().any(|cell| cell.change == Change::Regressed)
    }
}

/// Removes and returns each old and new pair whose key occurs exactly once in each report.
fn pair<K: Hash + Eq>(
    old: &mut Vec<CellCounts>,
    new: &mut Vec<CellCounts>,
    key: fn(&CellCounts) -> K,
) -> Vec<(CellCounts, CellCounts)> {
    let mut groups = HashMap::<K, [Vec<CellCounts>; 2]>::new();
    for (side, tallies) in [&*old, &*new].into_iter().enumerate() {
        tallies.iter().for_each(|t| groups.entry(key(t)).or_default()[side].push(t.clone()));
    }
    groups.retain(|_, sides| sides.iter().all(|side| side.len() == 1));
    old.retain(|tally| !groups.contains_key(&key(tally)));
    let paired = new.extract_if(.., |tally| groups.contains_key(&key(tally)));
    paired.map(|tally| (groups[&key(&tally)][0][0].clone(), tally)).collect()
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
fn read(path: &Path, warnings: &mut Vec<String>) -> Result<(Vec<CellCounts>, bool), CompareError> {
    let mut lines = Lines::open(path, "the output of `dynobox run --reporter json`")?;
    let (mut tallies, mut places) = (Vec::new(), HashMap::new());
    let (mut skipped, mut config_errors) = (0_usize, 0_usize);
    // Jobs that no summary line counts come from an interrupted run.
    let mut uncounted = 0_usize;
    while let Some(value) = lines.read::<serde_json::Value>()? {
        if SCHEMAS.iter().all(|schema| value["schema"] != *schema) {
            let why = format!("the record's `schema` is not {}", SCHEMAS.join(" or "));
            return Err(lines.error_at_line(&why).into());
        }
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
