//! Connects blocking readers and writers, such as those of tar archives, to gRPC streams.

use std::future::ready;
use std::io::{self, BufWriter, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use dynocap_proto::Failure;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};
use tokio_util::sync::CancellationToken;

/// The most bytes that one gRPC message of a stream carries.
pub const CHUNK_BYTES: usize = 256 << 10;

/// The messages of a streaming request. The stream's type is hidden in a struct, because the compiler
/// cannot otherwise prove that a gRPC call which holds a closure or a trait object is `Send`.
pub struct Requests<T>(BoxStream<'static, T>);

impl<T> Requests<T> {
    pub fn new(messages: impl Stream<Item = T> + Send + 'static) -> Self {
        Self(messages.boxed())
    }
}

impl<T> Stream for Requests<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.poll_next_unpin(context)
    }
}

/// Starts `work` on a blocking thread.
pub fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = T> {
    let task = tokio::task::spawn_blocking(work);
    async { task.await.expect("the work does not panic") }
}

/// Runs `write` on a blocking thread. Returns a stream of the written chunks, and a future with the
/// result of `write`.
///
/// Dropping the stream ends `write` without an error. The stream is dropped when its call ends, and
/// the call's own error gives the cause.
pub fn write_chunks(
    write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
) -> (impl Stream<Item = Bytes> + Send, impl Future<Output = io::Result<()>>) {
    let (reader, writer) = tokio::io::duplex(CHUNK_BYTES);
    let mut to = BufWriter::with_capacity(CHUNK_BYTES, SyncIoBridge::new(writer));
    let written = blocking(move || match write(&mut to).and_then(|()| to.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    });
    let chunks = ReaderStream::with_capacity(reader, CHUNK_BYTES);
    (chunks.filter_map(|chunk| ready(chunk.ok())), written)
}

/// Runs `read` on a blocking thread, with `chunks` as its input. If `read` meets a failure of the
/// stream, that failure is returned in place of the result of `read`.
///
/// Dropping the future cuts the input short.
pub async fn read_chunks<T: Send + 'static>(
    chunks: impl Stream<Item = tonic::Result<Bytes>> + Send + 'static,
    read: impl FnOnce(&mut dyn Read) -> T + Send + 'static,
) -> Result<T, Failure> {
    let dropped = CancellationToken::new();
    let chunks = Box::pin(chunks.take_until(dropped.clone().cancelled_owned()));
    let _on_drop = dropped.drop_guard();
    let reading = blocking(move || {
        let mut failure = None;
        let chunks = chunks.map_err(|status| {
            io::Error::other(failure.get_or_insert(Failure::from(status)).clone())
        });
        let value = read(&mut SyncIoBridge::new(StreamReader::new(chunks)));
        failure.map_or(Ok(value), Err)
    });
    reading.await
}

#[cfg(test)]
mod tests {
    use dynocap_proto::ErrorCode;
    use futures::{FutureExt, stream};

    use super::*;

    #[tokio::test]
    async fn a_failure_of_the_stream_replaces_the_result_of_the_reader() {
        let failure = Failure::new(ErrorCode::NotFound, "No such file.", "Check the path.");
        let chunks = stream::iter([Ok("start".into()), Err(failure.clone().into())]);
        let read = read_chunks(chunks, |from| io::read_to_string(from).is_ok()).await;
        assert_eq!(read, Err(failure));
    }

    #[tokio::test]
    async fn dropping_the_future_ends_the_input_of_a_waiting_reader() {
        let (sender, length) = tokio::sync::oneshot::channel();
        let read = |from: &mut dyn Read| sender.send(io::copy(from, &mut io::sink()).unwrap());
        assert!(read_chunks(stream::pending(), read).now_or_never().is_none());
        assert_eq!(length.await, Ok(0));
    }

    #[tokio::test]
    async fn dropping_the_stream_ends_an_endless_writer() {
        let (chunks, written) = write_chunks(|to| io::copy(&mut io::repeat(0), to).map(drop));
        assert_eq!(chunks.take(2).count().await, 2);
        written.await.unwrap();
    }
}
