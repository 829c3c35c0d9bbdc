//! Keeps secrets out of everything that a run writes or sends.
//!
//! A [`Redactor`] replaces each secret with a marker. It knows the secrets that the run was given
//! (`given`), and while it records it learns more from HTTP messages (`learn`). It finds a secret in
//! its usual `encodings`, whole or in part (`index`), and also inside JSON strings and spread over
//! the events of a stream (`pieces`).
//!
//! The `marker` of a job's own secret has a name, and says which encoding and which part it stands
//! for. A replay or a regrade has the same dyno, so it can put that text back exactly. Every other
//! secret becomes `__REDACTED__`, and is never put back.
//!
//! `results` judges a job and then redacts what the reporters are given.

mod encodings;
mod given;
mod index;
mod learn;
mod literals;
mod marker;
mod pieces;
#[cfg(test)]
mod tests;
pub(crate) mod texts;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

pub(crate) use given::{Variables, redactors, variables_in_archive};
pub(crate) use learn::is_credential;
pub(crate) use marker::{START as MARKER_START, UNNAMED as UNNAMED_MARKER};

use index::{Hit, Index, Match};
use marker::Restorer;

const CHUNK_BYTES: u64 = 1 << 20;
/// The least of a secret's start that is removed before an ellipsis of dynobox's own.
const MIN_CUT_BYTES: usize = 4;

/// A range of a text, and what replaces it.
type Edit = (Range<usize>, String);

/// It has no `Debug`, as it holds the secrets.
#[derive(Clone, Default)]
pub struct Redactor {
    index: Arc<Index>,
    /// The values that markers may name, by name. They include the job's variables that are not
    /// secrets now, since a variable may have had another value when a marker was written.
    names: BTreeMap<String, String>,
}

impl Redactor {
    pub fn redact(&self, text: &str) -> String {
        edited(text, self.edits(pieces::find(&self.index, text)))
    }

    /// As [`Self::redact`], for a message in which dynobox has cut long lines and added `...`.
    pub fn redact_shortened(&self, text: &str) -> String {
        let mut hits = pieces::find(&self.index, text);
        for (end, _) in text.match_indices("...") {
            hits.extend(
                self.index.forms().filter_map(|form| form.cut_at(text, end, MIN_CUT_BYTES)),
            );
        }
        edited(text, self.edits(hits))
    }

    /// Whether some secret is spread over several events of a stream.
    pub fn is_in_pieces(&self, text: &str) -> bool {
        pieces::find(&self.index, text).iter().any(|hit| hit.is_piece)
    }

    /// Puts back what the markers that have a name stand for.
    pub fn restore(&self, text: &str) -> String {
        self.restorer()(text)
    }

    /// [`Self::restore`] for many texts.
    pub fn restorer(&self) -> impl Fn(&str) -> String {
        let restorer = Restorer::new(&self.names);
        move |text| edited(text, restorer.edits(text.as_bytes()))
    }

    /// Copies bytes of any kind and length. Returns whether they held a secret.
    pub fn redact_stream(&self, from: &mut dyn Read, to: &mut dyn Write) -> io::Result<bool> {
        let mut find = |bytes: &[u8]| self.edits(self.index.find(bytes, false));
        copy_edited(from, to, self.index.longest(), &mut find)
    }

    pub fn restore_stream(&self, from: &mut dyn Read, to: &mut dyn Write) -> io::Result<()> {
        let restorer = Restorer::new(&self.names);
        copy_edited(from, to, restorer.longest(), &mut |bytes| restorer.edits(bytes)).map(drop)
    }

