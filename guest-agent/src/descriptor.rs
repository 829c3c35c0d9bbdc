//! File descriptors that are read and written without blocking.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tonic::transport::server::Connected;

#[allow(unsafe_code)]
pub fn watch(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    rustix::io::ioctl_fionbio(&fd, true)?;
    // SAFETY: an `OwnedFd` stays open and the same for as long as the `AsyncFd` owns it.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}

/// A serial port or a socket. Unlike with Tokio's pipes, a short read or write does not end its
/// readiness: a port may have more.
pub struct Connection(AsyncFd<OwnedFd>);

impl Connection {
    pub async fn once_readable(fd: OwnedFd) -> io::Result<Self> {
        // Both directions must share one registration. Polling a virtio port takes the finished
        // buffers of both, and their interrupt then wakes nobody: only that poll learns of them.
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

/// Does not zero the buffer first, as a port fills only a page of it.
#[allow(unsafe_code)]
fn read(fd: &OwnedFd, buffer: &mut ReadBuf<'_>) -> io::Result<()> {
    // SAFETY: the kernel writes only initialised bytes.
    let length = rustix::io::read(fd, unsafe { buffer.unfilled_mut() })?.0.len();
    // SAFETY: it has just written this many.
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
