//! Formats tables with aligned columns.

use console::{measure_text_width, style};

/// Formats rows under a header. Cells may contain colour codes.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let header = header.map(|title| style(title).dim().to_string());
    aligned("", [header].into_iter().chain(rows).collect())
}

/// Formats an indented list of labels and values, and skips the labels that have no value.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    let row = |(label, value): (&str, Option<_>)| Some([style(label).dim().to_string(), value?]);
    aligned("  ", fields.into_iter().filter_map(row).collect())
}

pub fn aligned<const N: usize>(indent: &str, rows: Vec<[String; N]>) -> String {
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0)
    });
    let lines = rows.iter().map(|row| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width - measure_text_width(cell) + 2));
        format!("{indent}{}", cells.collect::<String>().trim_end())
    });
    lines.collect::<Vec<_>>().join("\n")
}
