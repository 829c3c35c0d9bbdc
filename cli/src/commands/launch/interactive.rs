//! Connects a session to the user's terminal.

use bytes::Bytes;
use dynocap_client::{SessionEvent, SessionInput};
use dynocap_proto::v1::ExecExit;
use tokio::signal::unix::SignalKind;

use super::attachment::Attachment;
use super::keyboard::Keyboard;
use super::review;
use crate::commands::exec::pumps::pump_output;
use crate::commands::exec::terminal::{self, RawMode, Screen, TerminalOptions};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::interrupt::{HANGUP, INTERRUPT, QUIT, Signals, TERMINATE, listen};
use crate::output::safe::{Controls, ScreenOptions};
use crate::output::sandbox::label;
use crate::output::streams::Stream;
use crate::output::{note, print, safe, warn};

/// Resets the scrolling region, and moves the cursor below whatever the harness has drawn.
const TO_BOTTOM: &[u8] = b"\x1b[r\x1b[999H\r\n";
/// Resets whatever would hide or garble the list of changes: the scrolling region, the character
/// set, line wrapping and the text below the cursor. The cursor does not move.
const RESET_DISPLAY: &[u8] = b"\x1b7\x1b[r\x1b8\x1b(B\x0f\x1b[?7h\x1b[J";
const NOT_FOUND: i32 = 127;

pub async fn run(
    context: &Context,
    attachment: Attachment<'_>,
    options: TerminalOptions,
) -> Result {
    let (client, task, harness) =
        (attachment.client, attachment.task, safe::line(&attachment.session.label));
    let name = label(task);
    let mut signals = Signals::catch(&[INTERRUPT, TERMINATE, HANGUP, QUIT])?;
    let (raw_mode, screen) = (RawMode::enter()?, Screen);
    let outcome = tokio::select! {
        outcome = forward_streams(attachment, options) => outcome,
        // In raw mode, Ctrl-C reaches the guest as a key, so any signal is meant for this program.
        signal = signals.next() => Err(Error::signalled(signal)),
    };
    drop(screen);
    if !matches!(&outcome, Ok(Some(exit)) if exit.code <= 128) {
        let _ = Stream::Stdout.write(TO_BOTTOM);
    }
    let _ = Stream::Stdout.write(RESET_DISPLAY);
    drop(raw_mode);

    let Some(exit) = outcome? else {
        return print(format!(
            "{harness} is still running. Return to it with `dynocap attach {name}`."
        ));
    };
    note("");
    match (exit.code, exit.note.as_str()) {
        (0, "") => {}
        (NOT_FOUND, "") => warn(&format!(
            "{harness} needs a program that the runtime lacks. Add it with --with PACKAGE."
        )),
        (code, why) => warn(format!("{harness} exited with code {code}. {why}").trim_end()),
    }
    review::run(context, client, task).await?;
    match exit.code {
        0 => Ok(()),
        code => Err(Error::Exit(u8::try_from(code).unwrap_or(u8::MAX))),
    }
}

/// Forwards keys and output. Once all output is written, returns the harness's exit, or `None` if
/// the user detached.
async fn forward_streams(
    mut attachment: Attachment<'_>,
    options: TerminalOptions,
) -> Result<Option<ExecExit>> {
    let mut keyboard = Keyboard::start(attachment.call.input())?;
    let resizes = forward_resizes(attachment.call.input());
    let screen = ScreenOptions { deletes_images_at_end: true, ..options.screen() };
    let (output, written) = pump_output(Controls::Screen(screen));
    let receive = async move {
        loop {
            let event = tokio::select! {
                event = attachment.next() => event?,
                () = keyboard.left() => return Ok(None),
            };
            let bytes = match event {
                SessionEvent::Output(bytes) => bytes,
                SessionEvent::ExpiresAtUnix(end) => banner(&attachment.expiry_warning(end)),
                SessionEvent::Exit(exit) => return Ok(Some(exit)),
                _ => continue,
            };
            // If the writer has failed, `written` returns the error.
            let _ = output.send((Stream::Stdout, bytes)).await;
        }
    };
    let both = async { tokio::try_join!(async { Ok(receive.await) }, written)?.0 };
    tokio::select! {
        exit = both => exit,
        Err(error) = resizes => Err(error),
    }
}

async fn forward_resizes(input: SessionInput) -> Result {
    let mut resizes = listen(SignalKind::window_change())?;
    // The size is sent once at the start, in case the window changed while the session was
    // starting.
    while input.resize(terminal::size()).await && resizes.recv().await.is_some() {}
    Ok(())
}

/// Rings the bell and writes `text` over the top of the screen, where it stays until the harness
/// redraws.
fn banner(text: &str) -> Bytes {
    format!("\x07\x1b7\x1b[H\x1b[0;7;33m{}\x1b[K\x1b8", safe::line(text)).into()
}
