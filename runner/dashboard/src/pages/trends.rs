//! Each scenario's pass rate over time, as a chart with a line for each harness.

use std::collections::BTreeMap;

use axum::extract::State;
use dynobox_runner::judge::statistics::{percent, rate};
use dynobox_runner::report::html::visible;
use dynobox_runner::report::view::time;
use dynobox_runner::text::count;
use maud::{Markup, html};

use super::{Page, Paging, no_runs, page};
use crate::App;
use crate::access::Visitor;
use crate::store::{Point, Trend};

const PAGE_SIZE: u32 = 30;
const COLOURS: [&str; 12] = [
    "#3b82e6", "#e08a1e", "#17a398", "#b565d9", "#dd5b8c", "#8b939e", "#8fae1b", "#9c5a32",
    "#d62f2f", "#5548c8", "#6fd3f2", "#2d7a2d",
];
const ERROR_ROW: &str = "118%";

pub async fn show(State(app): State<App>, visitor: Visitor, paging: Paging) -> Page {
    let trends = app.store.trends(paging.skip, PAGE_SIZE + 1).await?;
    let shown = &trends[..trends.len().min(PAGE_SIZE as usize)];
    let mut harnesses: Vec<_> = shown.iter().flat_map(|t| &t.points).map(|p| &*p.harness).collect();
    harnesses.sort_unstable();
    harnesses.dedup();
    let main = html! {
        h1 { "Trends" }
        @if trends.is_empty() && paging.skip == 0 { (no_runs()) } @else {
            p.dim { "The share of each scenario's jobs that passed, run by run, without job errors. A point leads to its run." }
        }
        @for dyno in shown.chunk_by(|a, b| (&a.target, &a.dyno) == (&b.target, &b.dyno)) {
            h2 { small { (visible(&dyno[0].target)) } (visible(&dyno[0].dyno)) }
            div.charts { @for trend in dyno { (chart(trend, &harnesses)) } }
        }
        (paging.links(trends.len(), PAGE_SIZE))
    };
    Ok(page("Trends", Some(&visitor), main))
}

/// Returns a colour of its own for each `index`.
fn colour(index: usize) -> String {
    // The golden angle keeps each further hue far from those just before it.
    let further =
        || format!("hsl({:.1} 60% {}%)", index as f64 * 137.508 % 360.0, 38 + index % 2 * 24);
    COLOURS.get(index).map_or_else(further, |&colour| colour.into())
}

/// Returns text such as "80% (4/5), 1 job error".
fn score(&Point { passed, judged, errors, .. }: &Point) -> String {
    let parts = [
        (judged > 0).then(|| format!("{} ({passed}/{judged})", percent(rate(passed, judged)))),
        (errors > 0).then(|| count(errors, "job error")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

/// Draws one scenario's chart. Runs are spaced evenly, not by time, so that runs made close
/// together do not overlap. Coordinates are percentages, so that the chart can stretch without
/// distorting its points.
fn chart(Trend { name, points, .. }: &Trend, harnesses: &[&str]) -> Markup {
    let runs: Vec<_> = points.chunk_by(|a, b| a.run == b.run).collect();
    let mut lines = BTreeMap::<&str, Vec<(String, &Point)>>::new();
    for (index, point) in
        runs.iter().enumerate().flat_map(|(i, run)| run.iter().map(move |p| (i, p)))
    {
        let x = if runs.len() == 1 { 0.5 } else { rate(index, runs.len() - 1) };
        lines.entry(&point.harness).or_default().push((percent(x), point));
    }
    // A harness has one colour on the whole page, as long as the distinct colours suffice.
    let style = |number, harness: &str| {
        let on_page = harnesses.binary_search(&harness).ok();
        format!(
            "color:{}",
            colour(on_page.filter(|_| harnesses.len() <= COLOURS.len()).unwrap_or(number))
        )
    };
    let has_errors = points.iter().any(|point| point.errors > 0);
    html! {
        figure.card {
            figcaption { (visible(name)) }
            svg.has-errors[has_errors] {
                @for (label, y) in [("100%", "0%"), ("50%", "50%"), ("0%", "100%")] {
                    line.grid x1="0" x2="100%" y1=(y) y2=(y) {}
                    text x="-10" y=(y) { (label) }
                }
                @if has_errors { text x="-10" y=(ERROR_ROW) { "error" } }
                @for (number, (harness, points)) in lines.iter().enumerate() {
                    // Later lines are thinner, so that an earlier line with equal rates shows.
                    @let weight = (lines.len() - 1 - number).min(2) as f32;
                    g style=(style(number, harness)) stroke-width=(2.0 + weight * 1.5) { (line(points, weight)) }
                }
            }
            div.axis {
                @for run in runs.first().into_iter().chain(runs.iter().skip(1).next_back()) {
                    small { (time(run[0].created_at)) }
                }
            }
            ul.legend {
                @for (number, (harness, points)) in lines.iter().enumerate() {
                    li {
                        span style=(style(number, harness)) aria-hidden="true" { "●" }
                        span { (visible(harness)) }
                        @if let Some((_, latest)) = points.last() { a href={ "/runs/" (latest.run) } { (score(latest)) } }
                    }
                }
            }
        }
    }
}

/// Draws one harness's points, each after its x coordinate. A job error says nothing about the
/// agent, so it is in no rate, and is drawn below the chart.
fn line(points: &[(String, &Point)], weight: f32) -> Markup {
    let y = |point: &Point| percent(1.0 - rate(point.passed, point.judged));
    let rated: Vec<_> = points.iter().filter(|(_, point)| point.judged > 0).collect();
    html! {
        @for ((x1, from), (x2, to)) in rated.iter().zip(rated.iter().skip(1)) {
            line x1=(x1) y1=(y(from)) x2=(x2) y2=(y(to)) {}
        }
        @for (x, point) in points {
            // The list of runs serves a keyboard better than thousands of points would.
            a href={ "/runs/" (point.run) } tabindex="-1" {
                title { (visible(&point.harness)) ": " (score(point)) ", " (time(point.created_at)) }
                @if point.judged > 0 { circle cx=(x) cy=(y(point)) r=(3.5 + weight * 1.5) {} }
                @if point.errors > 0 { circle.error cx=(x) cy=(ERROR_ROW) r=(3.5 + weight * 2.0) {} }
            }
        }
    }
}
