//! Threads that move a command's input and output, so that a stalled pipe never blocks signals.
//!
//! The queues are short, so a slow reader on either side slows the writer and memory use stays
//! small.

use std::{io, thread};

use bytes::Bytes;
use dynocap_client::ExecInput;
use rustix::buffer::spare_capacity;
use rustix::event::PollFlags;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use crate::error::{Error, Result};
use crate::interrupt::PIPE;
use crate::output::safe::Controls;
use crate::output::streams::{GuestStream, Stream, when_ready};
use crate::output::warn;

const QUEUE: usize = 4;
const CHUNK: usize = 256 << 10;

/// Sends stdin until the end of input. The thread is never joined, since the command may end first.
pub fn pump_stdin(input: ExecInput) {
    let runtime = Handle::current();
    thread::spawn(move || {
        let stdin = io::stdin();
        loop {
            let mut chunk = Vec::with_capacity(CHUNK);
            let read = || rustix::io::read(&stdin, spare_capacity(&mut chunk));
            match when_ready(&stdin, PollFlags::IN, read) {
                Ok(0) => break,
                Ok(_) if runtime.block_on(input.write(chunk.into())) => {}
                Ok(_) => return,
                // `nohup` leaves a stdin that is open for writing only.
                Err(cause) if cause.raw_os_error() == Some(libc::EBADF) => break,
                Err(cause) => break warn(&format!("Cannot read stdin: {cause}.")),
            }
        }
        runtime.block_on(input.close_stdin());
    });
}

/// Writes chunks in the order in which they are sent. The future resolves when a write fails, or
/// once the sender is dropped and everything is written.
pub fn pump_output(
    controls: Controls,
) -> (mpsc::Sender<(Stream, Bytes)>, impl Future<Output = Result>) {
    let (sender, mut chunks) = mpsc::channel::<(Stream, Bytes)>(QUEUE);
    let (ended, end) = oneshot::channel();
    thread::spawn(move || {
        let [mut stdout, mut stderr] =
            [Stream::Stdout, Stream::Stderr].map(|stream| GuestStream::new(stream, controls));
        let outcome =
            std::iter::from_fn(|| chunks.blocking_recv()).try_for_each(|chunk| match chunk {
                (Stream::Stdout, bytes) => stdout.write(&bytes),
                (Stream::Stderr, bytes) => stderr.write(&bytes),
            });
        drop((stdout, stderr));
        let _ = ended.send(outcome);
    });
    let written = async move {
        match end.await.expect("the output thread reports before it ends") {
            // A closed pipe cuts the command short, so the exit code is that of SIGPIPE.
            Err(Error::Exit(_)) => Err(Error::signalled(PIPE)),
            outcome => outcome,
        }
    };
    (sender, written)
}
