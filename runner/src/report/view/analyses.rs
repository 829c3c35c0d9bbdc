//! Puts the summaries of trigger sets and of baselines into the view.

use super::Analysis;
use crate::judge::JobResult;
use crate::plan::Plan;
use crate::report::baseline::{BaselineComparison, FlaggedCheck};
use crate::report::triggers::TriggerSummary;

pub fn all(plan: &Plan, results: &[JobResult]) -> Vec<Analysis> {
    let baselines = BaselineComparison::all(plan, results).into_iter().map(baseline);
    baselines.chain(TriggerSummary::all(plan, results).into_iter().map(triggers)).collect()
}

fn baseline(comparison: BaselineComparison) -> Analysis {
    let mut rows = comparison.rows().into_iter().map(Vec::from);
    let mut columns = rows.next().unwrap_or_default();
    columns[0] = "mean for a job".into();
    Analysis {
        title: "Does the skill help?".into(),
        subject: comparison.title(),
        conclusion: comparison.describe().replace('\n', " "),
        columns,
        rows: rows.collect(),
        notes: comparison.checks.iter().map(FlaggedCheck::describe).collect(),
    }
}

fn triggers(set: TriggerSummary) -> Analysis {
    let rows = set.rows().into_iter().skip(1).zip(&set.queries);
    let rows = rows.map(|([sign, should, triggered, _], query)| {
        let query = crate::text::shorten(&query.query, 300);
        vec![query, should, format!("{sign} {triggered}").trim_start().into()]
    });
    Analysis {
        title: "Does the skill trigger?".into(),
        subject: set.title(),
        conclusion: set.describe(),
        columns: ["query", "should trigger", "triggered"].map(String::from).into(),
        rows: rows.collect(),
        notes: Vec::new(),
    }
}
