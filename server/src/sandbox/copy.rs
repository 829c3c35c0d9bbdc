//! Relays tar archives into and out of a running sandbox.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use dynocap_guest_protocol::{CopyInRequest, CopyOutRequest, copy_in_request::Part};
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Code;

use super::Sandbox;
use crate::error::{Error, Result};
use crate::guest::{self, GuestError};

impl Sandbox {
    pub async fn copy_in(&self, path: Bytes, tar: impl Stream<Item = Result<Bytes>>) -> Result<()> {
        // Check the phase and set the flag under one lock, so that a finish which has stopped new
        // work always sees this copy.
        let mut agent = {
            let state = self.state.lock().unwrap();
            let running = state.require_running("copy into")?;
            running.copied_into.store(true, Ordering::SeqCst);
            running.agent_for_writing()
        };
        let (parts, queue) = mpsc::channel(2);
        let _ = parts.try_send(Part::Path(self.absolute(path)));
        let queue = ReceiverStream::new(queue).map(|part| CopyInRequest { part: Some(part) });
        let mut call = std::pin::pin!(agent.copy_in(queue));
        let send = async {
            let mut tar = std::pin::pin!(tar);
            while let Some(chunk) = tar.try_next().await? {
                let sent =
                    guest::with_timeout(async { Ok(parts.send(Part::Tar(chunk)).await) }).await;
                if sent.map_err(|error| self.copy_error(error))?.is_err() {
                    break;
                }
            }
            Ok::<_, Error>(())
        };
        // The agent responds before the end of the archive if it refuses the copy.
        let answered = tokio::select! {
            early = &mut call => early.map_err(GuestError::from),
            sent = send => {
                sent?;
                drop(parts);
                guest::with_timeout(call).await
            }
        };
        answered.map_err(|error| self.copy_error(error))?;
        // Check the phase again. A finish that began during the copy may have listed the files
        // before the copy was complete.
        self.require_running("copy into").map(drop)
    }

    pub async fn copy_out(&self, path: Bytes) -> Result<impl Stream<Item = Result<Bytes>>> {
        let mut agent = self.require_running("copy from")?.machine.agent();
        let call =
            guest::with_timeout(agent.copy_out(CopyOutRequest { path: self.absolute(path) })).await;
        let chunks = call.map_err(|error| self.copy_error(error))?.into_inner();
        let chunks = futures::stream::try_unfold(chunks, |mut chunks| async move {
            Ok(guest::with_timeout(chunks.message()).await?.map(|chunk| (chunk.tar, chunks)))
        });
        Ok(chunks.map_err(|error| self.copy_error(error)))
    }

    /// Converts a guest error, distinguishing a user's mistake from a failing machine.
    fn copy_error(&self, error: GuestError) -> Error {
        let remedy = format!("Check the path with `dynocap exec {} -- ls`.", self.record().label());
        match error {
            GuestError::Reported { code: Code::NotFound, message } => {
                Error::missing(message, remedy)
            }
            GuestError::Reported { message, .. } => Error::Copy { problem: message, remedy },
            error => self.guest_error(error),
        }
    }
}
