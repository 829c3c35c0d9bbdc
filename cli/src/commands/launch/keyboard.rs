//! Forwards keys to a session. The reader can be stopped, so that it does not consume the answers
//! to later questions.

use std::io;
use std::os::unix::net::UnixStream;
use std::thread;

use dynocap_client::SessionInput;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::error::{Error, Result};

const CHUNK_BYTES: usize = 16 << 10;
/// The forms of Ctrl-Z: plain, in Kitty's protocol (also with Caps Lock and Num Lock), and with
/// xterm's `modifyOtherKeys`. Ctrl-Z detaches, because the guest has no shell that could resume a
/// suspended harness.
const DETACH: [&[u8]; 6] = [
    b"\x1a",
    b"\x1b[122;5u",
    b"\x1b[122;69u",
    b"\x1b[122;133u",
    b"\x1b[122;197u",
    b"\x1b[27;5;122~",
];

/// Reads keys on a thread. Dropping the value stops the thread.
pub struct Keyboard {
    _stop: UnixStream,
    ended: oneshot::Receiver<()>,
}

impl Keyboard {
    pub fn start(input: SessionInput) -> Result<Self> {
        let (_stop, stopped) =
            UnixStream::pair().map_err(|cause| Error::io("Cannot read the terminal", cause))?;
        let (end, ended) = oneshot::channel();
        let runtime = Handle::current();
        thread::spawn(move || {
            while let Some(keys) = read(&stopped).filter(|keys| !DETACH.contains(&&keys[..])) {
                // If the call has ended, its response stream gives the error.
                runtime.block_on(input.send_keys(keys.into()));
            }
            let _ = end.send(());
        });
        Ok(Self { _stop, ended })
    }

    /// Resolves when the user detaches, or the terminal closes.
    pub async fn left(&mut self) {
        let _ = (&mut self.ended).await;
    }
}

fn read(stopped: &UnixStream) -> Option<Vec<u8>> {
    let (stdin, mut keys) = (io::stdin(), Vec::with_capacity(CHUNK_BYTES));
    loop {
        let mut waits = [PollFd::new(stopped, PollFlags::IN), PollFd::new(&stdin, PollFlags::IN)];
        let read = poll(&mut waits, None).and_then(|_| match waits[0].revents().is_empty() {
            true => rustix::io::read(&stdin, spare_capacity(&mut keys)),
            false => Ok(0),
        });
        match read {
            Err(Errno::INTR | Errno::AGAIN) => {}
            Ok(0) | Err(_) => return None,
            Ok(_) => return Some(keys),
        }
    }
}
