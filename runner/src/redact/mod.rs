//! Keeps secrets out of everything that a run writes or sends.
//!
//! A [`Redactor`] replaces each secret with a marker. It starts with the secrets that the run was
//! given (`given`), and during a recording it learns more from HTTP messages (`learn`). It finds a
//! secret in common `encodings`, whole or in part (`index`), and also inside JSON strings and
//! spread over the events of a stream (`pieces`).
//!
//! The `marker` of a job's own secret names the secret, its encoding and the part that was
//! replaced. A replay or a regrade has the same dyno, so it can restore that text exactly. Every
//! other secret becomes `__REDACTED__`, and is never restored.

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
/// The shortest prefix of a secret that is redacted where dynobox has truncated text with `...`.
const MIN_CUT_BYTES: usize = 4;

/// A range of a text, and what replaces it.
type Edit = (Range<usize>, String);

/// Replaces secrets with markers. This type has no `Debug`, because it holds the secrets.
#[derive(Clone, Default)]
pub struct Redactor {
    index: Arc<Index>,
    /// The value of each marker name. The map includes the job's variables that are not secrets
    /// now, because a variable may have had a secret value when a marker was written.
    names: BTreeMap<String, String>,
}

impl Redactor {
    pub fn redact(&self, text: &str) -> String {
        edited(text, self.edits(pieces::find(&self.index, text)))
    }

    /// Like [`Self::redact`], for a message in which dynobox has truncated long lines with `...`.
    pub fn redact_shortened(&self, text: &str) -> String {
        let mut hits = pieces::find(&self.index, text);
        for (end, _) in text.match_indices("...") {
            let forms = self.index.forms();
            hits.extend(forms.filter_map(|form| form.prefix_ending_at(text, end, MIN_CUT_BYTES)));
        }
        edited(text, self.edits(hits))
    }

    /// Whether some secret is spread over several events of a stream.
    pub fn is_in_pieces(&self, text: &str) -> bool {
        pieces::find(&self.index, text).iter().any(|hit| hit.is_piece)
    }

    /// Replaces each named marker with its original text.
    pub fn restore(&self, text: &str) -> String {
        self.restorer()(text)
    }

    /// Returns a function like [`Self::restore`], which is faster for many texts.
    pub fn restorer(&self) -> impl Fn(&str) -> String {
        let restorer = Restorer::new(&self.names);
        move |text| edited(text, restorer.edits(text.as_bytes()))
    }

    /// Copies a stream of any bytes and redacts it. Returns whether the stream held a secret.
    pub fn redact_stream(&self, from: &mut dyn Read, to: &mut dyn Write) -> io::Result<bool> {
        let mut find = |bytes: &[u8]| self.edits(self.index.find(bytes, false));
        copy_edited(from, to, self.index.longest(), &mut find)
    }

    pub fn restore_stream(&self, from: &mut dyn Read, to: &mut dyn Write) -> io::Result<()> {
        let restorer = Restorer::new(&self.names);
        copy_edited(from, to, restorer.longest(), &mut |bytes| restorer.edits(bytes)).map(drop)
    }

    /// Adds each secret in the stream to `found`. Secrets that precede a read error are still
    /// added.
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

    /// Adds a secret that is redacted only where it appears whole, in any encoding.
    pub fn learn(&mut self, secret: &str) {
        self.add(secret, Match::Whole);
    }

    /// Gives `value` a marker name, so that the value can be restored.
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
        // The gateway's placeholders and the redactor's own markers are not secrets.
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
            // If escapes make an overlapping hit longer than its part, the remaining range of the
            // secret is unknown. Such a hit gets an unnamed marker.
            let is_exact = overlap == 0 || hit.range.len() == hit.part.len();
            hit.range.start += overlap;
            hit.part.start += overlap;
            let marker = match self.name_of(&hit.form.secret).filter(|_| is_exact) {
                Some(name) => marker::named(name, &hit),
                // Later pieces are removed, so that the joined stream has a single marker.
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

/// Copies a stream and applies the edits that `find` returns. No edit's range may be longer than
/// `longest`. Returns whether there were edits. Bytes that precede a read error are still copied.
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
        // An edit that starts in the last bytes may continue in the next chunk, so those bytes stay
        // in the buffer.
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
