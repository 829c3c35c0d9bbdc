//! Renders a run as a web page, for `--html` and for the dashboard. The page has no scripts and
//! loads no other resources.

mod activity;
mod local;
mod render;

use maud::{DOCTYPE, Markup, PreEscaped, html};

pub use local::Html;
pub use render::icon;

use super::Cell;
use crate::judge::Status;
use crate::text::is_unprintable;

/// The Content Security Policy. It is a second defence, in addition to the escaping of all text.
pub const CONTENT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'self'";

/// The content of the page, built either from local results or from an upload.
pub struct RunView {
    pub passed: bool,
    pub headline: String,
    pub facts: Vec<(&'static str, String)>,
    /// Problems of the whole run, such as files that did not load.
    pub problems: Vec<String>,
    pub dynos: Vec<DynoView>,
}

pub struct DynoView {
    pub title: String,
    pub scenarios: Vec<ScenarioView>,
}

pub struct ScenarioView {
    pub name: String,
    pub prompt: Option<String>,
    pub cells: Vec<CellView>,
}

pub struct CellView {
    pub harness: String,
    pub counts: Cell,
    pub jobs: Vec<JobView>,
}

pub struct JobView {
    pub iteration: u32,
    pub status: Status,
    pub duration_ms: u64,
    pub facts: Vec<(&'static str, String)>,
    pub diagnostics: Vec<String>,
    pub warnings: Vec<String>,
    pub assertions: Vec<AssertionView>,
    /// `timeline` and `patch` are `None` for an uploaded run.
    pub timeline: Option<Markup>,
    pub patch: Option<Markup>,
}

pub struct AssertionView {
    pub passed: bool,
    pub title: String,
    pub expected: Option<String>,
    pub observed: Option<String>,
    /// Steps or branches, and whether each passed, if that is known.
    pub steps: Vec<(String, Option<bool>)>,
    pub matches: Vec<String>,
}

/// Renders a whole page. `style` is added to the report's style sheet.
pub fn document(title: &str, style: &'static str, navigation: Markup, main: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="content-security-policy" content=(CONTENT_POLICY);
                link rel="icon" href="data:,";
                title { (visible(title)) " · dynobox" }
                style { (PreEscaped(include_str!("style.css"))) (PreEscaped(style)) }
            }
            body {
                header { div { span.brand { "dynobox" } (navigation) } }
                main { (main) }
            }
        }
    };
    page.into_string()
}

/// Escapes the characters that a browser would hide or that would reorder the text.
pub fn visible(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    for c in text.chars() {
        match is_unprintable(c) && !matches!(c, '\n' | '\t') {
            true => result.extend(c.escape_default()),
            false => result.push(c),
        }
    }
    result
}

pub fn time(when: jiff::Timestamp) -> String {
    when.strftime("%Y-%m-%d %H:%M UTC").to_string()
}
