//! Writes a guest's bytes to stdout and stderr: unchanged to a pipe, and filtered to a terminal.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::safe::{Controls, Filter};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub fn is_terminal(self) -> bool {
        match self {
            Self::Stdout => io::stdout().is_terminal(),
            Self::Stderr => io::stderr().is_terminal(),
        }
    }

    /// Writes the bytes. If the reader has closed the pipe, as `head` does, the command ends
    /// quietly.
    pub fn write(self, bytes: &[u8]) -> Result {
        let written = match self {
            Self::Stdout => write_all(io::stdout(), bytes),
            Self::Stderr => write_all(io::stderr(), bytes),
        };
        written.map_err(|cause| match cause.kind() {
            io::ErrorKind::BrokenPipe => Error::Exit(0),
            _ => Error::io("Cannot write the output", cause),
        })
    }
}

/// One stream of untrusted output. Dropping the stream resets the terminal's colours.
pub struct GuestStream {
    stream: Stream,
    filter: Option<Filter>,
}

impl GuestStream {
    pub fn new(stream: Stream, controls: Controls) -> Self {
        Self { stream, filter: stream.is_terminal().then(|| Filter::new(controls)) }
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result {
        match &mut self.filter {
            Some(filter) => self.stream.write(filter.push(bytes).as_bytes()),
            None => self.stream.write(bytes),
        }
    }
}

impl Drop for GuestStream {
    fn drop(&mut self) {
        if let Some(filter) = self.filter.take() {
            let _ = self.stream.write(filter.finish().as_bytes());
        }
    }
}

/// Writes without buffering. `io::stdout` is avoided, because it scans all data for newlines.
pub fn write_all(to: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let written = when_ready(&to, PollFlags::OUT, || rustix::io::write(&to, bytes))?;
        bytes = &bytes[written..];
    }
    Ok(())
}

/// Retries `call` until the descriptor is ready, as a blocking call would. Parent processes such as
/// Node leave shared descriptors non-blocking.
pub fn when_ready(
    descriptor: impl AsFd,
    ready: PollFlags,
    mut call: impl FnMut() -> rustix::io::Result<usize>,
) -> io::Result<usize> {
    loop {
        match call() {
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => match poll(&mut [PollFd::new(&descriptor, ready)], None) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(cause) => return Err(cause.into()),
            },
            outcome => return Ok(outcome?),
        }
    }
}
