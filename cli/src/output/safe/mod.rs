//! Makes untrusted bytes safe for a terminal.
//!
//! For a patch or a log, text and colour pass, and nothing else acts. That does not use a terminal
//! parser, on purpose. A parser swallows the body of an OSC or DCS string, which would let a patch
//! hide lines from its reader. Every byte that is not a short, whole CSI sequence is either text or
//! is shown as an escape.
//!
//! A full-screen program needs more, so `screen` parses its output and passes what is `allowed`.

mod allowed;
mod screen;

use std::fmt::Write;
use std::mem;

pub use screen::ScreenOptions;
use screen::Sequences;

const ESC: char = '\x1b';
/// Longer than any real colour sequence.
const MAX_SEQUENCE: usize = 128;

/// What becomes of cursor movement, erasing and the like.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Controls {
    /// Shown as escapes, for text that is being reviewed.
    Show,
    /// Left out, for a command's output. A line that is redrawn goes on a new line.
    Drop,
    /// Passed on, for a full-screen program, unless they would reach beyond the screen.
    Screen(ScreenOptions),
}

/// Filters a stream, whose characters and sequences may be split between chunks.
pub struct Filter {
    controls: Controls,
    /// The start of a character.
    partial: Vec<u8>,
    /// The start of an escape sequence, or a carriage return that a newline may follow.
    pending: String,
    coloured: bool,
    in_line: bool,
    /// Takes the place of the three fields above under [`Controls::Screen`].
    sequences: Sequences,
    out: String,
}

impl Filter {
    pub fn new(controls: Controls) -> Self {
        let (partial, pending, sequences, out) = Default::default();
        Self { controls, partial, pending, coloured: false, in_line: false, sequences, out }
    }

    /// What can be printed so far.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        let bytes = [&mem::take(&mut self.partial), bytes].concat();
        let mut chunks = bytes.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            chunk.valid().chars().for_each(|character| self.character(character));
            let is_cut = str::from_utf8(chunk.invalid()).is_err_and(|e| e.error_len().is_none());
            if is_cut && chunks.peek().is_none() {
                self.partial = chunk.invalid().to_vec();
            } else {
                self.invalid(chunk.invalid());
            }
        }
        mem::take(&mut self.out)
    }

    /// What was held back, and a reset if colours were used.
    pub fn finish(mut self) -> String {
        let partial = mem::take(&mut self.partial);
        self.invalid(&partial);
        self.flush_pending();
        if let Controls::Screen(options) = self.controls {
            self.sequences.finish(options, &mut self.out);
        }
        if self.coloured {
            self.out.push_str("\x1b[0m");
        }
        self.out
    }

    /// Bytes that are not UTF-8 never pass, since some are 8-bit forms of `ESC [` and its like.
    fn invalid(&mut self, bytes: &[u8]) {
        match self.controls {
            _ if bytes.is_empty() => {}
            Controls::Screen(_) => self.character(char::REPLACEMENT_CHARACTER),
            Controls::Show | Controls::Drop => {
                self.flush_pending();
                escape_bytes(bytes, &mut self.out);
            }
        }
    }

    fn character(&mut self, character: char) {
        if let Controls::Screen(options) = self.controls {
            return self.sequences.character(character, options, &mut self.out);
        }
        let in_csi = self.pending.starts_with("\x1b[") && self.pending.len() < MAX_SEQUENCE;
        match (self.pending.as_str(), character) {
            ("\r", '\n') => {
                self.pending.clear();
                self.out.push_str("\r\n");
                self.in_line = false;
            }
            ("\r", '\r') if self.controls == Controls::Drop => {}
            ("\x1b", '[') => self.pending.push(character),
            (_, ' '..='?') if in_csi => self.pending.push(character),
            (_, '@'..='~') if in_csi => self.end_sequence(character),
            _ => {
                self.flush_pending();
                if matches!(character, ESC | '\r') {
                    self.pending.push(character);
                } else {
                    self.in_line = character != '\n';
                    escape(character, &['\n', '\t'], &mut self.out);
                }
            }
        }
    }

    fn end_sequence(&mut self, last: char) {
        let is_colour = last == 'm' && is_colour(&self.pending[2..]);
        self.pending.push(last);
        if is_colour {
            self.coloured = true;
            self.out.push_str(&self.pending);
        }
        if is_colour || self.controls == Controls::Drop {
            self.pending.clear();
        }
        self.flush_pending();
    }

    fn flush_pending(&mut self) {
        if self.pending == "\r" && self.controls == Controls::Drop {
            self.out.extend(mem::take(&mut self.in_line).then_some('\n'));
        } else {
            self.pending.chars().for_each(|character| escape(character, &[], &mut self.out));
        }
        self.pending.clear();
    }
}

