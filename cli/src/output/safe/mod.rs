//! Makes untrusted bytes safe for a terminal.
//!
//! For a patch or a log, only text and colour pass. That filter deliberately uses no terminal
//! parser, because a parser swallows the body of an OSC or DCS string, which would let a patch hide
//! lines from its reader. Every byte outside a short, complete CSI sequence is shown as text or as
//! an escape.
//!
//! A full-screen program needs more, so `screen` parses its output and passes what `allowed` lists.

mod allowed;
mod screen;

use std::fmt::Write;
use std::mem;

pub use screen::ScreenOptions;
use screen::Sequences;

const ESC: char = '\x1b';
/// The longest sequence that is buffered. Every real colour sequence is shorter.
const MAX_SEQUENCE: usize = 128;

/// How to treat control sequences such as cursor movement and erasing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Controls {
    /// Show them as escapes. This is for text that is being reviewed.
    Show,
    /// Drop them, and put a redrawn line on a new line. This is for a command's output.
    Drop,
    /// Pass on the sequences that affect only the screen. This is for a full-screen program.
    Screen(ScreenOptions),
}

/// Filters a stream, whose characters and sequences may be split between chunks.
pub struct Filter {
    controls: Controls,
    /// The first bytes of an incomplete UTF-8 character.
    partial: Vec<u8>,
    /// The start of an escape sequence, or a carriage return that a newline may follow.
    pending: String,
    coloured: bool,
    in_line: bool,
    /// The parser that is used instead of the three fields above under [`Controls::Screen`].
    sequences: Sequences,
    out: String,
}

impl Filter {
    pub fn new(controls: Controls) -> Self {
        let (partial, pending, sequences, out) = Default::default();
        Self { controls, partial, pending, coloured: false, in_line: false, sequences, out }
    }

    /// Filters a chunk, and returns the text that can be printed now.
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

    /// Returns the text that was held back, and a reset sequence if colours were used.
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

    /// Handles bytes that are not UTF-8. They never pass, because some are 8-bit forms of controls
    /// such as `ESC [`.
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
            // These parameters are followed by a palette index, or by red, green and blue.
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

/// Escapes a message, and keeps its newlines and tabs.
pub fn text(bytes: impl AsRef<[u8]>) -> String {
    escaped(bytes.as_ref(), &['\n', '\t'])
}

/// Escapes a name or a path, including any newline.
pub fn line(bytes: impl AsRef<[u8]>) -> String {
    escaped(bytes.as_ref(), &[])
}

/// Quotes words as a shell would need them, and escapes them onto one line.
pub fn command_line(words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let words = words.into_iter().map(|word| match shlex::bytes::try_quote(word.as_ref()) {
        Ok(quoted) => line(quoted),
        Err(_) => line(&word),
    });
    words.collect::<Vec<_>>().join(" ")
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

/// Whether the character is default-ignorable in Unicode, or a line separator. The two selectors
/// for an emoji's text and picture forms are exempt.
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

    /// Filters `input`, and checks that every chunk size gives the same result.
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