    /// Adds to `found` each secret that the bytes hold, also if reading them then fails.
    pub fn search(&self, from: &mut dyn Read, found: &mut BTreeSet<String>) -> io::Result<()> {
        let mut note = |bytes: &[u8]| {
            found.extend(
                self.index.find(bytes, false).iter().map(|hit| hit.form.secret.to_string()),
            );
            Vec::new()
        };
        copy_edited(from, &mut io::sink(), self.index.longest(), &mut note).map(drop)
    }

    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.index.secrets()
    }

    /// Finds `secret` where it is whole, in any encoding.
    pub fn learn(&mut self, secret: &str) {
        self.add(secret, Match::Whole);
    }

    /// Lets markers name `value`, so that it can be put back.
    pub fn name(&mut self, name: &str, value: &str) {
        self.names.insert(marker::name(name), value.into());
    }

    pub fn name_of(&self, secret: &str) -> Option<&str> {
        self.names.iter().find(|(_, value)| *value == secret).map(|(name, _)| name.as_str())
    }

    pub fn value_of(&self, name: &str) -> Option<&str> {
        self.names.get(name).map(String::as_str)
    }

    fn add(&mut self, secret: &str, matching: Match) {
        // The gateway's placeholders and our markers stand for secrets, and are none themselves.
        let is_placeholder = secret.ends_with("-placeholder") || secret.contains(marker::START);
        if index::is_long_enough(secret) && !is_placeholder && !self.index.has(secret) {
            Arc::make_mut(&mut self.index).add(secret, matching);
        }
    }

    /// One edit for each hit, in order and without overlaps.
    fn edits(&self, mut hits: Vec<Hit>) -> Vec<Edit> {
        hits.sort_by_key(|hit| (hit.range.start, std::cmp::Reverse(hit.range.end)));
        let mut edits: Vec<Edit> = Vec::new();
        for mut hit in hits {
            let done = edits.last().map_or(0, |(range, _)| range.end);
            if hit.range.end <= done {
                continue;
            }
            let overlap = done.saturating_sub(hit.range.start);
            // Where escapes make a hit longer than its part, the rest of the part is not known.
            let is_exact = overlap == 0 || hit.range.len() == hit.part.len();
            hit.range.start += overlap;
            hit.part.start += overlap;
            let marker = match self.name_of(&hit.form.secret).filter(|_| is_exact) {
                Some(name) => marker::named(name, &hit),
                // The stream then reads as one marker when its pieces are joined.
                None if hit.is_piece && hit.part.start > 0 => String::new(),
                None => marker::UNNAMED.into(),
            };
            edits.push((hit.range, marker));
        }
        edits
    }
}

fn edited(text: &str, edits: Vec<Edit>) -> String {
    let (mut result, mut done) = (String::with_capacity(text.len()), 0);
    for (range, replacement) in edits {
        result.extend([&text[done..range.start], &replacement]);
        done = range.end;
    }
    result + &text[done..]
}

/// Copies with the edits that `find` gives, none of which is longer than `longest`. Returns whether
/// there were any. What was read before an error is still copied.
fn copy_edited(
    from: &mut dyn Read,
    to: &mut dyn Write,
    longest: usize,
    find: &mut dyn FnMut(&[u8]) -> Vec<Edit>,
) -> io::Result<bool> {
    let (mut buffer, mut is_edited) = (Vec::new(), false);
    loop {
        let read = (&mut *from).take(CHUNK_BYTES).read_to_end(&mut buffer);
        let is_last = !read.as_ref().is_ok_and(|&length| length as u64 == CHUNK_BYTES);
        // An edit that starts in the last bytes may go on in the next chunk, so those bytes wait.
        let settled = buffer.len().saturating_sub(if is_last { 0 } else { longest });
        let mut done = 0;
        for (range, text) in find(&buffer).into_iter().take_while(|edit| edit.0.start < settled) {
            to.write_all(&buffer[done..range.start])?;
            to.write_all(text.as_bytes())?;
            (done, is_edited) = (range.end, true);
        }
        to.write_all(&buffer[done..done.max(settled)])?;
        buffer.drain(..done.max(settled));
        if is_last {
            return read.map(|_| is_edited);
        }
    }
}
