//! Writes `review.txt`, a readable form of the result that is safe to print on a terminal.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};

use bstr::BString;

use super::patch::BINARY_MARKER;
use super::{Change, Export, Mode, Version};

pub fn write(export: &Export, unstored: &[&BString]) -> io::Result<()> {
    let file = File::create_new(export.directory.join("review.txt"))?;
    let mut out = BufWriter::new(export.budget().meter(file));
    let sensitive = export.sensitive();
    writeln!(out, "Sensitive paths: {}", sensitive.len())?;
    for flagged in sensitive {
        writeln!(out, "  {:8}  {}: {}", flagged.kind, Escaped(&flagged.path), flagged.reason)?;
    }
    writeln!(out, "\nChanges: {}", export.changes.len())?;
    for change in &export.changes {
        write_summary(change, &mut out)?;
    }
    if !export.ignored.is_empty() {
        writeln!(out, "\nNew paths left out because Git ignores them: {}", export.ignored.len())?;
        export.ignored.iter().try_for_each(|path| writeln!(out, "  {}", Escaped(path)))?;
    }
    for (reason, changes) in export.left_out.groups() {
        writeln!(out, "\nIn left-out/ and not in the patch, as they {reason}:")?;
        changes.iter().try_for_each(|change| write_summary(change, &mut out))?;
    }
    if !unstored.is_empty() {
        let why = "this disk cannot hold their names, or they would make a repository";
        writeln!(out, "\nIn the patch but not in files/, as {why}:")?;
        unstored.iter().try_for_each(|path| writeln!(out, "  {}", Escaped(path)))?;
    }
    write_hunks(BufReader::new(File::open(export.patch_path())?), &mut out)?;
    out.flush()
}

fn write_summary(change: &Change, out: &mut impl Write) -> io::Result<()> {
    let describe = |file: &Version| match (file.link_target(), file.fingerprint.mode) {
        (Some(target), _) => format!("link to {}", Escaped(target)),
        (_, Mode::Executable) => format!("{} bytes, executable", file.fingerprint.size),
        _ => format!("{} bytes", file.fingerprint.size),
    };
    let from = change.from.as_ref().map(|from| format!("{} -> ", Escaped(from)));
    let sides: Vec<_> = change.before.iter().chain(&change.after).map(describe).collect();
    let (kind, from, path) = (change.kind(), from.unwrap_or_default(), Escaped(&change.path));
    writeln!(out, "  {kind:8}  {from}{path} ({})", sides.join(" -> "))
}

/// Copies the patch without its binary data. No line of content or data can be mistaken for a
/// header.
fn write_hunks(mut patch: impl BufRead, out: &mut impl Write) -> io::Result<()> {
    let (mut line, mut in_binary) = (Vec::new(), false);
    while patch.read_until(b'\n', &mut line)? > 0 {
        line.pop();
        if line.starts_with(b"diff --git ") {
            in_binary = false;
            writeln!(out)?;
        }
        if line == BINARY_MARKER.as_bytes() {
            in_binary = true;
            writeln!(out, "(binary content)")?;
        }
        if !in_binary {
            writeln!(out, "{}", Escaped(&line))?;
        }
        line.clear();
    }
    Ok(())
}

/// Displays bytes with control characters, invisible characters and invalid UTF-8 escaped.
struct Escaped<'a>(&'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            let mut rest = chunk.valid();
            while let Some((at, hidden)) = rest.char_indices().find(|&(_, c)| is_hidden(c)) {
                write!(f, "{}{}", &rest[..at], hidden.escape_default())?;
                rest = &rest[at + hidden.len_utf8()..];
            }
            write!(f, "{rest}{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

fn is_hidden(c: char) -> bool {
    match c {
        '\t' | ' '..='~' => false,
        // Hangul fillers count as letters, but are invisible.
        '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}' => true,
        _ => !c.is_alphabetic() && c.escape_debug().len() > 1,
    }
}
