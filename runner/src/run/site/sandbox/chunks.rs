//! Turns what a blocking writer writes into the messages of a call.

use std::io::{self, Write};

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

pub const CHUNK_BYTES: usize = 256 << 10;

/// Starts `write` on another thread. Returns what it writes, and how it ended.
pub fn chunks(
    write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
) -> (ReceiverStream<Bytes>, impl Future<Output = io::Result<()>>) {
    let (sender, receiver) = mpsc::channel(4);
    let writer = tokio::task::spawn_blocking(move || {
        let mut to = io::BufWriter::with_capacity(CHUNK_BYTES, Chunks(sender));
        write(&mut to).and_then(|()| to.flush())
    });
    (ReceiverStream::new(receiver), async { writer.await? })
}

struct Chunks(mpsc::Sender<Bytes>);

impl Write for Chunks {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let chunk = &data[..data.len().min(CHUNK_BYTES)];
        self.0
            .blocking_send(Bytes::copy_from_slice(chunk))
            .map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
