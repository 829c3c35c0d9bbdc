//! Renders a job's patch.

use maud::{Markup, html};

use super::parts::visible;
use crate::evidence::{ChangedFile, Patch};

/// A file's diff with more lines is collapsed at first.
const OPEN_LINES: usize = 60;

pub fn patch(Patch { files, ignored, problem }: &Patch) -> Markup {
    html! {
        @if let Some(problem) = problem {
            div.notice.warn { "Changes may be missing. " (visible(problem)) }
        } @else if files.is_empty() {
            p.dim { "No file changed." }
        }
        @for changed in files { (file(changed)) }
        @if !ignored.is_empty() {
            p.dim { "Ignored, and not compared: " (visible(&ignored.join(", "))) }
        }
    }
}

fn file(file: &ChangedFile) -> Markup {
    let lines: Vec<_> = file.diff.split_terminator('\n').collect();
    let (header, hunks) =
        lines.split_at(lines.iter().position(|l| l.starts_with("@@")).unwrap_or(lines.len()));
    let is_informative =
        |line: &&str| !["diff ", "index ", "--- ", "+++ "].iter().any(|s| line.starts_with(s));
    html! {
        details.file open[lines.len() <= OPEN_LINES] {
            summary {
                code { (visible(&file.path)) }
                span.good { "+" (file.added) } span.bad { "−" (file.removed) }
            }
            div.diff {
                @for line in header.iter().copied().filter(is_informative) { div.dim { (visible(line)) } }
                @for line in hunks {
                    @match line.bytes().next() {
                        Some(b'+') => { ins { (visible(line)) } }
                        Some(b'-') => { del { (visible(line)) } }
                        Some(b' ') => { div { (visible(line)) } }
                        _ => { div.dim { (visible(line)) } }
                    }
                }
                @if file.is_cut { div.warn { "The rest is too long to show." } }
            }
        }
    }
}
