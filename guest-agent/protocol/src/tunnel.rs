//! A TCP connection carried by a pair of gRPC streams, as one byte stream.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{BoxStream, Stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::PollSender;
use tonic::Status;

const CHUNK_BYTES: usize = 64 * 1024;

/// One end of a tunnel. An empty chunk ends a direction, which distinguishes a half-closed
/// connection from a broken call.
pub struct Tunnel {
    incoming: BoxStream<'static, Result<Bytes, Status>>,
    unread: Bytes,
    read_all: bool,
    outgoing: PollSender<Bytes>,
    wrote_all: bool,
}

/// The sending half of a tunnel. A client needs this half to make the gRPC call, and the call then
/// returns the receiving half.
pub struct Outgoing(mpsc::Sender<Bytes>);

impl Outgoing {
    /// Returns the sending half, and the stream of chunks to pass to gRPC.
    pub fn new() -> (Self, ReceiverStream<Bytes>) {
        let (sender, receiver) = mpsc::channel(2);
        (Self(sender), ReceiverStream::new(receiver))
    }

    /// Makes a tunnel from this half and the stream of received chunks.
    pub fn join(
        self,
        incoming: impl Stream<Item = Result<Bytes, Status>> + Send + 'static,
    ) -> Tunnel {
        Tunnel {
            incoming: incoming.fuse().boxed(),
            unread: Bytes::new(),
            read_all: false,
            outgoing: PollSender::new(self.0),
            wrote_all: false,
        }
    }
}

impl Tunnel {
    /// Copies data in both directions, until both directions have ended or either fails.
    pub async fn carry(mut self, mut other: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        tokio::io::copy_bidirectional_with_sizes(&mut self, &mut other, CHUNK_BYTES, CHUNK_BYTES)
            .await
            .map(drop)
    }

    /// Like `carry`, but resets the TCP connection if the tunnel breaks, so that the peer does not
    /// mistake the break for a normal end.
    pub async fn carry_tcp(self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        self.carry(&mut stream).await.or_else(|error| stream.set_zero_linger().and(Err(error)))
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, chunk: &[u8]) -> Poll<io::Result<()>> {
        let sent = ready!(self.outgoing.poll_reserve(cx))
            .and_then(|()| self.outgoing.send_item(Bytes::copy_from_slice(chunk)));
        Poll::Ready(sent.map_err(|_| io::ErrorKind::BrokenPipe.into()))
    }
}

/// Tries IPv4 and then IPv6, because a server that binds "localhost" may be on either.
pub async fn connect_to_loopback(port: u16) -> io::Result<TcpStream> {
    match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
        Err(error) => TcpStream::connect((Ipv6Addr::LOCALHOST, port)).await.or(Err(error)),
        connected => connected,
    }
}

impl AsyncRead for Tunnel {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() && !self.read_all {
            let Some(Ok(chunk)) = ready!(self.incoming.poll_next_unpin(cx)) else {
                return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
            };
            self.read_all = chunk.is_empty();
            self.unread = chunk;
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let count = data.len().min(CHUNK_BYTES);
        if count > 0 {
            ready!(self.poll_send(cx, &data[..count]))?;
        }
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.wrote_all {
            ready!(self.poll_send(cx, &[]))?;
            self.wrote_all = true;
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    fn pair() -> (Tunnel, Tunnel) {
        let ((left, from_left), (right, from_right)) = (Outgoing::new(), Outgoing::new());
        (left.join(from_right.map(Ok)), right.join(from_left.map(Ok)))
    }

    #[tokio::test]
    async fn a_half_close_is_an_end_and_a_drop_is_a_reset() {
        let (mut left, mut right) = pair();
        left.write_all(b"question").await.unwrap();
        left.shutdown().await.unwrap();
        let mut question = String::new();
        right.read_to_string(&mut question).await.unwrap();
        assert_eq!(question, "question");

        right.write_all(b"ans").await.unwrap();
        drop(right);
        let mut answer = Vec::new();
        let error = left.read_to_end(&mut answer).await.unwrap_err();
        assert_eq!((&answer[..], error.kind()), (&b"ans"[..], io::ErrorKind::ConnectionReset));
    }
}
