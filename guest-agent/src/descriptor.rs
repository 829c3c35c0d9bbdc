//! File descriptors: reading and writing them without blocking, and sending them to a socket.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tonic::transport::server::Connected;

/// Makes `fd` non-blocking and registers it with Tokio.
#[allow(unsafe_code)]
pub fn watch(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    rustix::io::ioctl_fionbio(&fd, true)?;
    // SAFETY: an `OwnedFd` keeps the same open descriptor for as long as the `AsyncFd` owns it.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}

/// Sends one or two descriptors. Makes only system calls, so it is safe after `vfork`.
pub fn send_descriptors(socket: impl AsFd, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// A serial port or a socket. Unlike Tokio's pipes, a connection still counts as ready after a
/// short read or write, because a port may have more data or more room.
pub struct Connection(AsyncFd<OwnedFd>);

impl Connection {
    /// Waits until `fd` has data to read, and then wraps it.
    pub async fn once_readable(fd: OwnedFd) -> io::Result<Self> {
        // Reads and writes must share one registration. Polling a virtio port collects the finished
        // buffers of both directions, and the interrupt for those buffers then wakes no other
        // waiter. Only the caller that polled learns that they are finished.
        let fd = watch(fd, Interest::READABLE | Interest::WRITABLE)?;
        fd.readable().await?.retain_ready();
        Ok(Self(fd))
    }
}

impl Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            let mut ready = ready!(self.0.poll_read_ready(context))?;
            if let Ok(outcome) = ready.try_io(|fd| read(fd.get_ref(), buffer)) {
                return Poll::Ready(outcome);
            }
        }
    }
}

/// Reads into `buffer` without zeroing it first. Zeroing would be wasted work, because a serial
/// port fills only one page for each read.
#[allow(unsafe_code)]
fn read(fd: &OwnedFd, buffer: &mut ReadBuf<'_>) -> io::Result<()> {
    // SAFETY: the kernel writes only initialised bytes.
    let length = rustix::io::read(fd, unsafe { buffer.unfilled_mut() })?.0.len();
    // SAFETY: the kernel has just written `length` bytes.
    unsafe { buffer.assume_init(length) };
    buffer.advance(length);
    Ok(())
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            let mut ready = ready!(self.0.poll_write_ready(context))?;
            if let Ok(outcome) = ready.try_io(|fd| Ok(rustix::io::write(fd, data)?)) {
                return Poll::Ready(outcome);
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
