//! The user's terminal while a guest has it.

use std::io::{self, IsTerminal};

use dynocap_proto::v1::TerminalSize;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use crate::error::{Error, Result};
use crate::output::safe::ScreenOptions;
use crate::output::streams::Stream;

/// Leaves the alternate screen without moving the cursor, shows the cursor, and turns off mouse
/// and focus reports, bracketed paste, application keys and colours. Before that it ends a
/// synchronised update, reports of the colour scheme and the size, the two protocols for modified
/// keys, a link, and the cursor's colour.
const RESET: &[u8] =
    b"\x1b[?2026l\x1b[?2031l\x1b[?2048l\x1b[<u\x1b[>4m\x1b]8;;\x1b\\\x1b]112\x1b\\\
      \x1b[?1047l\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2004l\x1b[?1l\x1b>\x1b[0m";

/// What a guest may do through the terminal, beyond drawing on it.
#[derive(Clone, Copy, clap::Args)]
pub struct TerminalOptions {
    /// Let programs on the sandbox's terminal set your clipboard. They can never read it
    #[arg(long)]
    allow_clipboard: bool,
}

impl TerminalOptions {
    pub fn screen(self) -> ScreenOptions {
        ScreenOptions { may_set_clipboard: self.allow_clipboard, deletes_images_at_end: false }
    }
}

/// Passes every key on unread until it is dropped, which puts the terminal back.
pub struct RawMode {
    original: Termios,
}

impl RawMode {
    pub fn enter() -> Result<Self> {
        let enter = || {
            let original = tcgetattr(io::stdin())?;
            let mut raw = original.clone();
            raw.make_raw();
            tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
            Ok(Self { original })
        };
        enter().map_err(|cause| Error::io("Cannot set up the terminal", cause))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // A terminal that refuses these has hung up.
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.original);
    }
}

/// Undoes, when dropped, the modes that a program's output may have switched on.
pub struct Screen;

impl Screen {
    /// For a program that ended of its own accord, and so has undone its own settings.
    pub fn leave(self) {
        std::mem::forget(self);
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if Stream::Stdout.is_terminal() {
            let _ = Stream::Stdout.write(RESET);
        }
    }
}

pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

/// The window's size, or the classic one where there is no window.
pub fn size() -> TerminalSize {
    let window = tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(io::stdin())).ok();
    match window.filter(|window| window.ws_row > 0 && window.ws_col > 0) {
        Some(window) => TerminalSize { rows: window.ws_row.into(), columns: window.ws_col.into() },
        None => TerminalSize { rows: 24, columns: 80 },
    }
}
