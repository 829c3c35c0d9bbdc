//! The reports of `dynobox compare`.

use std::io;

use serde_json::json;
use strum::VariantArray;

use super::{CellCounts, Change, Comparison, format_p_value};
use crate::judge::statistics::{percent, rate};
use crate::report::page::{BOLD, DIM, GREEN, PLAIN, Page, RED, YELLOW, icon};
use crate::text::count;

pub fn text(comparison: &Comparison) -> io::Result<()> {
    let mut page = Page::default();
    let of = |change| comparison.cells.iter().filter(move |cell| cell.test.change == change);
    for (change, style, heading) in [
        (Change::Regressed, RED, "Regressed: unlikely to be chance"),
        (Change::Worse, YELLOW, "Worse, but it may be chance"),
        (Change::Improved, GREEN, "Improved: unlikely to be chance"),
        (Change::Better, PLAIN, "Better, but it may be chance"),
    ] {
        for (position, cell) in of(change).enumerate() {
            if position == 0 {
                page.blank();
                page.line(2, &[(style.clone().bold(), heading)]);
            }
            let (before, after) = (&cell.before, &cell.after);
            let harness = match before.harness == after.harness {
                true => after.harness.to_string(),
                false => format!("{} → {}", before.harness, after.harness),
            };
            name(&mut page, after, &harness);
            let counts = format!("{} → {}", describe(before), describe(after));
            let p = format!(
                "  {}, corrected {}",
                format_p_value(cell.test.p_value),
                format_p_value(cell.test.adjusted_p_value)
            );
            page.line(6, &[(PLAIN, &counts), (DIM, &p)]);
        }
    }
    for (heading, tallies) in [
        ("Only in the first report", &comparison.only_before),
        ("Only in the second report", &comparison.only_after),
    ] {
        if !tallies.is_empty() {
            page.blank();
            page.line(2, &[(BOLD, heading)]);
        }
        for tally in tallies {
            name(&mut page, tally, &tally.harness.to_string());
            page.line(6, &[(PLAIN, &describe(tally))]);
        }
    }
    page.blank();
    comparison
        .warnings
        .iter()
        .for_each(|text| page.line(2, &[(YELLOW, "warning "), (PLAIN, text)]));
    let counts = Change::VARIANTS.iter().map(|&change| (of(change).count(), change));
    let counts = counts.filter(|(n, _)| *n > 0).map(|(n, change)| format!(" · {n} {change}"));
    let summary =
        format!("{} compared{}", count(comparison.cells.len(), "cell"), counts.collect::<String>());
    let is_clean = !comparison.has_regression() && comparison.inconclusive_reason.is_none();
    page.line(2, &[icon(is_clean), (BOLD, &summary)]);
    page.print()
}

pub fn json(comparison: &Comparison) -> io::Result<()> {
    crate::report::json::print(&json!({
        "schema": "dynobox.compare.v1",
        "regressed": comparison.has_regression(),
        "inconclusive": comparison.inconclusive_reason.is_some(),
        "cells": comparison.cells,
        "onlyBefore": comparison.only_before,
        "onlyAfter": comparison.only_after,
        "warnings": comparison.warnings,
    }))
}

fn name(page: &mut Page, tally: &CellCounts, harness: &str) {
    let file = tally.scenario_id.split("::").next().unwrap_or_default();
    page.line(
        4,
        &[
            (DIM, &format!("{file} / ")),
            (PLAIN, &tally.scenario_name),
            (DIM, &format!(" [{harness}]")),
        ],
    );
}

/// Returns text such as "3/10 (30%, 2 job errors)".
fn describe(&CellCounts { passed, errors, total, .. }: &CellCounts) -> String {
    let errors =
        if errors > 0 { format!(", {}", count(errors, "job error")) } else { String::new() };
    format!("{passed}/{total} ({}{errors})", percent(rate(passed, total)))
}
