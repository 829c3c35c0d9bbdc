//! Finds secrets in bytes, in each of their encodings, whole or in part.
//!
//! Every run of six bytes in an encoded secret is a seed. The search looks up every six bytes of
//! the text, and extends a matching seed in both directions. This also finds the parts of a secret
//! that remain after truncation, line wrapping or a prefix on each line.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use super::encodings::ENCODINGS;

pub const SEED_BYTES: usize = 6;
/// The minimum length of a secret that does not mix letters and digits, and of a run of characters
/// that counts as random. Anything shorter would occur by chance in other text.
const MIN_WORD_BYTES: usize = 8;
const MIN_PART_BYTES: usize = 12;
/// Tokens and private keys of the same kind share a prefix of up to about this many bytes.
const MAX_SHARED_BYTES: usize = 48;
const FILTER_BITS: u32 = 18;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Match {
    /// Matches only the whole value. This is for a suspected secret, whose parts may be ordinary
    /// text.
    Whole,
    WholeOrPart,
}

/// A secret in one encoding.
#[derive(Clone)]
pub struct Form {
    pub secret: Arc<str>,
    pub encoding: &'static str,
    pub text: String,
    matching: Match,
}

/// A match of a secret, or of a part of a secret, in a text.
#[derive(Clone)]
pub struct Hit<'a> {
    pub range: Range<usize>,
    pub form: &'a Form,
    /// The range of the form's text that matched.
    pub part: Range<usize>,
    /// How many JSON strings the part is nested in.
    pub nesting: usize,
    /// Whether the secret is split across several events of a streamed response, and this hit is
    /// the piece in one of those events.
    pub is_piece: bool,
}

#[derive(Clone, Default)]
pub struct Index {
    secrets: BTreeSet<Arc<str>>,
    forms: Vec<Form>,
    /// For each seed, the index of every form that contains the seed, with the seed's first offset
    /// in that form.
    seeds: HashMap<u64, Vec<(usize, usize)>>,
    /// A bit set of the seeds' hashes. For most positions in a text, it avoids a lookup in `seeds`.
    filter: Vec<u64>,
}

impl Index {
    pub fn add(&mut self, secret: &str, matching: Match) {
        let (secret, first) = (Arc::<str>::from(secret), self.forms.len());
        self.filter.resize(1 << (FILTER_BITS - 6), 0);
        for (encoding, encode) in ENCODINGS {
            let (text, form_index) = (encode(&secret), self.forms.len());
            if self.forms[first..].iter().any(|form| form.text == text) {
                continue;
            }
            let count = if matching == Match::Whole { 1 } else { usize::MAX };
            for (offset, bytes) in text.as_bytes().windows(SEED_BYTES).enumerate().take(count) {
                let seed = bytes.iter().fold(0, |seed, &byte| next_seed(seed, byte));
                let (word, bit) = filter_bit(seed);
                self.filter[word] |= bit;
                let places = self.seeds.entry(seed).or_default();
                if places.last().is_none_or(|&(form, _)| form != form_index) {
                    places.push((form_index, offset));
                }
            }
            self.forms.push(Form { secret: secret.clone(), encoding, text, matching });
        }
        self.secrets.insert(secret);
    }

    pub fn has(&self, secret: &str) -> bool {
        self.secrets.contains(secret)
    }

    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.secrets.iter().map(|secret| &**secret)
    }

    pub fn forms(&self) -> impl Iterator<Item = &Form> {
        self.forms.iter()
    }

    /// The length of the longest possible hit.
    pub fn longest(&self) -> usize {
        self.forms().map(|form| form.text.len()).max().unwrap_or(0)
    }

    /// Returns the hits in `text`, which may overlap. With `any_part`, a part of a secret counts
    /// even if it looks like an ordinary word.
    pub fn find(&self, text: &[u8], any_part: bool) -> Vec<Hit<'_>> {
        let (mut hits, filter) = (Vec::new(), self.filter.as_slice());
        let (mut seed, mut end, mut last_hit_end) = (0, 0, 0);
        while end < text.len() && !filter.is_empty() {
            seed = next_seed(seed, text[end]);
            end += 1;
            let (word, bit) = filter_bit(seed);
            if filter[word] & bit == 0 || end <= last_hit_end || end < SEED_BYTES {
                continue;
            }
            let places = self.seeds.get(&seed).into_iter().flatten();
            let found = places
                .map(|&(form, offset)| self.forms[form].extend(offset, text, end - SEED_BYTES))
                .filter(|hit| hit.range.end > last_hit_end && hit.reveals_secret(any_part));
            if let Some(hit) = found.min_by_key(|hit| (Reverse(hit.range.len()), !hit.is_whole())) {
                last_hit_end = hit.range.end;
                hits.push(hit);
            }
        }
        hits
    }
}

