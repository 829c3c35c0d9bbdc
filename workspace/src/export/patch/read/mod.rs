//! Reads a patch and applies it to the baseline exactly, with no offset, fuzz or conversion.
//!
//! A patch that is malformed or does not fit fails with [`io::ErrorKind::InvalidData`].

mod binary;
mod header;
mod text;

use std::io::{self, BufRead, Read, Write};

use bstr::{BString, ByteSlice};
use dynocap_layer::Layer;

use self::header::Header;
use super::{BINARY_MARKER, invalid};
use crate::export::change::Location;
use crate::export::{Mode, Version, spool};

/// What one section of a patch does.
pub struct Step {
    /// The baseline's file that the step deletes or replaces.
    pub old: Option<(BString, Version)>,
    /// The file that the step creates.
    pub new: Option<(BString, Mode)>,
}

pub struct PatchReader<'a, R> {
    lines: Lines<R>,
    baseline: &'a Layer,
}

impl<'a, R: BufRead> PatchReader<'a, R> {
    pub fn new(patch: R, baseline: &'a Layer) -> io::Result<Self> {
        let mut lines = Lines { input: patch, current: Vec::new() };
        lines.advance()?;
        Ok(Self { lines, baseline })
    }

    /// Applies the next section, and writes the resulting content to `out`.
    pub fn step(&mut self, out: &mut impl Write) -> io::Result<Option<Step>> {
        if self.lines.current.is_empty() {
            return Ok(None);
        }
        let header = Header::read(&mut self.lines)?;
        let old = header.old_path.as_ref().map(|path| self.imported(path)).transpose()?;
        let old_mode = old.as_ref().map(|old| old.fingerprint.mode);
        if header.old_mode.is_some() && header.old_mode != old_mode {
            return Err(invalid(format!("{:?} had another mode", header.old_path)));
        }
        let source = Source { baseline: self.baseline, file: old.as_ref() };
        // A deletion must produce no content. Writing to an empty slice fails, which enforces that.
        let mut nothing: &mut [u8] = &mut [];
        let mut out: &mut dyn Write = if header.new_path.is_some() { out } else { &mut nothing };
        let applied = if self.lines.field(BINARY_MARKER).is_some() {
            binary::apply(&mut self.lines, &header, &source, out)
        } else if self.lines.field("--- ").is_some() {
            text::apply(&mut self.lines, &header, &source, out)
        } else {
            spool::copy(source.open(), &mut out).map(drop)
        };
        applied.map_err(|error| match error.kind() {
            io::ErrorKind::WriteZero => invalid("a deletion leaves content behind"),
            io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidInput => {
                invalid(error.to_string())
            }
            _ => error,
        })?;
        let new = header.new_path.zip(header.new_mode.or(old_mode));
        Ok(Some(Step { old: header.old_path.zip(old), new }))
    }

    fn imported(&self, path: &BString) -> io::Result<Version> {
        let entry = self.baseline.get(path).map_err(io::Error::other)?;
        entry
            .and_then(Version::imported)
            .ok_or_else(|| invalid(format!("{path:?} was not imported")))
    }
}

/// The content that a section starts from.
struct Source<'a> {
    baseline: &'a Layer,
    file: Option<&'a Version>,
}

impl Source<'_> {
    fn size(&self) -> u64 {
        self.file.map_or(0, |file| file.fingerprint.size)
    }

    fn open(&self) -> Box<dyn Read + '_> {
        match self.file.map(|file| &file.location) {
            Some(Location::Baseline(entry)) => Box::new(self.baseline.read(entry)),
            Some(Location::Link { target }) => Box::new(target.as_slice()),
            _ => Box::new(io::empty()),
        }
    }
}

/// Reads a patch line by line, with one line of look-ahead.
struct Lines<R> {
    input: R,
    /// The current line, including its newline. Empty at the end of the patch.
    current: Vec<u8>,
}

impl<R: BufRead> Lines<R> {
    fn advance(&mut self) -> io::Result<()> {
        self.current.clear();
        self.input.read_until(b'\n', &mut self.current)?;
        match self.current.last() {
            None | Some(b'\n') => Ok(()),
            Some(_) => Err(invalid("the patch is cut off")),
        }
    }

    /// Returns the rest of the current line, if the line begins with `prefix`.
    fn field(&self, prefix: &str) -> Option<&[u8]> {
        self.current.strip_prefix(prefix.as_bytes())?.strip_suffix(b"\n")
    }

    /// Like [`Self::field`], but also advances past a matching line.
    fn take(&mut self, prefix: &str) -> io::Result<Option<Vec<u8>>> {
        let field = self.field(prefix).map(<[u8]>::to_vec);
        if field.is_some() {
            self.advance()?;
        }
        Ok(field)
    }
}

fn number<T: std::str::FromStr>(text: &[u8]) -> io::Result<T> {
    text.to_str()
        .ok()
        .and_then(|text| text.parse().ok())
        .ok_or_else(|| invalid("a number is malformed"))
}
