//! Reports the body of a request or response to the exchange's subscribers as it is streamed.

use std::io;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body as _;

use super::{Body, body_of};
use crate::intercept::{Event, Subscribers};

/// Reports one direction of an exchange. A tap sends exactly one end event, even if it is dropped
/// in the middle of the body.
pub struct Tap {
    /// `None` once the end event has been sent.
    subscribers: Option<Subscribers>,
    data: fn(Bytes) -> Event,
    end: fn(Option<String>) -> Event,
}

impl Tap {
    pub fn request(subscribers: &Subscribers) -> Self {
        Self {
            subscribers: Some(subscribers.clone()),
            data: Event::RequestBody,
            end: Event::RequestEnd,
        }
    }

    pub fn response(subscribers: &Subscribers) -> Self {
        Self {
            subscribers: Some(subscribers.clone()),
            data: Event::ResponseBody,
            end: Event::ResponseEnd,
        }
    }

    pub fn end(&mut self, error: Option<String>) {
        if let Some(subscribers) = self.subscribers.take() {
            subscribers.send_end(&(self.end)(error));
        }
    }

    pub fn wrap(mut self, body: Body) -> Body {
        if body.is_end_stream() || self.subscribers.as_ref().is_none_or(Subscribers::is_empty) {
            self.end(None);
            return body;
        }
        body_of(futures::stream::unfold((self, body), |(mut tap, mut body)| async move {
            let frame = body.frame().await;
            tap.report_frame(frame.as_ref(), body.is_end_stream()).await;
            Some((frame?, (tap, body)))
        }))
    }

    /// hyper stops polling a body of known length after its last byte, so the end event is sent
    /// together with the last frame.
    async fn report_frame(
        &mut self,
        frame: Option<&io::Result<hyper::body::Frame<Bytes>>>,
        is_last: bool,
    ) {
        match frame {
            Some(Ok(frame)) => {
                if let (Some(bytes), Some(subscribers)) = (frame.data_ref(), &self.subscribers) {
                    subscribers.send_event((self.data)(bytes.clone())).await;
                }
                if is_last || frame.is_trailers() {
                    self.end(None);
                }
            }
            Some(Err(error)) => self.end(Some(error.to_string())),
            None => self.end(None),
        }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.end(Some("the connection closed".to_owned()));
    }
}
