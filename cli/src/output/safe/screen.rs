//! Splits a full-screen program's output into text and whole escape sequences.
//!
//! A sequence is held until it ends, and is then passed on whole or dropped whole. The terminal
//! therefore never sees a partial sequence, and cannot split the stream differently from this
//! parser.

use std::mem;

use super::{ESC, MAX_SEQUENCE, allowed};

const BELL: char = '\x07';
const CANCEL: char = '\x18';
const SUBSTITUTE: char = '\x1a';
/// The longest string sequence, which is large enough for an inline image.
const MAX_STRING_BYTES: usize = 16 << 20;
const DELETE_IMAGES: &str = "\x1b_Ga=d\x1b\\";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ScreenOptions {
    pub may_set_clipboard: bool,
    /// Whether to delete Kitty images at the end. The images are drawn over text and stay, so they
    /// could cover later output.
    pub deletes_images_at_end: bool,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Text,
    /// After ESC.
    Escape,
    /// After `ESC [`.
    Control,
    /// In an OSC, DCS or other string. The value is the character that followed ESC.
    String(char),
    /// After an ESC inside a string. A backslash would now end the string.
    StringEscape(char),
}

#[derive(Default)]
pub struct Sequences {
    state: State,
    /// The current sequence without its introducer.
    body: String,
    /// The current sequence is too long or has a stray character, and will be dropped.
    is_malformed: bool,
    has_shown_images: bool,
}

impl Sequences {
    pub fn character(&mut self, character: char, options: ScreenOptions, out: &mut String) {
        match (self.state, character) {
            (State::String(kind), ESC) => self.state = State::StringEscape(kind),
            (State::String(']'), BELL) => self.end_string(']', "\x07", options, out),
            (State::StringEscape(kind), '\\') => self.end_string(kind, "\x1b\\", options, out),
            // The string is abandoned, and its ESC starts another sequence. So a sequence inside a
            // tmux or screen passthrough is checked like any other.
            (State::StringEscape(_), _) => {
                self.start(State::Escape);
                self.character(character, options, out);
            }
            (_, ESC) => self.start(State::Escape),
            (_, CANCEL | SUBSTITUTE) => self.start(State::Text),
            // Image encoders break their data into lines.
            (State::String(_), '\r' | '\n') => {}
            (State::String(_), _) => {
                self.is_malformed |= character.is_control();
                self.hold(character, MAX_STRING_BYTES);
            }
            // Terminals act on control characters even in the middle of a sequence.
            _ if character.is_control() => out.extend(allowed::control(character)),
            (State::Text, _) => out.push(character),
            (State::Escape, '[') if self.body.is_empty() => self.start(State::Control),
            // `ESC k` is the title string of screen and tmux.
            (State::Escape, ']' | 'P' | '_' | '^' | 'X' | 'k') if self.body.is_empty() => {
                self.start(State::String(character));
            }
            (State::Escape, ' '..='/') | (State::Control, ' '..='?') => {
                self.hold(character, MAX_SEQUENCE);
            }
            (State::Escape, _) => {
                self.hold(character, MAX_SEQUENCE);
                out.extend(self.end().and_then(|body| allowed::escape(&body)));
            }
            (State::Control, _) => {
                out.extend(self.end().and_then(|body| allowed::csi(&body, character)));
            }
        }
    }

    /// Ends the stream. An unfinished sequence is dropped.
    pub fn finish(self, options: ScreenOptions, out: &mut String) {
        if self.has_shown_images && options.deletes_images_at_end {
            out.push_str(DELETE_IMAGES);
        }
    }

    fn start(&mut self, state: State) {
        (self.state, self.is_malformed) = (state, false);
        self.body.clear();
    }

    fn hold(&mut self, character: char, max_bytes: usize) {
        self.is_malformed |= self.body.len() >= max_bytes;
        if !self.is_malformed {
            self.body.push(character);
        }
    }

    /// Ends the current sequence, and returns its body unless the sequence is malformed.
    fn end(&mut self) -> Option<String> {
        let body = (!self.is_malformed).then(|| mem::take(&mut self.body));
        self.start(State::Text);
        body
    }

