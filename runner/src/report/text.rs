//! The default report: results grouped by dyno and scenario.

use std::io;

use super::baseline::BaselineComparison;
use super::details::{self, outcome};
use super::page::{BOLD, DIM, PLAIN, Page, WIDTH, icon, mark};
use super::triggers::TriggerSummary;
use super::{Cell, Reporter, Summary, describe_plan, duration};
use crate::judge::JobResult;
use crate::plan::Plan;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    Normal,
    Verbose,
    Debug,
}

pub struct Text {
    pub detail: Detail,
    /// The `dyno.config.json` that applied.
    pub config: Option<String>,
}

impl Reporter for Text {
    fn start(&mut self, plan: &Plan) -> io::Result<()> {
        let mut page = Page::default();
        if let Some(config) = self.config.as_ref().filter(|_| self.detail > Detail::Normal) {
            page.block(0, "config: ", config);
        }
        page.line(2, &[(BOLD, "■ dynobox")]);
        page.line(
            2,
            &[(DIM, "discovered "), (DIM, &describe_plan(plan, WIDTH - "discovered ".len()))],
        );
        page.print()
    }

    fn job(&mut self, plan: &Plan, results: &[JobResult]) -> io::Result<()> {
        let (scenario, job_group) = plan.job_group_of(results.len() - 1);
        if job_group.jobs.end != results.len() {
            return Ok(());
        }
        let mut page = Page::default();
        let previous = job_group.jobs.start.checked_sub(1).map(|index| plan.job_group_of(index).0);
        if previous.is_none_or(|previous| previous.dyno != scenario.dyno) {
            page.blank();
            page.line(2, &[(BOLD, &scenario.dyno_title)]);
        }
        if previous.is_none_or(|previous| previous.id != scenario.id) {
            page.line(4, &[(PLAIN, &scenario.name)]);
        }
        let is_named_above =
            plan.harnesses() == [job_group.harness.id.into()] && job_group.arm.is_none();
        if !is_named_above {
            page.line(6, &[(DIM, &job_group.label())]);
        }
        let cell = Cell::new(scenario, job_group, results);
        let results = &results[job_group.jobs.clone()];
        row(&mut page, if is_named_above { 6 } else { 8 }, &cell, results);
        for (job, result) in plan.jobs[job_group.jobs.clone()].iter().zip(results) {
            if self.detail == Detail::Normal && result.is_baseline && !result.is_error() {
                continue;
            }
            let is_listed = !result.passed()
                || !result.judgement.warnings.is_empty()
                || self.detail > Detail::Normal;
            if results.len() > 1 && is_listed {
                let label = format!("iter {} ", job.iteration);
                let spans = [(DIM, &*label), icon(result.passed()), (PLAIN, &outcome(result))];
                page.timed(8, &spans, result.evidence.timing.total_ms());
            }
            details::write(&mut page, job, result, self.detail);
        }
        page.print()
    }

    fn finish(&mut self, plan: &Plan, summary: &Summary) -> io::Result<()> {
        let mut page = Page::default();
        write_findings(&mut page, plan, summary);
        page.blank();
        page.line(2, &[(DIM, &"─".repeat(WIDTH - 2))]);
        summary.notes(plan).iter().for_each(|words| page.line(4, &[(DIM, words)]));
        let elapsed = format!(" · {}", duration(summary.elapsed.as_millis() as u64));
        page.line(
            2,
            &[
                icon(summary.is_accepted(plan)),
                (BOLD, &summary.parts(plan).join(" · ")),
                (DIM, &elapsed),
            ],
        );
        page.print()
    }
}

/// Writes the trigger sets' rates and the comparisons with a baseline.
pub fn write_findings(page: &mut Page, plan: &Plan, summary: &Summary) {
    for set in TriggerSummary::all(plan, summary.results) {
        page.blank();
        page.line(2, &[(BOLD, &set.title())]);
        page.table(4, &set.rows());
        page.line(4, &[(PLAIN, &set.describe())]);
    }
    for comparison in BaselineComparison::all(plan, summary.results) {
        page.blank();
        page.line(2, &[(BOLD, &comparison.title())]);
        page.table(4, &comparison.rows());
        page.block(4, "", &comparison.describe());
        comparison.checks.iter().for_each(|check| page.block(4, "", &check.describe()));
    }
}

fn row(page: &mut Page, indent: usize, cell: &Cell, results: &[JobResult]) {
    let (total, failed) = (cell.total, cell.total - cell.passed);
    let words = match (results, failed) {
        ([only], _) => outcome(only),
        (_, 0) => format!("{total}/{total} passed   "),
        _ => format!("{failed}/{total} failed   "),
    };
    let is_expected = cell.is_baseline && cell.is_accepted();
    let sign = if is_expected { (DIM, "· ") } else { icon(failed == 0 || cell.is_accepted()) };
    let mut spans = vec![sign, (PLAIN, &words)];
    spans.extend(results.iter().filter(|_| total > 1).map(|result| mark(result.passed())));
    page.timed(
        indent,
        &spans,
        results.iter().map(|result| result.evidence.timing.total_ms()).sum(),
    );
    let usage_total =
        cell.usage.filter(|_| total > 1).map(|usage_total| usage_total.describe(total));
    for words in [cell.describe_rate(), cell.describe_tries(), usage_total].iter().flatten() {
        page.line(indent + 2, &[(DIM, words)]);
    }
}
