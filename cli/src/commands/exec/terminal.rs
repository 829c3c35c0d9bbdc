//! Sets up and restores the user's terminal while a guest uses it.

use std::io::{self, IsTerminal};

use dynocap_proto::v1::TerminalSize;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use crate::error::{Error, Result};
use crate::output::safe::ScreenOptions;
use crate::output::streams::Stream;

/// The escape sequences that reset the terminal. The first line turns off synchronised updates,
/// colour scheme and size reports, both modified-key protocols, any open link and the cursor's
/// colour. The second line leaves the alternate screen without moving the cursor, shows the cursor,
/// and turns off mouse and focus reports, bracketed paste, application keys and colours.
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

/// Keeps the terminal in raw mode, which passes every key through. Dropping the value restores the
/// terminal.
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
        // The call fails only if the terminal has hung up.
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.original);
    }
}

/// A guard that, when dropped, resets the terminal modes that a program may have switched on.
pub struct Screen;

impl Screen {
    /// Skips the reset. Use this for a program that exited normally, and so has restored the modes
    /// itself.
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

/// The window's size, or 24 by 80 if there is no window.
pub fn size() -> TerminalSize {
    let window = tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(io::stdin())).ok();
    match window.filter(|window| window.ws_row > 0 && window.ws_col > 0) {
        Some(window) => TerminalSize { rows: window.ws_row.into(), columns: window.ws_col.into() },
        None => TerminalSize { rows: 24, columns: 80 },
    }
}
