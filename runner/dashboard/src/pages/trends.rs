//! Each scenario's pass rate over time, as a chart with a line for each harness.

use std::collections::BTreeMap;

use axum::extract::{Query, State};
use dynobox_runner::judge::statistics::{percent, rate};
use dynobox_runner::report::html::{time, visible};
use maud::{Markup, html};

use super::{Page, Paging, no_runs, page};
use crate::App;
use crate::access::Visitor;
use crate::store::{Point, Trend};

const PAGE_SIZE: u32 = 30;
/// The number of line colours that `style.css` defines.
const COLOURS: usize = 6;

pub async fn show(State(app): State<App>, visitor: Visitor, Query(paging): Query<Paging>) -> Page {
    let trends = app.store.trends(paging.skip, PAGE_SIZE + 1).await?;
    let shown = &trends[..trends.len().min(PAGE_SIZE as usize)];
    // A harness has one colour on the whole page.
    let mut harnesses: Vec<_> = shown.iter().flat_map(|t| &t.points).map(|p| &*p.harness).collect();
    harnesses.sort_unstable();
    harnesses.dedup();
    let main = html! {
        h1 { "Trends" }
        @if trends.is_empty() && paging.skip == 0 { (no_runs()) } @else {
            p.dim { "The share of each scenario's jobs that passed, run by run. A point leads to its run." }
        }
        @for dyno in shown.chunk_by(|a, b| (&a.target, &a.dyno) == (&b.target, &b.dyno)) {
            h2 { small { (visible(&dyno[0].target)) } (visible(&dyno[0].dyno)) }
            div.charts { @for trend in dyno { (chart(trend, &harnesses)) } }
        }
        (paging.links(trends.len(), PAGE_SIZE))
    };
    Ok(page("Trends", Some(&visitor), main))
}

/// Draws one scenario's chart. Runs are spaced evenly, not by time, so that runs made close
/// together do not overlap. Coordinates are percentages, so that the chart can stretch without
/// distorting its points.
fn chart(Trend { name, points, .. }: &Trend, harnesses: &[&str]) -> Markup {
    let runs: Vec<_> = points.chunk_by(|a, b| a.run == b.run).collect();
    let mut lines = BTreeMap::<&str, Vec<(String, String, &Point)>>::new();
    for (index, point) in
        runs.iter().enumerate().flat_map(|(i, run)| run.iter().map(move |p| (i, p)))
    {
        let x = if runs.len() == 1 { 0.5 } else { rate(index, runs.len() - 1) };
        let y = 1.0 - rate(point.passed, point.total);
        lines.entry(&point.harness).or_default().push((percent(x), percent(y), point));
    }
    let colour = |harness| format!("c{}", harnesses.binary_search(&harness).unwrap_or(0) % COLOURS);
    let score =
        |p: &Point| format!("{} ({}/{})", percent(rate(p.passed, p.total)), p.passed, p.total);
    html! {
        figure.card {
            figcaption { (visible(name)) }
            svg {
                @for (label, y) in [("100%", "0%"), ("50%", "50%"), ("0%", "100%")] {
                    line.grid x1="0" x2="100%" y1=(y) y2=(y) {}
                    text x="-10" y=(y) { (label) }
                }
                @for (number, (harness, line)) in lines.iter().enumerate() {
                    // Later lines are thinner, so that an earlier line with equal rates shows.
                    @let weight = (lines.len() - 1 - number).min(2) as f32;
                    g class=(colour(*harness)) stroke-width=(2.0 + weight * 2.5) {
                        @for ((x1, y1, _), (x2, y2, _)) in line.iter().zip(&line[1..]) {
                            line x1=(x1) y1=(y1) x2=(x2) y2=(y2) {}
                        }
                        @for (x, y, point) in line {
                            a href={ "/runs/" (point.run) } {
                                title { (visible(harness)) ": " (score(point)) ", " (time(point.created_at)) }
                                circle cx=(x) cy=(y) r=(3.25 + weight * 2.0) {}
                            }
                        }
                    }
                }
            }
            div.axis {
                @for run in runs.first().into_iter().chain(runs.iter().skip(1).next_back()) {
                    small { (time(run[0].created_at)) }
                }
            }
            ul.legend {
                @for (harness, line) in &lines {
                    li {
                        span class=(colour(*harness)) { "●" }
                        span { (visible(harness)) }
                        @if let Some((_, _, latest)) = line.last() { span { (score(latest)) } }
                    }
                }
            }
        }
    }
}
