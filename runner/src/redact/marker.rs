//! Makes the markers that replace secrets, and restores secrets from markers.
//!
//! A named marker is `__REDACTED_NAME__`. These suffixes may follow the name, in this order:
//!
//! - `_AS_BASE64A`: the secret was in this encoding.
//! - `_PART_6_12`: only this byte range of the secret was present. `END` means the secret's length.
//! - `_QUOTED_1`: the text was escaped for this many nested JSON strings.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use regex::bytes::{Captures, Regex};

use super::Edit;
use super::encodings::{ENCODINGS, json};
use super::index::Hit;

pub const START: &str = "__REDACTED_";
pub const UNNAMED: &str = "__REDACTED__";
/// An upper bound on the length of a marker without its name.
const MAX_BYTES_BESIDE_NAME: usize = 100;

/// A variable's name, without the characters that would need escaping in JSON or in a shell.
pub fn name(variable: &str) -> String {
    variable.replace(|c| !crate::text::is_id_char(c), "_")
}

pub fn named(name: &str, hit: &Hit) -> String {
    let (mut marker, Hit { form, part, nesting, .. }) = (format!("{START}{name}"), hit);
    if !form.encoding.is_empty() {
        marker += &format!("_AS_{}", form.encoding);
    }
    if !hit.is_whole() {
        let end = if part.end == form.text.len() { "END".into() } else { part.end.to_string() };
        marker += &format!("_PART_{}_{end}", part.start);
    }
    if *nesting > 0 && form.text.get(part.clone()).is_some_and(|text| json(text) != text) {
        marker += &format!("_QUOTED_{nesting}");
    }
    marker + "__"
}

/// Finds the markers whose name is in `names`, and restores their text.
pub struct Restorer<'a> {
    names: &'a BTreeMap<String, String>,
    /// The pattern is compiled when the first marker is seen, because most texts have no markers.
    pattern: OnceCell<Option<Regex>>,
}

impl<'a> Restorer<'a> {
    pub fn new(names: &'a BTreeMap<String, String>) -> Self {
        Self { names, pattern: OnceCell::new() }
    }

    /// The length of the longest possible marker.
    pub fn longest(&self) -> usize {
        self.names.keys().map(String::len).max().unwrap_or(0) + MAX_BYTES_BESIDE_NAME
    }

    pub fn edits(&self, text: &[u8]) -> Vec<Edit> {
        if self.names.is_empty() || memchr::memmem::find(text, START.as_bytes()).is_none() {
            return Vec::new();
        }
        let pattern = self.pattern.get_or_init(|| {
            let names = Vec::from_iter(self.names.keys().rev().map(|name| regex::escape(name)));
            let rest = r"(?:_AS_([A-Z\d]+))?(?:_PART_(\d+)_(\d+|END))?(?:_QUOTED_([1-5]))?__";
            Regex::new(&format!("(?-u){START}({}){rest}", names.join("|"))).ok()
        });
        let markers = pattern.iter().flat_map(|pattern| pattern.captures_iter(text));
        markers.filter_map(|found| Some((found.get(0)?.range(), self.original(&found)?))).collect()
    }

    fn original(&self, marker: &Captures) -> Option<String> {
        let group = |n| marker.get(n).and_then(|m| str::from_utf8(m.as_bytes()).ok()).unwrap_or("");
        let (_, encode) = ENCODINGS.iter().find(|(name, _)| *name == group(2))?;
        let text = encode(self.names.get(group(1))?);
        // A replay may have a shorter value than the recorded run had.
        let offset = |n, default| text.floor_char_boundary(group(n).parse().unwrap_or(default));
        let part = text.get(offset(3, 0)..offset(4, usize::MAX))?.to_owned();
        Some((0..group(5).parse().unwrap_or(0)).fold(part, |text, _| json(&text)))
    }
}
