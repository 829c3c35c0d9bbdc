//! Writes changes as a Git patch.
//!
//! libgit2 finds the hunks of text. Headers and binary content are written here, because libgit2
//! holds several copies of a binary file in memory, and needs a repository for modes and renames.

use std::io::{self, BufWriter, Read, Write};

use bstr::ByteSlice;
use flate2::Compression;
use flate2::write::ZlibEncoder;

use super::delta::Delta;
use super::quote::quote;
use super::{BINARY_MARKER, MAX_TEXT_BYTES, base85, is_text};
use crate::export::spool::{self, Spool};
use crate::export::{Change, Mode, Version};
use crate::git::object::Format;

const CONTEXT_LINES: u32 = 3;
const SHORT_ID: usize = 7;
/// Up to this size, a binary file's old content is included, so that `git apply -R` works.
const MAX_REVERSIBLE_BYTES: u64 = 16 << 20;

pub fn write(
    changes: &[Change],
    spool: &Spool,
    format: Format,
    out: &mut impl Write,
) -> io::Result<()> {
    let is_link = |file: &Version| file.fingerprint.mode == Mode::Symlink;
    for change in changes {
        let section = |old, new| Section { change, old, new, spool, format };
        match (change.before.as_ref(), change.after.as_ref()) {
            // The patch format can express a change of file type only as a deletion and an
            // addition.
            (Some(old), Some(new)) if is_link(old) != is_link(new) => {
                section(Some(old), None).write(out)?;
                section(None, Some(new)).write(out)?;
            }
            (old, new) => section(old, new).write(out)?,
        }
    }
    Ok(())
}

/// One file's part of a patch, starting at its `diff --git` line.
struct Section<'a> {
    change: &'a Change,
    old: Option<&'a Version>,
    new: Option<&'a Version>,
    spool: &'a Spool,
    format: Format,
}

impl<'a> Section<'a> {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Change { path, from, .. } = self.change;
        let (old_name, new_name) = (quote("a/", self.change.old_path()), quote("b/", path));
        writeln!(out, "diff --git {old_name} {new_name}")?;
        let mode = |side: Option<&Version>| side.map(|file| file.fingerprint.mode.octal());
        let mut kept_mode = String::new();
        match (mode(self.old), mode(self.new)) {
            (Some(old), Some(new)) if old == new => kept_mode = format!(" {old}"),
            (Some(old), Some(new)) => writeln!(out, "old mode {old}\nnew mode {new}")?,
            (Some(old), None) => writeln!(out, "deleted file mode {old}")?,
            (None, Some(new)) => writeln!(out, "new file mode {new}")?,
            (None, None) => {}
        }
        let is_same = self.old.map(|old| old.fingerprint.sha256)
            == self.new.map(|new| new.fingerprint.sha256);
        if let Some(from) = from {
            if is_same {
                writeln!(out, "similarity index 100%")?;
            }
            writeln!(out, "rename from {}\nrename to {}", quote("", from), quote("", path))?;
        }
        if is_same {
            return Ok(());
        }

        let (old_id, new_id) = (self.id(self.old)?, self.id(self.new)?);
        let (Some(old), Some(new)) = (self.text(self.old)?, self.text(self.new)?) else {
            writeln!(out, "index {old_id}..{new_id}{kept_mode}\n{BINARY_MARKER}")?;
            return self.write_binary(out);
        };
        writeln!(out, "index {}..{}{kept_mode}", &old_id[..SHORT_ID], &new_id[..SHORT_ID])?;
        if old.is_empty() && new.is_empty() {
            return Ok(());
        }
        for (marker, side, name) in [("---", self.old, &old_name), ("+++", self.new, &new_name)] {
            let name = if side.is_some() { name } else { "/dev/null" };
            let terminator = if name.contains(' ') { "\t" } else { "" };
            writeln!(out, "{marker} {name}{terminator}")?;
        }
        out.write_all(&text_hunks(&old, &new).map_err(io::Error::other)?)
    }

    fn id(&self, side: Option<&Version>) -> io::Result<String> {
        let Some(file) = side else { return Ok(self.format.null_id().to_string()) };
        let mut id = self.format.blob_hasher(file.fingerprint.size);
        spool::copy(self.spool.open(file), &mut id)?;
        Ok(id.finish().to_string())
    }

    /// Loads one side of the change. Returns `None` if the content is binary.
    fn text(&self, side: Option<&Version>) -> io::Result<Option<Vec<u8>>> {
        match side {
            None => Ok(Some(Vec::new())),
            Some(file) if file.fingerprint.size > MAX_TEXT_BYTES => Ok(None),
            Some(file) => Ok(Some(self.spool.load(file)?).filter(|content| is_text(content))),
        }
    }

    fn open(&self, side: Option<&'a Version>) -> (Box<dyn Read + 'a>, u64) {
        match side {
            Some(file) => (self.spool.open(file), file.fingerprint.size),
            None => (Box::new(io::empty()), 0),
        }
    }

    fn write_binary(&self, out: &mut impl Write) -> io::Result<()> {
        let (mut new, new_size) = self.open(self.new);
        match Delta::plan(self.open(self.old), self.open(self.new))? {
            Some(delta) => {
                binary_hunk("delta", delta.size(), out, |mut out| delta.write(new, &mut out))?;
            }
            None => binary_hunk("literal", new_size, out, |out| io::copy(&mut new, out).map(drop))?,
        }
        let (mut old, old_size) = self.open(self.old);
        if old_size <= MAX_REVERSIBLE_BYTES {
            binary_hunk("literal", old_size, out, |out| io::copy(&mut old, out).map(drop))?;
        }
        Ok(())
    }
}

fn binary_hunk(
    method: &str,
    size: u64,
    out: &mut impl Write,
    content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    writeln!(out, "{method} {size}")?;
    let zlib = ZlibEncoder::new(base85::Encoder::new(out), Compression::fast());
    let mut buffered = BufWriter::with_capacity(spool::BUFFER, zlib);
    content(&mut buffered)?;
    buffered.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?.finish()
}

fn text_hunks(old: &[u8], new: &[u8]) -> Result<Vec<u8>, git2::Error> {
    let hunks = hunks_with_context(old, new, CONTEXT_LINES)?;
    // Under `text=auto`, Git strips a file's carriage returns before it applies a patch, unless an
    // old line in the patch has a carriage return. So the whole file is shown as context.
    let shows_crlf = |line: &[u8]| matches!(line, [b' ' | b'-', .., b'\r', b'\n']);
    if old.contains_str("\r\n") && !hunks.lines_with_terminator().any(shows_crlf) {
        return hunks_with_context(old, new, old.len() as u32);
    }
    Ok(hunks)
}

fn hunks_with_context(old: &[u8], new: &[u8], lines: u32) -> Result<Vec<u8>, git2::Error> {
    let mut options = git2::DiffOptions::new();
    options.force_text(true).indent_heuristic(true).context_lines(lines);
    let text = git2::Patch::from_buffers(old, None, new, None, Some(&mut options))?.to_buf()?;
    let header = text.find("\n@@ ").ok_or_else(|| git2::Error::from_str("no hunk was found"))?;
    Ok(text[header + 1..].to_vec())
}
