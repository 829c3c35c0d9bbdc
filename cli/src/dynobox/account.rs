//! `dynobox login`, `whoami` and `logout`.

use std::io::{self, IsTerminal, Write};

use dynobox_runner::report::upload::{Credential, token_page};
use dynobox_runner::text::note;
use dynobox_runner::token;
use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcsetattr,
};
use tokio::io::AsyncReadExt;

use super::{CommandError, Outcome};

const MAX_TOKEN_BYTES: usize = 8192;

/// Prints a command's result. An error is one line, without the file heading that other commands
/// print.
pub fn print_outcome(outcome: Result<String, CommandError>) -> Outcome {
    match &outcome {
        Ok(text) => writeln!(io::stdout(), "{text}")?,
        Err(stop) => note(&format!("error: {}", stop.message)),
    }
    Ok(outcome.is_ok())
}

pub async fn login() -> Result<String, CommandError> {
    let page = token_page()?;
    let typed = ask(&format!("Create a token at {page}\nPaste it here: ")).await?;
    let typed = typed.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    if typed.is_empty() {
        return Err(format!("No token was given. Create one at {page}").into());
    }
    let credential = Credential::pasted(typed)?;
    credential.identity().await?;
    credential.save().map_err(|error| format!("Cannot write {}: {error}.", token::FILE))?;
    Ok(format!("Saved token to {}{}", token::FILE, overridden()))
}

pub async fn whoami() -> Result<String, CommandError> {
    Ok(match Credential::find()?.identity().await?.email {
        Some(email) => format!("Authenticated as {email}"),
        None => "Authenticated, with a token that has no email".into(),
    })
}

pub fn logout() -> Result<String, CommandError> {
    let file = token::FILE;
    let removed = match token::remove().map_err(|e| format!("Cannot remove {file}: {e}."))? {
        true => format!("Removed {file}"),
        false => format!("There is no {file} to remove"),
    };
    Ok(removed + &overridden())
}

fn overridden() -> String {
    let words = |_| format!("\n{} is set, so commands still use that token.", token::VARIABLE);
    token::from_environment().map(words).unwrap_or_default()
}

/// Reads one line. A terminal shows a star for each character.
async fn ask(prompt: &str) -> io::Result<String> {
    let hidden = io::stdin().is_terminal().then(EchoGuard::start).transpose()?;
    let show = |text: &str| io::stdout().write_all(text.as_bytes()).and(io::stdout().flush());
    let echo = |text: &str| if hidden.is_some() { show(text) } else { Ok(()) };
    show(prompt)?;
    let (mut stdin, mut line) = (tokio::io::stdin(), Vec::new());
    while line.len() <= MAX_TOKEN_BYTES {
        match stdin.read_u8().await {
            // Enter, Ctrl-D, or the end of a pipe.
            Ok(b'\n' | b'\r' | 0x04) | Err(_) => {
                return show("\n").map(|()| String::from_utf8_lossy(&line).into());
            }
            Ok(0x08 | 0x7f) => line.pop().map_or(Ok(()), |_| echo("\x08 \x08"))?,
            Ok(byte) => echo("*").map(|()| line.push(byte))?,
        }
    }
    show("\n")?;
    Err(io::Error::other(format!("That is not a token: it has over {MAX_TOKEN_BYTES} bytes.")))
}

/// Holds the terminal's original settings while echo is off, and restores them when dropped. Ctrl-C
/// still works.
struct EchoGuard(Termios);

impl EchoGuard {
    fn start() -> io::Result<Self> {
        let original = tcgetattr(io::stdin())?;
        let mut quiet = original.clone();
        quiet.local_modes -= LocalModes::ECHO | LocalModes::ICANON;
        quiet.special_codes[SpecialCodeIndex::VMIN] = 1;
        tcsetattr(io::stdin(), OptionalActions::Now, &quiet)?;
        Ok(Self(original))
    }
}

impl Drop for EchoGuard {
    fn drop(&mut self) {
        // The call fails only if the terminal has hung up.
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
