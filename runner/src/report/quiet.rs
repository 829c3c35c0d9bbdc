//! The compact report for CI logs.

use std::io::{self, Write};

use super::details::{headline, outcome};
use super::page::{BOLD, DIM, GREEN, PLAIN, Page, RED, WIDTH, YELLOW, mark, paint};
use super::{Reporter, Summary, describe_plan, duration, job_label};
use crate::judge::{JobResult, title};
use crate::plan::Plan;

pub struct Quiet;

impl Reporter for Quiet {
    fn start(&mut self, plan: &Plan) -> io::Result<()> {
        let mut page = Page::default();
        page.line(
            2,
            &[(BOLD, "dynobox  "), (DIM, &describe_plan(plan, WIDTH - "dynobox  ".len()))],
        );
        page.blank();
        page.print()
    }

    fn job(&mut self, _: &Plan, results: &[JobResult]) -> io::Result<()> {
        let indent = if results.len() == 1 { "  " } else { "" };
        let mut out = io::stdout();
        write!(
            out,
            "{indent}{}",
            paint(&[mark(!results.last().is_some_and(JobResult::is_failure))])
        )?;
        out.flush()
    }

    fn finish(&mut self, plan: &Plan, summary: &Summary) -> io::Result<()> {
        let mut page = Page::default();
        page.blank();
        for (index, (job, result)) in plan.jobs.iter().zip(summary.results).enumerate() {
            let (scenario, judgement) = (plan.job_group_of(index).0, &result.judgement);
            let name =
                format!("{} / {} {}", scenario.dyno_title, scenario.name, job_label(plan, job));
            let mut group = |label, lines: Vec<String>| {
                if !lines.is_empty() {
                    page.blank();
                    page.line(2, &[label, (PLAIN, &name)]);
                    lines.iter().for_each(|line| page.block(8, "", line));
                }
            };
            let judged = job.spec.assertions.iter().zip(&judgement.verdicts);
            let mut failures: Vec<_> =
                judged.filter(|(_, v)| !v.passed).map(|(a, _)| title(&a.check)).collect();
            if failures.is_empty() && !result.passed() {
                failures.push(outcome(result));
            }
            if result.is_failure() {
                group((RED, "FAIL  "), [failures, judgement.diagnostics.clone()].concat());
            }
            let warnings = judgement.warnings.iter().map(|warning| match warning.tool {
                Some(_) => headline(warning),
                None => warning.message.clone(),
            });
            group((YELLOW, "WARN  "), warnings.collect());
        }
        for ((scenario, job_group), cell) in plan.job_groups().zip(summary.cells(plan)) {
            if let Some(words) = cell.describe_rate().filter(|_| cell.passed < cell.total) {
                let name =
                    format!("{} / {} [{}]", scenario.dyno_title, scenario.name, job_group.label());
                page.blank();
                page.line(
                    2,
                    &[(if cell.is_accepted() { GREEN } else { RED }, "RATE  "), (PLAIN, &name)],
                );
                page.block(8, "", &words);
            }
        }
        super::text::write_findings(&mut page, plan, summary);
        page.blank();
        summary.notes(plan).iter().for_each(|words| page.line(2, &[(DIM, words)]));
        let elapsed = duration(summary.elapsed.as_millis() as u64);
        page.line(2, &[(PLAIN, &format!("{} in {elapsed}", summary.parts(plan).join(", ")))]);
        page.print()
    }
}
