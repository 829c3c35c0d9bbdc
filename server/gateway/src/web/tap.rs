//! Reports a message's body to an exchange's audience as it passes.

use std::io;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body as _;

use super::intercept::{Audience, Event};
use super::{Body, body_of};

/// One direction of an exchange. It reports exactly one end, even when it is dropped midway.
pub struct Tap {
    /// `None` once the end has been told.
    audience: Option<Audience>,
    data: fn(Bytes) -> Event,
    end: fn(Option<String>) -> Event,
}

impl Tap {
    pub fn request(audience: &Audience) -> Self {
        Self { audience: Some(audience.clone()), data: Event::RequestBody, end: Event::RequestEnd }
    }

    pub fn response(audience: &Audience) -> Self {
        Self {
            audience: Some(audience.clone()),
            data: Event::ResponseBody,
            end: Event::ResponseEnd,
        }
    }

    pub fn end(&mut self, error: Option<String>) {
        if let Some(audience) = self.audience.take() {
            audience.tell_end(&(self.end)(error));
        }
    }

    pub fn wrap(mut self, body: Body) -> Body {
        if body.is_end_stream() || self.audience.as_ref().is_none_or(Audience::is_empty) {
            self.end(None);
            return body;
        }
        body_of(futures::stream::unfold((self, body), |(mut tap, mut body)| async move {
            let frame = body.frame().await;
            tap.see(frame.as_ref(), body.is_end_stream()).await;
            Some((frame?, (tap, body)))
        }))
    }

    /// hyper stops polling after the last byte of a known length, so the end is told with it.
    async fn see(&mut self, frame: Option<&io::Result<hyper::body::Frame<Bytes>>>, is_last: bool) {
        match frame {
            Some(Ok(frame)) => {
                if let (Some(bytes), Some(audience)) = (frame.data_ref(), &self.audience) {
                    audience.tell((self.data)(bytes.clone())).await;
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
