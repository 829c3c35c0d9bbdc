//! Finds the JSON strings in a text, with their offsets.
//!
//! A JSON parser is not suitable. The text may be a stream of events, may be truncated, or may be a
//! program's output with some JSON in it. Redaction must also change nothing but the secret.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

/// A string that is a value, or the plain text of a server-sent event.
pub struct Literal<'a> {
    /// The object key under which the string, or the list that contains the string, appears.
    pub name: &'a str,
    /// The number of objects that enclose the string.
    pub depth: usize,
    /// A hash of the event's index fields. Strings that belong to the same text, choice or tool
    /// call have the same channel.
    pub channel: u64,
    /// False for the plain text of an event, which has no escapes.
    pub is_quoted: bool,
    /// Where `written` starts in the whole text.
    start: usize,
    written: &'a str,
}

pub fn find(text: &str) -> Vec<Literal<'_>> {
    let (mut scanner, mut start) = (Scanner::default(), 0);
    for line in text.split('\n') {
        scanner.read_line(line.trim_end_matches('\r'), start);
        start += line.len() + 1;
    }
    scanner.found
}

#[derive(Default)]
struct Scanner<'a> {
    found: Vec<Literal<'a>>,
    name: &'a str,
    depth: usize,
}

impl<'a> Scanner<'a> {
    fn read_line(&mut self, line: &'a str, start: usize) {
        let data = line.strip_prefix("data:").map(|data| data.strip_prefix(' ').unwrap_or(data));
        if let Some(data) = data.filter(|data| !data.trim_start().starts_with(['"', '{', '['])) {
            self.name = "";
            return self.add(data, start + line.len() - data.len(), false);
        }
        let (first, mut channel, mut at) = (self.found.len(), DefaultHasher::new(), 0);
        while let Some(skipped) = memchr::memchr3(b'"', b'{', b'}', &line.as_bytes()[at..]) {
            at += skipped + 1;
            match line.as_bytes()[at - 1] {
                b'{' => (self.name, self.depth) = ("", self.depth + 1),
                b'}' => (self.name, self.depth) = ("", self.depth.saturating_sub(1)),
                _ => at = self.read_string(line, at, start, &mut channel),
            }
        }
        self.found[first..].iter_mut().for_each(|literal| literal.channel = channel.finish());
    }

    /// Reads a string that starts at `at`, just after its quote. Returns the offset at which to
    /// continue.
    fn read_string(
        &mut self,
        line: &'a str,
        at: usize,
        line_start: usize,
        channel: &mut DefaultHasher,
    ) -> usize {
        let end = at + string_length(&line.as_bytes()[at..]);
        let (written, rest) = (&line[at..end], line.get(end + 1..).unwrap_or("").trim_start());
        match rest.bytes().next() {
            Some(b':') => {
                self.name = written;
                if written == "item_id" || written.ends_with("index") || written.ends_with("Index")
                {
                    rest.split([',', '}']).next().hash(channel);
                }
            }
            None | Some(b',' | b'}' | b']') => self.add(written, line_start + at, true),
            // The first quote did not open a JSON string, so the second quote may open one.
            Some(_) => return end,
        }
        line.len().min(end + 1)
    }

    fn add(&mut self, written: &'a str, start: usize, is_quoted: bool) {
        let (name, depth) = (self.name, self.depth);
        self.found.push(Literal { name, depth, channel: 0, is_quoted, start, written });
    }
}

/// The offset of the quote that ends a string, or the end of the line if the string is truncated.
fn string_length(bytes: &[u8]) -> usize {
    let mut at = 0;
    while let Some(skipped) = bytes.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if bytes[at + skipped] == b'"' {
            return at + skipped;
        }
        at += skipped + 2;
    }
    bytes.len()
}

/// An unescaped string, with a mapping from its offsets to offsets in the whole text.
pub struct Decoded<'a> {
    pub text: Cow<'a, str>,
    /// Pairs of an offset in `text` and the corresponding offset in the whole text. There is a pair
    /// for the start of the string and for the end of each escape.
    anchors: Vec<(usize, usize)>,
}

impl<'a> Literal<'a> {
    pub fn has_escapes(&self) -> bool {
        self.is_quoted && self.written.contains('\\')
    }

    pub fn decode(&self) -> Decoded<'a> {
        match self.has_escapes() {
            true => unescape(self.written, self.start),
            false => Decoded { text: self.written.into(), anchors: vec![(0, self.start)] },
        }
    }
}

impl Decoded<'_> {
    /// Maps a range of `text` to a range of the whole text.
    pub fn place(&self, range: Range<usize>) -> Range<usize> {
        let place = |offset| {
            let after = self.anchors.partition_point(|&(decoded, _)| decoded <= offset);
            let (decoded, written) = self.anchors[after - 1];
            written + (offset - decoded)
        };
        place(range.start)..place(range.end)
    }
}

/// Decodes JSON escapes, and leaves invalid escapes unchanged. `start` is the offset of `written`
/// in the whole text.
pub fn unescape(written: &str, start: usize) -> Decoded<'static> {
    let (mut text, mut anchors, mut rest) = (String::new(), vec![(0, start)], written);
    while let Some(at) = memchr::memchr(b'\\', rest.as_bytes()) {
        let (c, length) = escape(&rest[at..]).unwrap_or(('\\', 1));
        text.push_str(&rest[..at]);
        text.push(c);
        rest = &rest[at + length..];
        anchors.push((text.len(), start + written.len() - rest.len()));
    }
    Decoded { text: (text + rest).into(), anchors }
}

/// The character that the escape at the start of `text` stands for, and the escape's length.
fn escape(text: &str) -> Option<(char, usize)> {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let simple = match *text.as_bytes().get(1)? {
        b'u' => {
            let c = char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?.ok()?;
            return Some((c, 6 * c.len_utf16()));
        }
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        byte @ (b'"' | b'\\' | b'/') => byte.into(),
        _ => return None,
    };
    Some((simple, 2))
}
