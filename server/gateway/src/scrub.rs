//! Redacts secrets from responses while they are streamed.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::{HeaderMap, HeaderValue};
use hyper::body::Frame;
use memchr::memmem;

/// In a framed protocol, how long to wait for more input before sending the bytes held back.
const FRAMED_FLUSH_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Replacement {
    /// The bytes to search for. They are never empty, and are valid in an HTTP header.
    pub from: Bytes,
    pub to: Bytes,
}

impl Replacement {
    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from }
    }
}

/// Applies the replacements in one pass, so that inserted text is never searched again.
pub fn replace(replacements: &[Replacement], text: &[u8]) -> Vec<u8> {
    replace_until(replacements, text, text.len()).0
}

/// Replaces the matches that start before `limit`. Returns the output, and the number of input
/// bytes consumed.
fn replace_until(replacements: &[Replacement], text: &[u8], limit: usize) -> (Vec<u8>, usize) {
    let mut found: Vec<_> = (replacements.iter())
        .flat_map(|each| memmem::find_iter(text, &each.from).map(move |start| (start, each)))
        .filter(|&(start, _)| start < limit)
        .collect();
    found.sort_by_key(|&(start, each)| (start, std::cmp::Reverse(each.from.len())));
    let (mut output, mut done) = (Vec::with_capacity(text.len()), 0);
    for (start, each) in found {
        if start >= done {
            output.extend_from_slice(&text[done..start]);
            output.extend_from_slice(&each.to);
            done = start + each.from.len();
        }
    }
    let end = limit.max(done);
    output.extend_from_slice(&text[done..end]);
    (output, end)
}

pub struct Scrubber {
    replacements: Vec<Replacement>,
    is_framed: bool,
    /// The last bytes of the input, which are held back because a secret could start in them.
    held: Vec<u8>,
}

impl Scrubber {
    pub fn new(replacements: Vec<Replacement>) -> Self {
        Self { replacements, is_framed: false, held: Vec::new() }
    }

    /// Adapts the scrubber to WebSockets and gRPC. Their messages have a length prefix, so a secret
    /// is replaced by as many asterisks. A message may need a reply before more data comes, so held
    /// bytes are sent after `FRAMED_FLUSH_DELAY`.
    pub fn framed(mut self) -> Self {
        for each in &mut self.replacements {
            each.to = vec![b'*'; each.from.len()].into();
        }
        Self { is_framed: true, ..self }
    }

    pub fn headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            let scrubbed = HeaderValue::from_bytes(&replace(&self.replacements, value.as_bytes()));
            *value = scrubbed.unwrap_or(HeaderValue::from_static(""));
        }
    }

    pub fn frames(
        self,
        frames: impl Stream<Item = io::Result<Frame<Bytes>>> + Send + 'static,
    ) -> impl Stream<Item = io::Result<Frame<Bytes>>> + Send {
        let state = (self, frames.fuse().boxed());
        futures::stream::unfold(state, |(mut scrubber, mut frames)| async move {
            let next = if scrubber.is_framed && !scrubber.held.is_empty() {
                tokio::time::timeout(FRAMED_FLUSH_DELAY, frames.next()).await.ok().flatten()
            } else {
                frames.next().await
            };
            let data = |bytes: Vec<u8>| (!bytes.is_empty()).then(|| Ok(Frame::data(bytes.into())));
            let output = match next.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(bytes))) => [data(scrubber.push(&bytes)), None],
                Some(Ok(Err(mut trailers))) => {
                    trailers.trailers_mut().into_iter().for_each(|all| scrubber.headers(all));
                    [data(scrubber.flush()), Some(Ok(trailers))]
                }
                Some(Err(error)) => [Some(Err(error)), None],
                None if scrubber.held.is_empty() => return None,
                None => [data(scrubber.flush()), None],
            };
            Some((futures::stream::iter(output.into_iter().flatten()), (scrubber, frames)))
        })
        .flatten()
    }

    /// Adds input, and returns the output that is safe to send.
    ///
    /// The amount held back must not depend on whether the bytes resemble a secret. Otherwise a
    /// guest could guess a secret byte by byte from where the output is split. Bytes up to a
    /// control character can be sent at once, because a secret contains only bytes that are valid
    /// in a header.
    fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(bytes);
        let text = &self.held;
        let longest = self.replacements.iter().map(|each| each.from.len()).max().unwrap_or(1);
        let tail = text.iter().rev().take(longest - 1);
        let limit = text.len() - tail.take_while(|&&b| b == b'\t' || !b.is_ascii_control()).count();
        let (output, done) = replace_until(&self.replacements, text, limit);
        self.held.drain(..done);
        output
    }

    fn flush(&mut self) -> Vec<u8> {
        replace(&self.replacements, &std::mem::take(&mut self.held))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn scrubber(secret: &str) -> Scrubber {
        Scrubber::new(vec![Replacement { from: secret.to_owned().into(), to: "#".into() }])
    }

    #[test]
    fn the_amount_held_back_does_not_reveal_the_secret() {
        assert_eq!(scrubber("secret").push(b"guess: sec"), b"guess");
        assert_eq!(scrubber("secret").push(b"guess: sex"), b"guess");

        let mut scrubber = scrubber("secret");
        assert_eq!(scrubber.push(b"data: yes\n\n"), b"data: yes\n\n");
        assert_eq!(scrubber.push(b"a sec"), b"");
        assert_eq!(scrubber.push(b"ret, a se"), b"a #,");
        assert_eq!(scrubber.flush(), b" a se");
    }

    #[tokio::test]
    async fn a_framed_message_keeps_its_length_and_is_flushed_without_more_input() {
        let message = futures::stream::iter([Ok(Frame::data("secret yes".into()))]);
        let frames = scrubber("secret").framed().frames(message.chain(futures::stream::pending()));
        let parts: Vec<_> = frames.take(2).map(|f| f.unwrap().into_data().unwrap()).collect().await;
        assert_eq!(parts.concat(), b"****** yes");
    }

    proptest! {
        #![proptest_config(crate::seeded_config(2000))]

        #[test]
        fn the_output_does_not_depend_on_how_the_input_is_split(
            secret in "[ab]{2,5}",
            chunks in prop::collection::vec("[aabb\n]{0,6}", 0..8),
        ) {
            let mut scrubber = scrubber(&secret);
            let mut output: Vec<_> = chunks.iter().flat_map(|c| scrubber.push(c.as_bytes())).collect();
            output.extend(scrubber.flush());
            prop_assert_eq!(output, chunks.concat().replace(&secret, "#").into_bytes());
        }
    }
}
