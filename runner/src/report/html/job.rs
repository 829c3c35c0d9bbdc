//! Renders one job, or two side by side: the assertions, the conversation and the patch.

use maud::{Markup, html};

use super::parts::{block, facts, icon, omitted, status_icon, visible};
use super::patch::patch;
use crate::report::duration;
use crate::report::view::{
    AssertionView, CallOutcome, CallView, Excerpt, JobDetail, JobRef, Listing, TurnView,
};

/// More processes are collapsed at first. So is a single one, which mostly repeats its command.
const OPEN_PROCESSES: usize = 10;
const OPEN_LOG_LINES: usize = 4;

/// A job as a page shows it.
pub struct Pane<'a> {
    job: JobRef<'a>,
    /// The id of the pane, and the prefix of the ids inside it.
    id: String,
    /// The address of the job's cell in the matrix.
    back: String,
    /// What tells this pane from the one beside it. By default it is the job's arm.
    label: Option<String>,
    /// Goes below the job's name.
    pub navigation: Markup,
}

impl<'a> Pane<'a> {
    pub fn new(job: JobRef<'a>, id: String, back: String) -> Self {
        Self { job, id, back, label: job.place.cell.arm.clone(), navigation: html! {} }
    }

    /// Puts `name` before the arm in the pane's label.
    pub fn labelled(self, name: &str) -> Self {
        let label = self.label.map_or(name.into(), |arm| format!("{name}, {arm}"));
        Self { label: Some(label), ..self }
    }

    fn detail(&self) -> &JobDetail {
        &self.job.job.detail
    }

    fn heading(&self, title: &str) -> Markup {
        html! { h4 { (title) @if let Some(label) = &self.label { span { " · " (visible(label)) } } } }
    }

    fn call_id(&self, number: usize) -> String {
        format!("{}-call-{number}", self.id)
    }
}

/// Two panes share each row, so that like parts stand beside each other.
pub fn jobs(panes: &[Pane]) -> Markup {
    let row = |parts: &[fn(&Pane) -> Markup]| {
        let parts = parts.iter().flat_map(|part| panes.iter().map(part));
        let parts: Vec<_> = parts.collect();
        html! {
            @if parts.iter().any(|part| !part.0.is_empty()) {
                div.columns { @for part in parts { div { (part) } } }
            }
        }
    };
    html! {
        div.job-view.pair[panes.len() > 1] {
            (row(&[header]))
            (row(&[assertions]))
            @if panes.len() == 1 { (row(&[conversation, changes])) }
            @else { (row(&[conversation])) (row(&[changes])) }
        }
    }
}

fn header(pane: &Pane) -> Markup {
    let (JobRef { place, job }, detail) = (pane.job, pane.detail());
    html! {
        // The id is inside the page's `details`, because a browser expands that element to follow a
        // link into it.
        header.job-name id=(pane.id) {
            a.back href=(pane.back) { "↑ Back to the matrix" }
            @if let Some(label) = &pane.label { p.label { (visible(label)) } }
            p.name { (status_icon(job.status)) b { (visible(&place.scenario.name)) } }
            p { (visible(&place.cell.harness)) " · " span.whole { "Iteration " (job.iteration) } }
            p.dim { (visible(&place.dyno.title)) " · " (visible(&job.outcome)) " · " (duration(job.duration_ms)) }
            (facts(&detail.facts))
            (pane.navigation)
        }
        @if !detail.diagnostics.is_empty() { div.notice.bad { (block(&detail.diagnostics.join("\n"))) } }
        @for warning in detail.warnings.iter().chain(&detail.shortfall) { div.notice.warn { (block(warning)) } }
    }
}

fn assertions(pane: &Pane) -> Markup {
    let all = &pane.detail().assertions;
    html! {
        @if !all.is_empty() {
            (pane.heading("Assertions"))
            ul.assertions { @for one in all { (assertion(pane, one)) } }
        }
    }
}

