//! Takes secrets out of responses as they stream by.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::{HeaderMap, HeaderValue};
use hyper::body::Frame;
use memchr::memmem;

/// How long a framed protocol's message waits for more bytes before its end is let go.
const FRAMED_PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Replacement {
    /// Never empty, and fit for a header.
    pub from: Bytes,
    pub to: Bytes,
}

impl Replacement {
    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from }
    }
}

/// Replaces in one pass, so that nothing that was put in is searched again.
pub fn replace(replacements: &[Replacement], text: &[u8]) -> Vec<u8> {
    replace_until(replacements, text, text.len()).0
}

/// Replaces what starts before `limit`, and returns the output and how much input it covers.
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
    /// The end of the input so far, where a secret could have begun.
    held: Vec<u8>,
}

impl Scrubber {
    pub fn new(replacements: Vec<Replacement>) -> Self {
        Self { replacements, is_framed: false, held: Vec::new() }
    }

    /// For WebSockets and gRPC, whose messages state their length and may await a reply.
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
                tokio::time::timeout(FRAMED_PATIENCE, frames.next()).await.ok().flatten()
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

    /// What is held must not depend on whether it resembles a secret, or the cuts in the output
    /// would let a guest guess one byte by byte. No secret holds a byte that a header cannot.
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
    fn what_is_held_back_says_nothing_of_the_secret() {
        assert_eq!(scrubber("secret").push(b"guess: sec"), b"guess");
        assert_eq!(scrubber("secret").push(b"guess: sex"), b"guess");

        let mut scrubber = scrubber("secret");
        assert_eq!(scrubber.push(b"data: yes\n\n"), b"data: yes\n\n");
        assert_eq!(scrubber.push(b"a sec"), b"");
        assert_eq!(scrubber.push(b"ret, a se"), b"a #,");
        assert_eq!(scrubber.flush(), b" a se");
    }

    #[tokio::test]
    async fn a_framed_message_keeps_its_length_and_is_not_held_for_good() {
        let message = futures::stream::iter([Ok(Frame::data("secret yes".into()))]);
        let frames = scrubber("secret").framed().frames(message.chain(futures::stream::pending()));
        let parts: Vec<_> = frames.take(2).map(|f| f.unwrap().into_data().unwrap()).collect().await;
        assert_eq!(parts.concat(), b"****** yes");
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn the_cuts_make_no_difference(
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
