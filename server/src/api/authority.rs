//! Lets gRPC's C core, and so Python, Ruby, PHP and C++, use the Unix socket with default options.
//!
//! Those clients send the socket's percent-encoded path as `:authority`, and the `h2` crate resets a
//! stream whose authority has a `%`. The daemon has no use for the authority, so this module
//! overwrites the value as it is read. The length stays the same, which keeps both sides' tables of
//! compressed headers in step.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;
use tonic::transport::server::Connected;

const PREFACE_BYTES: usize = 24;
const FRAME_HEADER_BYTES: usize = 9;
const HEADERS_FRAME: u8 = 1;
/// The header's name as the C core writes it: a length and plain text. No valid header value has
/// these bytes, because the first is a line feed.
const NAME: &[u8] = b"\x0a:authority";

/// A connection that accepts any authority.
pub struct AnyAuthority {
    stream: UnixStream,
    frames: Frames,
}

/// The position in a client's stream of HTTP/2 frames.
struct Frames {
    header: Vec<u8>,
    /// The bytes before the next frame's header.
    payload_left: usize,
    field: Field,
}

/// The position in a frame's payload.
#[derive(Clone, Copy)]
enum Field {
    /// The rest of the frame is passed on unread.
    Other,
    /// This many bytes of `NAME` have been seen.
    Name(usize),
    Length,
    /// The second byte of a length above 126. A socket's path is too short to need a third.
    LongLength,
    /// This many bytes of the authority are left.
    Value(usize),
}

impl Frames {
    fn new() -> Self {
        Self { header: Vec::new(), payload_left: PREFACE_BYTES, field: Field::Other }
    }

    fn rewrite(&mut self, mut bytes: &mut [u8]) {
        while !bytes.is_empty() {
            let wanted = match self.payload_left {
                0 => FRAME_HEADER_BYTES - self.header.len(),
                left => left,
            };
            let part;
            (part, bytes) = bytes.split_at_mut(wanted.min(bytes.len()));
            if self.payload_left > 0 {
                self.payload_left -= part.len();
                if !matches!(self.field, Field::Other) {
                    self.field = part.iter_mut().fold(self.field, Field::advance);
                }
                continue;
            }
            self.header.extend_from_slice(part);
            if let [high, middle, low, kind, _, _, _, _, _] = self.header[..] {
                self.payload_left = u32::from_be_bytes([0, high, middle, low]) as usize;
                self.field = if kind == HEADERS_FRAME { Field::Name(0) } else { Field::Other };
                self.header.clear();
            }
        }
    }
}

impl Field {
    fn advance(self, byte: &mut u8) -> Self {
        match (self, *byte) {
            (Self::Name(seen), next) if next != NAME[seen] => Self::Name((next == NAME[0]).into()),
            (Self::Name(seen), _) if seen + 1 < NAME.len() => Self::Name(seen + 1),
            (Self::Name(_), _) => Self::Length,
            (Self::Length, length @ ..0x7f) => Self::Value(length.into()),
            (Self::Length, 0x7f) => Self::LongLength,
            (Self::LongLength, more @ ..0x80) => Self::Value(0x7f + usize::from(more)),
            (Self::Value(left @ 1..), _) => {
                *byte = b'x';
                Self::Value(left - 1)
            }
            _ => Self::Other,
        }
    }
}

impl AnyAuthority {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, frames: Frames::new() }
    }
}

impl Connected for AnyAuthority {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for AnyAuthority {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.frames.rewrite(&mut buffer.filled_mut()[start..]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for AnyAuthority {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A connection on which a DATA frame and a HEADERS frame each have an authority.
    fn connection(length: &[u8], in_data: &[u8], in_headers: &[u8]) -> Vec<u8> {
        let frame = |kind: u8, value: &[u8]| {
            let payload = [b"\x40", NAME, length, value, b"\x83\x86"].concat();
            [&[0, 0, payload.len() as u8, kind, 0, 0, 0, 0, 1], &payload[..]].concat()
        };
        let empty_settings = vec![0, 0, 0, 4, 0, 0, 0, 0, 0];
        [vec![0; PREFACE_BYTES], empty_settings, frame(0, in_data), frame(1, in_headers)].concat()
    }

    #[test]
    fn only_the_authority_changes_however_the_stream_is_split() {
        for (length, size) in [(&[20][..], 20), (&[0x7f, 3], 130)] {
            let (path, plain) = (vec![b'%'; size], vec![b'x'; size]);
            for read_size in 1..400 {
                let (mut bytes, mut frames) = (connection(length, &path, &path), Frames::new());
                bytes.chunks_mut(read_size).for_each(|chunk| frames.rewrite(chunk));
                assert_eq!(bytes, connection(length, &path, &plain));
            }
        }
    }
}
