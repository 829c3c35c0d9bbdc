//! Turns terminating signals into events, so that a program can clean up before it exits.

use futures::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::{Error, Result};

// These signals have the same numbers on macOS and on Linux, in the host and in the guest.
pub const HANGUP: u8 = 1;
pub const INTERRUPT: u8 = 2;
pub const QUIT: u8 = 3;
pub const PIPE: u8 = 13;
pub const TERMINATE: u8 = 15;

/// A set of caught signals. The signals stay caught until the program ends.
pub struct Signals(Vec<(u8, Signal)>);

impl Signals {
    pub fn catch(numbers: &[u8]) -> Result<Self> {
        let catch = |&number: &u8| Ok((number, listen(SignalKind::from_raw(number.into()))?));
        numbers.iter().map(catch).collect::<Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> u8 {
        let (_, which, _) = select_all(self.0.iter_mut().map(|(_, s)| Box::pin(s.recv()))).await;
        self.0[which].0
    }
}

pub fn listen(kind: SignalKind) -> Result<Signal> {
    signal(kind).map_err(|cause| Error::io("Cannot catch signals", cause))
}

/// Runs `work`, and drops it on Ctrl-C or SIGTERM. The drop removes the work's temporary files and
/// progress bar.
pub async fn interruptible<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut signals = Signals::catch(&[INTERRUPT, TERMINATE])?;
    tokio::select! {
        // Signals are checked first, so that a child killed by the same Ctrl-C is not reported as a
        // failure.
        biased;
        signal = signals.next() => Err(Error::signalled(signal)),
        outcome = work => outcome,
    }
}
