//! Finds secrets that JSON hides from a plain search, either behind escapes or spread over a
//! stream.
//!
//! Providers, and harnesses that forward a model's stream, send all pieces of a text under the same
//! key, such as `delta`, `content` or `partial_json`. Joining the values of each key therefore
//! finds a secret without knowing the format.

use std::collections::BTreeMap;

use super::index::{Form, Hit, Index, SEED_BYTES};
use super::literals::{self, Decoded, Literal};

/// The deepest nesting of JSON in JSON strings. For example, a recorded request holds tool output,
/// which may be a stream whose events hold JSON arguments.
const MAX_NESTING: usize = 5;

/// Returns the hits in `text`. The hits may overlap, and are not sorted.
pub fn find<'a>(index: &'a Index, text: &str) -> Vec<Hit<'a>> {
    find_nested(index, text, MAX_NESTING)
}

fn find_nested<'a>(index: &'a Index, text: &str, levels: usize) -> Vec<Hit<'a>> {
    let mut hits = index.find(text.as_bytes(), false);
    if levels == 0 || index.forms().next().is_none() {
        return hits;
    }
    let literals = literals::find(text);
    let strings: Vec<_> = literals.iter().map(|literal| (literal, literal.decode())).collect();
    for string in strings.iter().filter(|(literal, _)| literal.has_escapes()) {
        let inside = find_nested(index, &string.1.text, levels - 1);
        hits.extend(inside.into_iter().map(|hit| placed(hit, string)));
    }

    // Parallel tool calls are interleaved in a stream, so values are grouped by key and channel.
    // Some providers omit the index from some events, so values are also grouped by key alone.
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for string in strings.iter().filter(|(_, decoded)| !decoded.text.is_empty()) {
        let Literal { name, channel, .. } = *string.0;
        for channel in [None, Some(channel)] {
            groups.entry((name, channel)).or_default().push(string);
        }
    }
    let mut split: Vec<&Form> = Vec::new();
    for (&(name, channel), group) in groups.iter().filter(|(_, group)| group.len() > 1) {
        if channel.is_none() || group.len() < groups[&(name, None)].len() {
            for hit in find_across(index, group) {
                if !split.iter().any(|&form| std::ptr::eq(form, hit.form)) {
                    split.push(hit.form);
                }
                hits.push(hit);
            }
        }
    }

    // A harness may send the accumulated text with each piece. That text then ends in a prefix of
    // the secret.
    for form in split {
        for string @ (_, Decoded { text, .. }) in &strings {
            let prefix = form.prefix_ending_at(text, text.len(), SEED_BYTES);
            hits.extend(prefix.map(|hit| placed(hit, string)));
        }
    }
    hits
}

type JsonString<'a> = (&'a Literal<'a>, Decoded<'a>);

/// A hit for each piece of a secret that starts in one of the strings and ends in another.
fn find_across<'a>(index: &'a Index, strings: &[&JsonString]) -> Vec<Hit<'a>> {
    let (mut joined, mut starts) = (String::new(), Vec::new());
    for (_, decoded) in strings {
        starts.push(joined.len());
        joined += &decoded.text;
    }
    let holder = |offset| starts.partition_point(|&start| start <= offset) - 1;
    let mut pieces = Vec::new();
    for hit in index.find(joined.as_bytes(), true) {
        let (first, last) = (holder(hit.range.start), holder(hit.range.end - 1));
        for number in (first..=last).filter(|_| first < last) {
            let (string, offset) = (strings[number], starts[number]);
            let start = hit.range.start.max(offset);
            let end = hit.range.end.min(offset + string.1.text.len());
            let in_form = |at: usize| hit.part.start + (at - hit.range.start);
            let (range, part) = (start - offset..end - offset, in_form(start)..in_form(end));
            pieces.push(placed(Hit { range, part, is_piece: true, ..hit.clone() }, string));
        }
    }
    pieces
}

/// Converts a hit in a decoded string to a hit in the text that contains the string.
fn placed<'a>(hit: Hit<'a>, (literal, decoded): &JsonString) -> Hit<'a> {
    let nesting = hit.nesting + usize::from(literal.is_quoted);
    Hit { range: decoded.place(hit.range.clone()), nesting, ..hit }
}
