//! Applies a section's text hunks.

use std::io::{self, BufRead, BufReader, BufWriter, Write};

use bstr::ByteSlice;

use super::header::{self, Header};
use super::{Lines, Source, number};
use crate::export::patch::invalid;

pub fn apply(
    lines: &mut Lines<impl BufRead>,
    header: &Header,
    source: &Source<'_>,
    out: &mut dyn Write,
) -> io::Result<()> {
    for (marker, prefix, path) in
        [("--- ", "a/", &header.old_path), ("+++ ", "b/", &header.new_path)]
    {
        let name = lines.take(marker)?.unwrap_or_default();
        let name = name.strip_suffix(b"\t").unwrap_or(&name);
        let named = (name != b"/dev/null").then(|| header::path(prefix, name)).transpose()?;
        if named != *path {
            return Err(invalid("a section names two different files"));
        }
    }
    let misfit = || invalid(format!("a hunk does not fit {:?}", header.old_path));
    let mut out = BufWriter::new(out);
    let mut old = BufReader::new(source.open());
    let (mut old_line, mut position) = (Vec::new(), 0);
    while let Some(ranges) = lines.take("@@ ")? {
        let mut ranges = ranges.split_str(" ");
        let (skipped, mut old_count) = range(ranges.next(), "-")?;
        let (_, mut new_count) = range(ranges.next(), "+")?;
        for _ in 0..skipped.checked_sub(position).ok_or_else(misfit)? {
            old_line.clear();
            if old.read_until(b'\n', &mut old_line)? == 0 {
                return Err(misfit());
            }
            out.write_all(&old_line)?;
        }
        position = skipped.saturating_add(old_count);
        while old_count > 0 || new_count > 0 {
            let mut line = std::mem::take(&mut lines.current);
            lines.advance()?;
            if lines.take("\\ ")?.is_some() {
                line.pop();
            }
            let Some((&sign @ (b' ' | b'-' | b'+'), content)) = line.split_first() else {
                return Err(misfit());
            };
            if sign != b'+' {
                old_count = old_count.checked_sub(1).ok_or_else(misfit)?;
                old_line.clear();
                old.read_until(b'\n', &mut old_line)?;
                if old_line != content {
                    return Err(misfit());
                }
            }
            if sign != b'-' {
                new_count = new_count.checked_sub(1).ok_or_else(misfit)?;
                out.write_all(content)?;
            }
        }
    }
    io::copy(&mut old, &mut out)?;
    out.flush()
}

/// Parses a range such as `-12,3`. Returns the number of lines before the range, and the number in
/// the range.
fn range(text: Option<&[u8]>, sign: &str) -> io::Result<(u64, u64)> {
    let text = text.and_then(|text| text.strip_prefix(sign.as_bytes())).unwrap_or_default();
    let (start, count) = text.split_once_str(",").unwrap_or((text, b"1"));
    let (start, count): (u64, u64) = (number(start)?, number(count)?);
    // An empty range gives the number of the preceding line.
    Ok((if count == 0 { start } else { start.saturating_sub(1) }, count))
}
