//! The contents of a session's terminal, kept so that they can be repainted on another terminal.

use std::collections::BTreeSet;
use std::num::NonZeroU16;
use std::panic::{AssertUnwindSafe, catch_unwind};

use dynocap_guest_protocol::TerminalSize;
use vt100::capture::{BasicFormattedCaptureRange, BasicFormattedCaptureState};

const HISTORY_ROWS: usize = 500;
const MAX_ROWS: u32 = 500;
const MAX_COLUMNS: u32 = 1000;
/// The length at which an escape string, such as a title, is cancelled. The parser buffers the
/// whole string, and a guest might never end it.
const MAX_STRING_BYTES: usize = 1 << 20;
const ESCAPE: u8 = 0x1b;
const CANCEL: u8 = 0x18;
/// Private modes that `vt100` does not track: focus reports, the wheel as arrow keys, grapheme
/// clusters, and reports of the colour scheme.
const PRIVATE_MODES: [u16; 4] = [1004, 1007, 2027, 2031];

pub struct Screen {
    parser: vt100::Parser<Modes>,
    since_escape: usize,
}

/// Settings that decide what the keyboard sends, such as whether Shift-Enter differs from Enter.
#[derive(Default)]
struct Modes {
    private: BTreeSet<u16>,
    kitty_keys: u16,
    modify_other_keys: u16,
}

impl Screen {
    pub fn new(size: TerminalSize) -> Self {
        let (rows, columns) = bounded(size);
        Self::blank(rows, columns)
    }

    fn blank(rows: NonZeroU16, columns: NonZeroU16) -> Self {
        let modes = Modes::default();
        let parser = vt100::Parser::new_with_callbacks(rows, columns, HISTORY_ROWS, modes);
        Self { parser, since_escape: 0 }
    }

    pub fn draw(&mut self, output: &[u8]) {
        let since = output.iter().rev().position(|&byte| byte == ESCAPE);
        self.since_escape = since.unwrap_or(self.since_escape + output.len());
        self.change(|parser| parser.process(output));
        if self.since_escape > MAX_STRING_BYTES {
            self.since_escape = 0;
            self.change(|parser| parser.process(&[CANCEL]));
        }
    }

    pub fn resize(&mut self, size: TerminalSize) {
        let (rows, columns) = bounded(size);
        self.change(|parser| parser.set_size(rows, columns));
    }

    /// Runs `change` on the parser. The input is untrusted, so a panic in the parser only clears
    /// the screen.
    fn change(&mut self, change: impl FnOnce(&mut vt100::Parser<Modes>)) {
        let (rows, columns) = self.parser.screen().size();
        if catch_unwind(AssertUnwindSafe(|| change(&mut self.parser))).is_err() {
            *self = Self::blank(rows, columns);
        }
    }

    /// Returns the output that gives a terminal of the same size this history, screen and modes.
    pub fn repaint(&self) -> String {
        let (screen, modes) = (self.parser.screen(), self.parser.callbacks());
        let mut paint = String::new();
        if screen.alternate_screen() {
            paint += "\x1b[?1049h";
        } else {
            // Print the history as lines, so that it scrolls into the terminal's own scrollback.
            let (mut lines, mut state) = (String::new(), BasicFormattedCaptureState::new());
            let all = BasicFormattedCaptureRange::Full(&mut state);
            screen
                .write_contents_formatted_basic(&mut lines, all)
                .expect("a String takes any text");
            paint += &format!("\x1b[?1047l\x1b[m\r{}", lines.replace('\n', "\r\n"));
        }
        paint += &screen.state_formatted();
        paint.extend(modes.private.iter().map(|mode| format!("\x1b[?{mode}h")));
        if modes.kitty_keys > 0 {
            paint += &format!("\x1b[<u\x1b[>{}u", modes.kitty_keys);
        }
        if modes.modify_other_keys > 0 {
            paint += &format!("\x1b[>4;{}m", modes.modify_other_keys);
        }
        paint
    }
}

fn bounded(size: TerminalSize) -> (NonZeroU16, NonZeroU16) {
    let within = |count: u32, most| NonZeroU16::new(count.clamp(2, most) as u16).expect("clamped");
    (within(size.rows, MAX_ROWS), within(size.columns, MAX_COLUMNS))
}

impl vt100::Callbacks for Modes {
    fn unhandled_csi(
        &mut self,
        _: &mut vt100::Screen,
        prefix: Option<u8>,
        _: Option<u8>,
        parameters: &[&[u16]],
        last: char,
    ) {
        let numbers: Vec<_> = parameters.iter().filter_map(|each| each.first().copied()).collect();
        let known = numbers.iter().filter(|mode| PRIVATE_MODES.contains(mode));
        match (prefix, last, &numbers[..]) {
            (Some(b'?'), 'h', _) => self.private.extend(known),
            (Some(b'?'), 'l', _) => self.private.retain(|mode| !numbers.contains(mode)),
            (Some(b'>'), 'u', [flags]) | (Some(b'='), 'u', [flags] | [flags, 1]) => {
                self.kitty_keys = *flags;
            }
            (Some(b'<'), 'u', _) => self.kitty_keys = 0,
            (Some(b'>'), 'm', [4, level @ ..]) => {
                self.modify_other_keys = level.first().copied().unwrap_or_default();
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: TerminalSize = TerminalSize { rows: 3, columns: 10 };

    fn showing(output: &str) -> Screen {
        let mut screen = Screen::new(SIZE);
        screen.draw(output.as_bytes());
        screen
    }

    #[test]
    fn a_repaint_gives_another_terminal_the_same_picture_and_modes() {
        let modes = "\x1b[?2004;1004;2031h\x1b[?2031l\x1b[>5u\x1b[>4;2m\x1b[?25l";
        for start in ["", "\x1b[?1049h"] {
            let first = showing(&format!("{start}{modes}one\r\n\x1b[31mtwo 日本\x1b[1;2H"));
            let second = showing(&first.repaint());
            let [before, after] = [&first, &second].map(|screen| screen.parser.screen());
            assert_eq!(after.state_formatted(), before.state_formatted());
            assert_eq!(after.contents(), "one\ntwo 日本");
            assert_eq!(after.alternate_screen(), !start.is_empty());
            assert!(second.repaint().ends_with("\x1b[?1004h\x1b[<u\x1b[>5u\x1b[>4;2m"));
        }
    }

    #[test]
    fn a_repaint_has_the_lines_that_scrolled_away() {
        let mut second = showing(&showing("1\r\n2\r\n3\r\n4\r\n5").repaint());
        assert_eq!(second.parser.screen().contents(), "3\n4\n5");
        second.parser.screen_mut().set_scrollback(HISTORY_ROWS);
        assert_eq!(second.parser.screen().contents(), "1\n2\n3");
    }

    #[test]
    fn an_endless_title_is_not_held() {
        let mut screen = showing("\x1b]0;");
        (0..MAX_STRING_BYTES >> 16).for_each(|_| screen.draw(&[b'x'; 1 << 16]));
        screen.draw(b"after");
        assert_eq!(screen.parser.screen().contents(), "after");
    }
}