    fn end_string(&mut self, kind: char, ending: &str, options: ScreenOptions, out: &mut String) {
        let Some(body) = self.end() else { return };
        let is_allowed = match kind {
            ']' => allowed::is_osc_allowed(&body, options.may_set_clipboard),
            'P' => allowed::is_sixel_image(&body),
            '_' => allowed::is_kitty_image(&body),
            _ => false,
        };
        if is_allowed {
            self.has_shown_images |= kind == '_';
            out.extend([ESC, kind]);
            out.extend([&body, ending]);
        } else if kind == ']' && allowed::is_notification(&body) {
            // A bell replaces the notification, so the user is alerted but no text from the guest
            // reaches the desktop.
            out.push(BELL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::filtered;
    use super::super::{Controls, Filter};
    use super::*;

    const COPY: &str = "\x1b]52;c;aGk=\x07";

    fn shown(input: impl AsRef<[u8]>) -> String {
        filtered(Controls::Screen(ScreenOptions::default()), input.as_ref())
    }

    /// The cases are separated by spaces, with `^` for ESC and `␣` for a space.
    fn cases(list: &str) -> impl Iterator<Item = String> {
        list.split_whitespace().map(|case| case.replace('^', "\x1b").replace('␣', " "))
    }

    #[test]
    fn what_a_full_screen_program_needs_passes_unchanged() {
        let drawing = "é👩\u{200d}💻 ^[H ^[2J ^[3J ^[10;20H ^[3A ^[K ^[2L ^[5b ^[2;20r ^[?69h ^[1;40s \
            ^7 ^8 ^M ^c ^[!p ^(0 ^(B ^[4h ^[?1049h ^[?25l ^[?2026h ^[5␣q ^[32;1;1;5;5$x";
        let colours = "^[m ^[1;38;5;8m ^[38:2::1:2:3m ^[4:3m ^[8m ^]12;#ff0000\x07 ^]112\x07";
        let input = "^[?1h ^= ^[?1000;1002;1006h ^[?1004h ^[?2004h ^[>1u ^[<u ^[=5;1u ^[?u \
            ^[>4;2m ^[>4m ^[?4m";
        let queries = "^[6n ^[c ^[>c ^[>0q ^[14t ^[16t ^[18t ^[?2026$p ^[8$p ^[?996n ^[?2031h ^[?2048h \
            ^]10;?\x07 ^]11;?^\\ ^]4;1;?;2;?\x07 ^[?2;1;0S";
        let strings = "^]0;✳␣title\x07 ^[22;0;0t ^[23;2t ^]8;id=1;https://a.test/b?c^\\ ^]8;;\x07 \
            ^]9;4;1;50\x07 ^P0;1q\"1;1;2;2#0;2;0;0;0#0~~$-^\\ ^_Ga=T,f=100,t=d,z=-1,m=1;aGk=^\\ \
            ^_Ga=d,d=I,i=3^\\ ^]1337;File=inline=1;width=50%;name=YQ==:aGk=\x07";
        for case in [drawing, colours, input, queries, strings].into_iter().flat_map(cases) {
            assert_eq!(shown(&case), case);
        }
        assert_eq!(shown("a\x07\x08\t\r\n\x0e\x0f"), "a\x07\x08\t\r\n\x0e\x0f");
    }

    #[test]
    fn what_reaches_beyond_the_screen_is_dropped() {
        let clipboard = "^]52;c;aGk=\x07 ^]52;c;?^\\ ^]052;c;?\x07 ^]5522;type=read;Lg==^\\ \
            ^[?5522h ^]1337;CopyToClipboard=\x07 ^]1337;Copy=:aGk=\x07 ^]50;CopyToClipboard=\x07";
        let files = "^]1337;File=name=YQ==:aGk=\x07 ^]1337;File=inline=1;inline=0:aGk=\x07 \
            ^]1337;RequestUpload=format=tgz\x07 ^]5113;ac=send;id=1^\\ ^_Ga=T,t=f;L2E=^\\ \
            ^_Gt=d,t=t;L2E=^\\ ^_Gt=s;L2E=^\\ ^]7;file://a/b\x07 ^]8;;file:///etc/passwd\x07 \
            ^]8;;ssh://a\x07 ^]46;log\x07 ^[?46h ^[5i ^[?1i ^[10i";
        let echoes = "^[21t ^[20t ^[021;0t ^P$qm^\\ ^P+q544e^\\ ^]50;?\x07 ^]3;?name\x07 \x05 ^Z \
            ^]21;word=?^\\ ^]22;?word^\\ ^]99;i=word:p=?;^\\ ^]1337;ReportVariable=YQ==\x07 \
            ^[1;1;1;1;9;9*y ^[?31337$p ^]4;1;word\x07 ^_Gi=word^\\ ^P0;1|17/6c73^\\";
        let others = "^[3;0;0t ^[8;9;9t ^[2t ^[24t ^[2h ^[12l ^[?2l ^[?3h ^[?38h ^%@ ^␣G ^[62;0\"p \
            ^]9;7;calc\x07 ^]1337;SetProfile=a\x07 ^P@kitty-cmd{}^\\ ^P1000p^\\ ^kname^\\ \
            ^]11;#000000\x07 ^]4;7;#000000\x07 ^[999999999b ^Xa^\\";
        for case in [clipboard, files, echoes, others].into_iter().flat_map(cases) {
            assert_eq!(shown(format!("a{case}b")), "ab", "{case:?}");
        }
        assert_eq!(shown("\x1b[?25;5522;2004h"), "\x1b[?25;2004h");
        assert_eq!(shown("\x1b]9;Waiting\x07\x1b]777;notify;a;b\x07"), "\x07\x07");
    }

    #[test]
    fn no_wrapping_or_encoding_gets_a_sequence_through() {
        for (input, expected) in [
            (format!("\x1bPtmux;\x1b{COPY}\x1b\\"), ""),
            (format!("\x1bP{COPY}\x1b\\"), ""),
            (format!("\x1b]0;a{COPY}"), ""),
            (format!("\x1b{COPY}]52;c;?\x07"), "]52;c;?\x07"),
            ("\x1b\0]52;c;?\x07\x1b[2\x7f1t\x1b[2\n1t".into(), "\n"),
            ("\x1b]0;a\u{9c}\u{9d}52;c;?\x07".into(), ""),
            ("\u{9d}52;c;?\u{9c}\u{9b}21t\u{90}$qm".into(), "52;c;?21t$qm"),
            // Some terminals start a ZMODEM transfer when they see these bytes.
            ("**\x18B00".into(), "**B00"),
            ("a\x1b]52;c;".into(), "a"),
        ] {
            assert_eq!(shown(&input), expected, "{input:?}");
        }
        assert_eq!(shown(b"\x9b21t\xc0\x9b[21t\xe2"), "\u{fffd}21t\u{fffd}\u{fffd}[21t\u{fffd}");
    }

    #[test]
    fn the_clipboard_can_be_opened_to_writes_and_never_to_reads() {
        let options = ScreenOptions { may_set_clipboard: true, ..Default::default() };
        let input = format!("\x1b]52;c;?\x07{COPY}\x1b]52;?\x07\x1b]52;c;aGk=;?\x07");
        assert_eq!(filtered(Controls::Screen(options), input.as_bytes()), COPY);
    }

    #[test]
    fn images_are_deleted_at_the_end_only_if_there_were_any() {
        let options = ScreenOptions { deletes_images_at_end: true, ..Default::default() };
        let ends = |input: &str| filtered(Controls::Screen(options), input.as_bytes());
        assert!(ends("\x1b_Ga=T;aGk=\x1b\\").ends_with(DELETE_IMAGES));
        assert_eq!(ends("text"), "text");
    }

    #[test]
    fn an_endless_string_is_not_held() {
        let mut filter = Filter::new(Controls::Screen(ScreenOptions::default()));
        filter.push(b"\x1bPq");
        filter.sequences.body.push_str(&"~".repeat(MAX_STRING_BYTES));
        let held = filter.sequences.body.len();
        assert_eq!(filter.push(b"~~~"), "");
        assert_eq!(filter.sequences.body.len(), held);
        assert_eq!(filter.push(b"\x1b\\after"), "after");
    }

    /// If dropping a sequence could join its neighbours into a new sequence, a second pass would
    /// give different output.
    #[test]
    fn the_output_of_any_mixture_passes_unchanged() {
        let pieces =
            ["\x1b", "[", "]", "P", "\\", "\x07", "\x18", "21t", "52;c;?", "0;", "m", "\u{9b}"];
        let once = |input: &str| {
            Filter::new(Controls::Screen(ScreenOptions::default())).push(input.as_bytes())
        };
        for number in 0..pieces.len().pow(5) {
            let piece = |place| pieces[number / pieces.len().pow(place) % pieces.len()];
            let output = once(&format!("\x1b{}", (0..5).map(piece).collect::<String>()));
            assert_eq!(once(&output), output);
            assert!(!output.contains("\x1b[21t") && !output.contains("\x1b]52"), "{output:?}");
        }
    }
}
