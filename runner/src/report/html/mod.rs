//! Renders the view of a run as web pages, for `--html` and for the dashboard. A page has no scripts
//! and loads no other resources.

mod compare;
mod job;
mod matrix;
mod parts;
mod patch;
mod run;

use maud::{DOCTYPE, Markup, PreEscaped, html};

pub use compare::{ComparedRun, comparison};
pub use job::{Pane, jobs};
pub use matrix::marks;
pub use parts::{Links, icon, visible};
pub use run::run;

use super::view::RunView;

/// The Content Security Policy. It is a second defence, in addition to the escaping of all text.
pub const CONTENT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'self'";

/// Renders the file of `--html`, which holds every job.
pub fn report(view: &RunView) -> String {
    document(&view.headline, "", html! {}, run(view, &Links::InPage, html! {}))
}

/// Renders the file of `dynobox compare --html`.
pub fn comparison_report(runs: [ComparedRun; 2]) -> String {
    document("Comparison", "", html! {}, compare::comparison_with_jobs(runs))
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
                header.top { div { span.brand { "dynobox" } (navigation) } }
                main { (main) }
            }
        }
    };
    page.into_string()
}
