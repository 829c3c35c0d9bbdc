//! Runs one command: forwards its streams and the user's signals, and returns its exit code.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::time::Duration;

use bytes::Bytes;
use dynocap_client::{Client, ExecEvent, ExecInput};
use dynocap_proto::ErrorCode;
use dynocap_proto::v1::{ExecExit, ExecStart};
use tokio::signal::unix::{Signal, SignalKind};
use tokio::time::sleep;

use super::pumps::{pump_output, pump_stdin};
use super::terminal::{self, RawMode, Screen};
use crate::error::{Error, Result};
use crate::interrupt::{HANGUP, INTERRUPT, QUIT, Signals, TERMINATE, listen};
use crate::output::safe::{Controls, ScreenOptions};
use crate::output::streams::Stream;
use crate::output::{time, warn};

/// How long a command has to exit after SIGTERM. A sender of SIGTERM usually does not send a second
/// signal.
const GRACE: Duration = Duration::from_secs(5);

pub struct Session {
    pub start: ExecStart,
    /// The terminal options, if the command runs on a pseudo-terminal.
    pub screen: Option<ScreenOptions>,
    pub reads_stdin: bool,
}

impl Session {
    /// Runs the command. On any return the call is dropped, and the daemon then kills the command's
    /// remaining processes.
    pub async fn run(self, client: &Client) -> Result {
        let (sandbox, timeout_ms) = (self.start.sandbox.clone(), self.start.timeout_ms);
        let is_raw = self.screen.is_some() && io::stdin().is_terminal();
        // SIGHUP is caught only in raw mode, so that `nohup` works.
        let caught: &[u8] =
            if is_raw { &[INTERRUPT, TERMINATE, HANGUP, QUIT] } else { &[INTERRUPT, TERMINATE] };
        let mut signals = Signals::catch(caught)?;
        let screen = self.screen.map(|_| Screen);
        let raw_mode = is_raw.then(RawMode::enter).transpose()?;

        let index = Cell::new(None);
        let watch_signals = async {
            let signal = signals.next().await;
            // In raw mode, Ctrl-C reaches the guest as a key, so any signal is meant for this
            // program.
            if let Some(index) = index.get().filter(|_| !is_raw) {
                let client = client.clone();
                // The call fails if the command has just ended. The command's exit then arrives
                // anyway.
                tokio::spawn(
                    async move { client.signal_exec(&sandbox, index, signal.into()).await },
                );
                tokio::select! {
                    second = signals.next() => return second,
                    () = sleep(GRACE), if signal == TERMINATE => {}
                }
            }
            signal
        };
        let exit = tokio::select! {
            exit = self.forward_streams(client, &index) => exit?,
            signal = watch_signals => return Err(Error::signalled(signal)),
        };
        drop(raw_mode);
        if let Some(screen) = screen.filter(|_| !exit.timed_out && exit.code <= 128) {
            screen.leave();
        }
        exit_result(&exit, timeout_ms)
    }

    /// Returns once the command has ended and all its output is written.
    async fn forward_streams(
        mut self,
        client: &Client,
        index: &Cell<Option<u32>>,
    ) -> Result<ExecExit> {
        let resizes = self.screen.map(|_| listen(SignalKind::window_change())).transpose()?;
        self.start.terminal = self.screen.map(|_| terminal::size());
        let (mut exec, mut input) = if self.reads_stdin {
            let (exec, input) = client.exec_with_input(self.start).await?;
            if let Some(resizes) = resizes {
                tokio::spawn(forward_resizes(resizes, input.clone()));
            }
            (exec, Some(input))
        } else {
            (client.exec(self.start, Bytes::new()).await?, None)
        };

        let (output, written) = pump_output(self.screen.map_or(Controls::Drop, Controls::Screen));
        let receive = async move {
            loop {
                let chunk = match exec.next().await? {
                    ExecEvent::Started(started) => {
                        index.set(Some(started.index));
                        // Stdin is read only after the command has started, so that a refused
                        // command consumes no input.
                        if let Some(input) = input.take() {
                            pump_stdin(input);
                        }
                        continue;
                    }
                    ExecEvent::Stdout(bytes) => (Stream::Stdout, bytes),
                    ExecEvent::Stderr(bytes) => (Stream::Stderr, bytes),
                    ExecEvent::Exit(exit) => return Ok(exit),
                };
                // If the writer has failed, `written` returns the error.
                let _ = output.send(chunk).await;
            }
        };
        // Output that arrived before a lost connection is still written. A failed write ends both
        // futures at once.
        let (exit, ()) = tokio::try_join!(async { Ok(receive.await) }, written)?;
        exit
    }
}

async fn forward_resizes(mut resizes: Signal, input: ExecInput) {
    while resizes.recv().await.is_some() && input.resize(terminal::size()).await {}
}

fn exit_result(exit: &ExecExit, timeout_ms: Option<u64>) -> Result {
    if !exit.note.is_empty() {
        warn(&exit.note);
    }
    match (exit.code, timeout_ms) {
        (_, Some(timeout_ms)) if exit.timed_out => Err(Error::new(
            ErrorCode::CommandTimeout,
            format!("The command timed out after {}.", time::duration(timeout_ms as i64 / 1000)),
            "Give it longer with --timeout SECONDS, or no deadline with --timeout 0.",
        )),
        (0, _) => Ok(()),
        (code, _) => Err(Error::Exit(u8::try_from(code).unwrap_or(u8::MAX))),
    }
}
