//! The gateway's end of a guest's TCP connection.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use smoltcp::socket::tcp::{RecvError, Socket, State};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Flow;
use crate::lock;

/// Dropping the stream without a shutdown resets the connection, or refuses the connection if
/// `accept` was never called.
pub struct GuestStream(pub(super) Arc<Flow>);

impl GuestStream {
    pub fn accept(&self) {
        self.0.change(|stack| stack.syn_pending = false);
    }

    /// Runs `attempt` on the socket. The driver is woken only if the attempt is ready: the driver
    /// runs in the same task as the stream's user, so waking it every time would cause a busy loop.
    fn poll<T>(
        &self,
        attempt: impl FnOnce(&mut Socket<'static>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let result = attempt(lock(&self.0.stack).socket());
        if result.is_ready() {
            self.0.changed.notify_one();
        }
        result
    }
}

fn reset<T>() -> Poll<io::Result<T>> {
    Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()))
}

impl AsyncRead for GuestStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll(|socket| {
            let is_opening = socket.state() == State::SynReceived;
            if is_opening || (socket.may_recv() && !socket.can_recv()) {
                socket.register_recv_waker(cx.waker());
                return Poll::Pending;
            }
            match socket.recv(|unread| {
                let count = unread.len().min(buffer.remaining());
                (count, buffer.put_slice(&unread[..count]))
            }) {
                Ok(()) | Err(RecvError::Finished) => Poll::Ready(Ok(())),
                Err(RecvError::InvalidState) => reset(),
            }
        })
    }
}

impl AsyncWrite for GuestStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll(|socket| {
            let is_opening = socket.state() == State::SynReceived;
            if is_opening || (socket.may_send() && !socket.can_send()) {
                socket.register_send_waker(cx.waker());
                return Poll::Pending;
            }
            socket.send_slice(data).map_or_else(|_| reset(), |count| Poll::Ready(Ok(count)))
        })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(|socket| {
            if socket.state() == State::SynReceived {
                socket.register_send_waker(cx.waker());
                return Poll::Pending;
            }
            socket.close();
            Poll::Ready(Ok(()))
        })
    }
}

impl Drop for GuestStream {
    fn drop(&mut self) {
        self.0.change(|stack| (stack.syn_pending, stack.stream_dropped) = (false, true));
    }
}
