//! Builds lines for a terminal. All report text passes through this module, which escapes control
//! characters.

use std::io::{self, Write};

use console::{Alignment, Style, measure_text_width, pad_str};

use crate::text::printable;

pub const WIDTH: usize = 72;
pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dim();
pub const GREEN: Style = Style::new().green();
pub const RED: Style = Style::new().red();
pub const YELLOW: Style = Style::new().yellow();

pub type Span<'a> = (Style, &'a str);

#[derive(Default)]
pub struct Page {
    pub lines: Vec<String>,
}

impl Page {
    pub fn blank(&mut self) {
        self.lines.push(String::new());
    }

    pub fn line(&mut self, indent: usize, spans: &[Span]) {
        self.lines.push(" ".repeat(indent) + paint(spans).trim_end());
    }

    /// Adds a line with a duration at the right margin.
    pub fn timed(&mut self, indent: usize, spans: &[Span], milliseconds: u64) {
        let time = super::duration(milliseconds);
        let gap = WIDTH.saturating_sub(indent + measure_text_width(&paint(spans)) + time.len());
        self.line(indent, &[spans, &[(PLAIN, &" ".repeat(gap.max(2))), (DIM, &time)]].concat());
    }

    /// Adds multi-line text after a label.
    pub fn block(&mut self, indent: usize, label: &str, text: &str) {
        let mut lines = text.lines();
        self.line(indent, &[(DIM, label), (PLAIN, lines.next().unwrap_or_default())]);
        lines.for_each(|line| self.line(indent + label.len(), &[(PLAIN, line)]));
    }

    /// Adds rows whose cells are padded to the widest of their column. The first row is the heading.
    pub fn table<const N: usize>(&mut self, indent: usize, rows: &[[String; N]]) {
        let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max();
        for (row, style) in rows.iter().zip([DIM].into_iter().chain(std::iter::repeat(PLAIN))) {
            let cells = row.iter().enumerate().map(|(column, cell)| {
                pad_str(cell, width(column).unwrap_or(0) + 2, Alignment::Left, None)
            });
            self.line(indent, &[(style, String::from_iter(cells).trim_end())]);
        }
    }

    pub fn print(&self) -> io::Result<()> {
        let mut out = io::stdout().lock();
        self.lines.iter().try_for_each(|line| writeln!(out, "{line}"))?;
        out.flush()
    }
}

pub fn paint(spans: &[Span]) -> String {
    let spans = spans.iter().filter(|(_, text)| !text.is_empty());
    spans.map(|(style, text)| style.apply_to(printable(text)).to_string()).collect()
}

pub fn icon(passed: bool) -> Span<'static> {
    if passed { (GREEN, "✓ ") } else { (RED, "✗ ") }
}

pub fn mark(passed: bool) -> Span<'static> {
    if passed { (GREEN, ".") } else { (RED, "F") }
}