impl Form {
    /// Finds the longest prefix of this form that ends at `end` in `text` and has at least `least`
    /// bytes.
    pub fn prefix_ending_at(&self, text: &str, end: usize, least: usize) -> Option<Hit<'_>> {
        let before = &text.as_bytes()[..end];
        let mut lengths = (least..=self.text.len().min(end)).rev();
        let length = lengths.find(|&length| before.ends_with(&self.text.as_bytes()[..length]))?;
        Some(self.hit(end - length, 0..length))
    }

    /// The longest match around a seed that is at `offset` in this form and at `at` in `text`.
    fn extend(&self, offset: usize, text: &[u8], at: usize) -> Hit<'_> {
        let form = self.text.as_bytes();
        let is_same = |(a, b): &(&u8, &u8)| a == b;
        let before = form[..offset].iter().rev().zip(text[..at].iter().rev()).take_while(is_same);
        let after = form[offset..].iter().zip(&text[at..]).take_while(is_same);
        let start = self.text.ceil_char_boundary(offset - before.count());
        let end = self.text.floor_char_boundary(offset + after.count()).max(start);
        self.hit(at + start - offset, start..end)
    }

    fn hit(&self, at: usize, part: Range<usize>) -> Hit<'_> {
        Hit { range: at..at + part.len(), form: self, part, nesting: 0, is_piece: false }
    }
}

impl Hit<'_> {
    pub fn is_whole(&self) -> bool {
        self.part.len() == self.form.text.len()
    }

    /// Whether the hit reveals enough to be redacted. A part such as `sk-ant-api03-` occurs in many
    /// texts, and reveals nothing about the secret.
    fn reveals_secret(&self, any_part: bool) -> bool {
        let part = &self.form.text[self.part.clone()];
        let length = self.form.text.len();
        let least = (length / 8).clamp(MIN_PART_BYTES, MAX_SHARED_BYTES);
        let is_long = self.form.matching == Match::WholeOrPart && part.len() >= least;
        self.is_whole() || (is_long && (any_part || part.len() * 2 >= length || looks_random(part)))
    }
}

/// Whether a value is long enough to be looked for.
pub fn is_long_enough(value: &str) -> bool {
    let is_mixed = value.contains(char::is_alphabetic) && value.contains(char::is_numeric);
    value.len() >= if is_mixed { SEED_BYTES } else { MIN_WORD_BYTES }
}

/// Whether `text` has a long run of letters and digits that is not a plain word or number.
pub fn looks_random(text: &str) -> bool {
    runs(text).any(|run| {
        let has = |test: fn(&u8) -> bool| run.as_bytes().iter().skip(1).any(test);
        let kinds = [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit].map(has);
        run.len() >= MIN_WORD_BYTES && kinds.into_iter().filter(|&has| has).count() >= 2
    })
}

/// The runs of ASCII letters and digits in `text`.
pub fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric())
}

/// Appends a byte to a seed. A seed is the last six bytes that were read, as a number.
#[inline(always)]
fn next_seed(seed: u64, byte: u8) -> u64 {
    ((seed << 8) | byte as u64) & ((1 << (8 * SEED_BYTES)) - 1)
}

/// Returns a seed's word index and bit in the filter. The hash multiplies by 2^64 divided by the
/// golden ratio.
#[inline(always)]
fn filter_bit(seed: u64) -> (usize, u64) {
    let hash = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - FILTER_BITS);
    ((hash >> 6) as usize, 1 << (hash & 63))
}
