//! Makes the view of a run from its JSON report, which has verdicts but no conversations.

use std::collections::BTreeMap;

use dynocap_harness::HarnessConfig;
use serde::Deserialize;
use serde_json::Value;

use super::{AssertionView, CellView, DynoView, JobDetail, JobView, RunView, ScenarioView};
use crate::judge::Status;
use crate::plan::Arm;
use crate::text::count;

#[derive(Default)]
pub struct ReportedRun {
    /// The name and the cells of each scenario, by its id.
    scenarios: BTreeMap<String, (String, BTreeMap<String, CellView>)>,
    /// Whether every summary has the exit code 0. `None` without a summary.
    passed: Option<bool>,
}

impl ReportedRun {
    /// Takes the report's next record. Baselines are left out, as they are in a comparison.
    pub fn add(&mut self, record: &Value) {
        if record["type"] == "summary" {
            *self.passed.get_or_insert(true) &= record["exitCode"] == 0;
            for counts in items(&record["matrix"]["cells"]).filter(|it| it["thresholdMet"] == true)
            {
                let cells = self.scenarios.get_mut(&text(&counts["scenarioId"]));
                let cell = cells.and_then(|(_, cells)| cells.get_mut(&harness(counts)));
                cell.into_iter().for_each(|cell| cell.is_accepted = true);
            }
        } else if let Some(job) = job(record) {
            let scenario = &record["scenario"];
            let (name, cells) = self.scenarios.entry(text(&scenario["id"])).or_default();
            *name = text(&scenario["name"]);
            let cell = cells.entry(harness(record)).or_insert_with_key(|harness| CellView {
                harness: harness.clone(),
                is_accepted: true,
                ..CellView::default()
            });
            cell.is_accepted &= job.passed();
            cell.jobs.push(job);
        }
    }

    pub fn into_view(self) -> RunView {
        let mut dynos = BTreeMap::<String, Vec<_>>::new();
        for (key, (name, cells)) in self.scenarios {
            let (file, cells) = (key.split("::").next().unwrap_or_default(), cells.into_values());
            let scenarios = dynos.entry(file.into()).or_default();
            scenarios.push(ScenarioView { key, name, prompt: None, cells: cells.collect() });
        }
        let dyno = |(title, scenarios)| DynoView { title, scenarios, ..DynoView::default() };
        let mut view = RunView {
            passed: self.passed == Some(true),
            dynos: dynos.into_iter().map(dyno).collect(),
            ..RunView::default()
        };
        view.index();
        let sum = |of: fn(&CellView) -> usize| view.cells().map(|it| of(it.cell)).sum();
        let (passed, jobs): (usize, _) = (sum(CellView::passed), sum(|cell| cell.jobs.len()));
        view.headline = format!("{passed} of {} passed", count(jobs, "job"));
        view
    }
}

fn job(record: &Value) -> Option<JobView> {
    let status = Status::deserialize(&record["status"]).ok()?;
    let assertion = |assertion: &Value| AssertionView {
        passed: assertion["passed"] == true,
        title: format!("{}  {}", text(&assertion["label"]), text(&assertion["type"])).trim().into(),
        observed: text(&assertion["message"]),
        ..AssertionView::default()
    };
    let detail = JobDetail {
        diagnostics: items(&record["diagnostics"]).map(text).collect(),
        warnings: items(&record["warnings"]).map(|warning| text(&warning["message"])).collect(),
        assertions: items(&record["assertions"]).map(assertion).collect(),
        ..JobDetail::default()
    };
    let [iteration, duration_ms] =
        [&record["iteration"], &record["timing"]["totalMs"]].map(|it| it.as_u64().unwrap_or(0));
    let is_baseline = Arm::deserialize(&record["arm"]).is_ok_and(Arm::is_baseline);
    (!is_baseline).then(|| JobView::new(iteration as u32, status, duration_ms, detail))
}

fn harness(record: &Value) -> String {
    HarnessConfig::deserialize(&record["harness"]).map(|it| it.to_string()).unwrap_or_default()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}
