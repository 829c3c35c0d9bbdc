//! A command's pipes or terminal.

use std::io;
use std::os::fd::OwnedFd;

use bytes::Bytes;
use dynocap_guest_protocol::TerminalSize;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{InputModes, OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::descriptor::watch;

const CHUNK_BYTES: usize = 64 << 10;
const END_OF_TRANSMISSION: u8 = 4;

/// The agent's ends of a command's pipes or terminal.
pub struct Stdio {
    pub input: Input,
    pub stdout: Output,
    pub stderr: Output,
    pub terminal: Option<Terminal>,
}

pub struct Terminal {
    master: OwnedFd,
    /// Kept open, or reading the master would report the end of output whenever the command closes
    /// the terminal for a moment.
    _slave: OwnedFd,
}

pub struct Input {
    fd: AsyncFd<OwnedFd>,
    is_terminal: bool,
    at_line_start: bool,
}

/// A command's stdout or stderr. Holds `None` once the stream has ended.
pub struct Output(Option<AsyncFd<OwnedFd>>);

impl Stdio {
    /// Opens a terminal if a size is given, and pipes otherwise. Returns the agent's ends, and the
    /// descriptors for the command's stdin, stdout and stderr.
    pub fn open(terminal: Option<TerminalSize>) -> io::Result<(Self, [OwnedFd; 3])> {
        terminal.map_or_else(Self::pipes, Self::terminal)
    }

    fn pipes() -> io::Result<(Self, [OwnedFd; 3])> {
        let pipe = || pipe_with(PipeFlags::CLOEXEC);
        let (stdin, stdout, stderr) = (pipe()?, pipe()?, pipe()?);
        let agent_ends = Self {
            input: Input::new(stdin.1, false)?,
            stdout: Output::new(stdout.0)?,
            stderr: Output::new(stderr.0)?,
            terminal: None,
        };
        Ok((agent_ends, [stdin.0, stdout.1, stderr.1]))
    }

    fn terminal(size: TerminalSize) -> io::Result<(Self, [OwnedFd; 3])> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags)?;
        unlockpt(&master)?;
        let slave = ioctl_tiocgptpeer(&master, flags)?;
        let mut modes = tcgetattr(&slave)?;
        modes.input_modes |= InputModes::IUTF8;
        tcsetattr(&slave, OptionalActions::Now, &modes)?;
        let child_fds = [slave.try_clone()?, slave.try_clone()?, slave.try_clone()?];
        let (input, stdout) = (master.try_clone()?, master.try_clone()?);
        let terminal = Terminal { master, _slave: slave };
        terminal.resize(size)?;
        let agent_ends = Self {
            input: Input::new(input, true)?,
            stdout: Output::new(stdout)?,
            stderr: Output(None),
            terminal: Some(terminal),
        };
        Ok((agent_ends, child_fds))
    }
}

impl Terminal {
    pub fn resize(&self, size: TerminalSize) -> io::Result<()> {
        let clamp = |value: u32| value.try_into().unwrap_or(u16::MAX);
        let (ws_row, ws_col) = (clamp(size.rows), clamp(size.columns));
        Ok(tcsetwinsize(&self.master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?)
    }
}

impl Input {
    fn new(fd: OwnedFd, is_terminal: bool) -> io::Result<Self> {
        Ok(Self { fd: watch(fd, Interest::WRITABLE)?, is_terminal, at_line_start: true })
    }

    pub async fn write(&mut self, mut data: &[u8]) -> io::Result<()> {
        self.at_line_start = matches!(data.last(), Some(b'\n' | b'\r'));
        while !data.is_empty() {
            let write = |fd: &OwnedFd| Ok(rustix::io::write(fd, data)?);
            data = &data[self.fd.async_io(Interest::WRITABLE, write).await?..];
        }
        Ok(())
    }

    pub async fn close(mut self) {
        // A terminal cannot be half closed, so send Ctrl-D. An unfinished line takes two: the first
        // ends the line, and the second ends the input.
        if self.is_terminal {
            let count = if self.at_line_start { 1 } else { 2 };
            let _ = self.write(&[END_OF_TRANSMISSION; 2][..count]).await;
        }
    }
}

impl Output {
    fn new(fd: OwnedFd) -> io::Result<Self> {
        Ok(Self(Some(watch(fd, Interest::READABLE)?)))
    }

    /// Waits for the next chunk, and returns `None` at the end. Cancelling the wait loses no data.
    pub async fn next(&mut self) -> Option<Bytes> {
        let chunk = self.0.as_ref()?.async_io(Interest::READABLE, read).await.unwrap_or_default();
        if chunk.is_empty() {
            self.0 = None;
        }
        self.0.is_some().then_some(chunk)
    }

    /// Returns a chunk if one can be read without waiting.
    pub fn try_next(&mut self) -> Option<Bytes> {
        let chunk = read(self.0.as_ref()?.get_ref()).ok()?;
        if chunk.is_empty() {
            self.0 = None;
        }
        self.0.is_some().then_some(chunk)
    }

    /// Reads and drops further output, so that background processes that write neither block nor
    /// die of SIGPIPE.
    pub fn discard(mut self) {
        if self.0.is_some() {
            tokio::spawn(async move { while self.next().await.is_some() {} });
        }
    }
}

fn read(fd: &OwnedFd) -> io::Result<Bytes> {
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
    rustix::io::read(fd, rustix::buffer::spare_capacity(&mut chunk))?;
    Ok(chunk.into())
}