fn assertion(pane: &Pane, assertion: &AssertionView) -> Markup {
    let AssertionView { passed, title, expected, observed, steps, evidence_title, evidence } =
        assertion;
    let excerpt = |Excerpt { label, text, call }: &Excerpt| {
        html! {
            li {
                @if let Some(call) = call { a href={ "#" (pane.call_id(*call)) } { "Call " (call) } }
                @if let Some(label) = label { span.dim { (visible(label)) } }
                pre { (block(text)) }
            }
        }
    };
    html! {
        li.failed[!passed] {
            div.claim {
                (icon(*passed))
                div {
                    code { (block(title)) }
                    @if let Some(text) = expected.as_ref().filter(|text| !passed && !title.contains(*text)) { p.dim { "Expected " (block(text)) } }
                    @if !steps.is_empty() {
                        ol { @for (step, passed) in steps {
                            li { code { (block(step)) } @if let Some(passed) = passed { " " (icon(*passed)) } }
                        } }
                    }
                }
            }
            div.evidence {
                p { (block(observed)) }
                @if evidence.total() > 0 {
                    details open[!passed || evidence.total() <= 3] {
                        summary { (visible(evidence_title)) }
                        ul.excerpts { @for one in &evidence.items { (excerpt(one)) } }
                        (omitted(evidence))
                    }
                }
            }
        }
    }
}

fn conversation(pane: &Pane) -> Markup {
    let turns = &pane.detail().turns;
    html! {
        @if !turns.is_empty() { (pane.heading("Conversation")) }
        @for (number, TurnView { prompt, calls, reply }) in (1..).zip(turns) {
            div.turn {
                div.message.user {
                    span.speaker { "User" @if turns.len() > 1 { " · turn " (number) } }
                    div { (block(prompt)) }
                }
                @if calls.total() == 0 { p.omitted { "No tool calls." } }
                ol.calls { @for one in &calls.items { (call(pane, one)) } }
                (omitted(calls))
                @if let Some(reply) = reply { (agent_message(reply)) }
            }
        }
    }
}

fn agent_message(text: &str) -> Markup {
    html! { div.message { span.speaker { "Agent" } div { (block(text)) } } }
}

fn call(pane: &Pane, call: &CallView) -> Markup {
    let CallView { number, preamble, tool, subject, input, outcome, output, processes } = call;
    html! {
        li {
            @if let Some(text) = preamble { (agent_message(text)) }
            div.call id=(pane.call_id(*number)) {
                div.line {
                    span.dim { (number) } b { (visible(tool)) }
                    @match outcome {
                        CallOutcome::Succeeded => {}
                        CallOutcome::Failed => { span.tag.bad { "failed" } }
                        CallOutcome::Denied => { span.tag.warn { "denied" } }
                        CallOutcome::Unknown => { span.tag.dim { "no result" } }
                    }
                    code { (block(subject)) }
                }
                @if let Some(input) = input { details { summary { "Input" } pre { (block(input)) } } }
                @if let Some(output) = output { pre.output { (block(output)) } }
                @if processes.total() > 0 {
                    details open[(2..=OPEN_PROCESSES).contains(&processes.total())] {
                        summary { "Processes: " (processes.total()) }
                        ul.processes {
                            @for (depth, line) in &processes.items {
                                li style={ "--depth:" (depth) } { code { (block(line)) } }
                            }
                        }
                        (omitted(processes))
                    }
                }
            }
        }
    }
}

fn changes(pane: &Pane) -> Markup {
    let JobDetail { patch: changed, logs, .. } = pane.detail();
    html! {
        @if let Some(changed) = changed { (pane.heading("Patch")) (patch(changed)) }
        @for (title, lines) in logs { (log(title, lines)) }
    }
}

fn log(title: &str, lines: &Listing<String>) -> Markup {
    html! {
        details.log open[lines.total() <= OPEN_LOG_LINES] {
            summary { (visible(title)) ": " (lines.total()) }
            ol { @for line in &lines.items { li { code { (block(line)) } } } }
            (omitted(lines))
        }
    }
}
