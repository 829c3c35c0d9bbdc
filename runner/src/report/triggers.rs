//! Sums up a trigger set: how often each query made the agent load the skill.

use dynocap_harness::HarnessConfig;
use serde::Serialize;

use super::Cell;
use crate::dyno::Kind;
use crate::judge::JobResult;
use crate::judge::statistics::percent;
use crate::plan::{Arm, Plan};
use crate::text::{count, shorten};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TriggerSummary {
    pub dyno: String,
    pub harness: HarnessConfig,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arm: Option<Arm>,
    pub queries: Vec<Query>,
    /// Of the runs that loaded the skill, the share that should have. `None` if there are none.
    pub precision: Option<f64>,
    /// Of the runs that should have loaded the skill, the share that did.
    pub recall: Option<f64>,
    #[serde(skip)]
    file: usize,
    #[serde(skip)]
    label: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Query {
    pub query: String,
    pub should_trigger: bool,
    pub triggers: usize,
    /// The runs that gave an answer.
    pub runs: usize,
    /// The runs that broke, or whose transcript cannot show whether they loaded the skill.
    pub errors: usize,
    pub trigger_rate: Option<f64>,
    /// Whether the query met its threshold. `None` in a baseline.
    pub passed: Option<bool>,
}

impl TriggerSummary {
    /// Returns a summary for each trigger set, harness and arm.
    pub fn all(plan: &Plan, results: &[JobResult]) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for (scenario, group) in plan.job_groups() {
            let Kind::Trigger { should_trigger } = scenario.kind else { continue };
            let own = &results[group.jobs.clone()];
            let answers = own.iter().filter(|it| !it.is_error());
            let answers =
                answers.filter(|it| should_trigger || it.passed() || it.evidence.is_stopped_early);
            let (runs, triggers) = (
                answers.clone().count(),
                answers.filter(|it| it.evidence.is_stopped_early).count(),
            );
            let query = Query {
                query: plan.jobs[group.jobs.start].spec.prompt.clone(),
                should_trigger,
                triggers,
                runs,
                errors: own.len() - runs,
                trigger_rate: share(triggers, runs),
                passed: Cell::new(scenario, group, results).meets_threshold(),
            };
            let key = (scenario.dyno, &group.harness, group.arm);
            match all.iter_mut().find(|it| (it.file, &it.harness, it.arm) == key) {
                Some(summary) => summary.queries.push(query),
                None => all.push(Self {
                    dyno: scenario.dyno_title.clone(),
                    harness: group.harness.clone(),
                    arm: group.arm,
                    queries: vec![query],
                    precision: None,
                    recall: None,
                    file: scenario.dyno,
                    label: group.label(),
                }),
            }
        }
        for Self { queries, precision, recall, .. } in &mut all {
            let positives = || queries.iter().filter(|query| query.should_trigger);
            let right = positives().map(|query| query.triggers).sum();
            *precision = share(right, queries.iter().map(|query| query.triggers).sum());
            *recall = share(right, positives().map(|query| query.runs).sum());
        }
        all
    }

    pub fn title(&self) -> String {
        format!("{} · {}", self.dyno, self.label)
    }

    /// A heading, and a row for each query.
    pub fn rows(&self) -> Vec<[String; 4]> {
        let rows = self.queries.iter().map(|query| {
            let errors = (query.errors > 0).then(|| format!(", {}", count(query.errors, "error")));
            [
                query.passed.map_or("", |passed| if passed { "✓" } else { "✗" }).into(),
                if query.should_trigger { "yes" } else { "no" }.into(),
                format!("{}/{}{}", query.triggers, query.runs, errors.unwrap_or_default()),
                shorten(&query.query, 60),
            ]
        });
        [["", "should", "triggered", "query"].map(String::from)].into_iter().chain(rows).collect()
    }

    pub fn describe(&self) -> String {
        let [precision, recall] =
            [self.precision, self.recall].map(|it| it.map_or("unknown".into(), percent));
        format!("precision {precision} · recall {recall}")
    }
}

fn share(part: usize, whole: usize) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}