/// Whether these SGR parameters are well formed and do not conceal text.
fn is_colour(parameters: &str) -> bool {
    if !parameters.bytes().all(|byte| byte.is_ascii_digit() || b";:".contains(&byte)) {
        return false;
    }
    let mut parameters = parameters.split(';').map(|number| number.trim_start_matches('0'));
    while let Some(parameter) = parameters.next() {
        match parameter {
            // The numbers after these are a palette index, or red, green and blue.
            "38" | "48" | "58" => match parameters.next() {
                Some("5") => _ = parameters.next(),
                Some("2") => _ = parameters.nth(2),
                _ => return false,
            },
            _ if parameter.split(':').next() == Some("8") => return false,
            _ => {}
        }
    }
    true
}

/// A message, which may span lines.
pub fn text(bytes: impl AsRef<[u8]>) -> String {
    escaped(bytes.as_ref(), &['\n', '\t'])
}

/// A name or a path, which must stay on its line.
pub fn line(bytes: impl AsRef<[u8]>) -> String {
    escaped(bytes.as_ref(), &[])
}

fn escaped(bytes: &[u8], allowed: &[char]) -> String {
    let mut out = String::new();
    for chunk in bytes.utf8_chunks() {
        chunk.valid().chars().for_each(|character| escape(character, allowed, &mut out));
        escape_bytes(chunk.invalid(), &mut out);
    }
    out
}

fn escape(character: char, allowed: &[char], out: &mut String) {
    if allowed.contains(&character) || !(character.is_control() || is_invisible(character)) {
        out.push(character);
    } else if character.is_ascii() {
        out.extend((character as u8).escape_ascii().map(char::from));
    } else {
        out.extend(character.escape_unicode());
    }
}

fn escape_bytes(bytes: &[u8], out: &mut String) {
    write!(out, "{}", bytes.escape_ascii()).expect("a String takes any text");
}

/// Unicode's default-ignorable characters and line separators, but for the two selectors that
/// choose between an emoji's text and picture forms.
fn is_invisible(character: char) -> bool {
    matches!(
        u32::from(character),
        0xad | 0x34f
            | 0x61c
            | 0x115f..=0x1160
            | 0x17b4..=0x17b5
            | 0x180b..=0x180f
            | 0x200b..=0x200f
            | 0x2028..=0x202e
            | 0x2060..=0x206f
            | 0x3164
            | 0xfe00..=0xfe0d
            | 0xfeff
            | 0xffa0
            | 0xfff0..=0xfffb
            | 0x1bca0..=0x1bca3
            | 0x1d173..=0x1d17a
            | 0xe0000..=0xe0fff
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Also checks that no way of cutting the input changes the result.
    pub fn filtered(controls: Controls, input: &[u8]) -> String {
        let mut results = (1..=input.len()).map(|size| {
            let mut filter = Filter::new(controls);
            input.chunks(size).map(|chunk| filter.push(chunk)).collect::<String>()
                + &filter.finish()
        });
        let first = results.next().unwrap();
        results.for_each(|other| assert_eq!(other, first));
        first
    }

    #[test]
    fn text_and_colour_pass() {
        let input = "é\t😀\r\n\x1b[1;38;5;8mgrey\x1b[48;2;8;8;8m\x1b[m\n";
        assert_eq!(filtered(Controls::Show, input.as_bytes()), format!("{input}\x1b[0m"));
    }

    #[test]
    fn everything_else_is_shown_as_an_escape() {
        for (input, shown) in [
            (&b"\x1b]52;c;aGk=\x07"[..], r"\x1b]52;c;aGk=\x07"),
            (b"\x1bPhidden\x1b\\", r"\x1bPhidden\x1b\"),
            (b"\x1b[2J\x1b[6n\x1b[>4;2m", r"\x1b[2J\x1b[6n\x1b[>4;2m"),
            (b"\x1b[1;08msecret", r"\x1b[1;08msecret"),
            (b"bad\rgood\x08", r"bad\rgood\x08"),
            ("\u{9b}2J a\u{202e}b\u{200b}".as_bytes(), r"\u{9b}2J a\u{202e}b\u{200b}"),
            (b"\xff\x1b\xff[2J\xe2\x82", r"\xff\x1b\xff[2J\xe2\x82"),
            (b"\x1b[31", r"\x1b[31"),
        ] {
            assert_eq!(filtered(Controls::Show, input), shown);
        }
    }

    #[test]
    fn a_progress_meter_becomes_lines() {
        assert_eq!(filtered(Controls::Drop, b"\r1%\r\x1b[K2%\r\r\n\x1b[2Aok"), "1%\n2%\r\nok");
    }

    #[test]
    fn an_endless_sequence_is_not_held() {
        let input = format!("\x1b[{}", "1;".repeat(1000));
        assert!(Filter::new(Controls::Drop).push(input.as_bytes()).len() >= input.len());
    }

    #[test]
    fn a_name_stays_on_its_line_and_has_no_colour() {
        assert_eq!(line(b"a\n\x1b[31m\xff"), r"a\n\x1b[31m\xff");
    }
}
