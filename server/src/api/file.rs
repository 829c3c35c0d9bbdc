//! Implements `FileService`, which receives uploads and layers, and copies files.

use std::sync::Arc;

use bytes::Bytes;
use dynocap_guest_protocol as guest;
use dynocap_proto::v1::file_service_server::FileService;
use dynocap_proto::v1::*;
use futures::future::Either;
use futures::{Stream, StreamExt, TryStreamExt};
use tonic::{Request, Response, Streaming};

use super::reply::{self, Messages, Reply};
use super::request;
use crate::error::{Error, Result, blocking};
use crate::home::Home;
use crate::sandbox::Sandboxes;
use crate::source::{Archive, Layers, Uploads};

pub struct Service {
    pub home: Arc<Home>,
    pub sandboxes: Arc<Sandboxes>,
    pub uploads: Uploads,
    pub layers: Layers,
}

#[tonic::async_trait]
impl FileService for Service {
    type CopyOutStream = Messages<CopyOutResponse>;
    type ReadFileStream = Messages<ReadFileResponse>;

    async fn upload(&self, call: Request<Streaming<UploadRequest>>) -> Reply<UploadResponse> {
        let chunks = call.into_inner().map_ok(|chunk| chunk.tar).map_err(request::broken);
        let archive = Archive::receive(&self.home, self.sandboxes.disk_quota(), chunks).await?;
        Ok(Response::new(UploadResponse { upload_id: self.uploads.keep(archive) }))
    }

    async fn create_layer(
        &self,
        call: Request<Streaming<CreateLayerRequest>>,
    ) -> Reply<CreateLayerResponse> {
        let chunks = call.into_inner().map_ok(|chunk| chunk.tar).map_err(request::broken);
        let archive = Archive::receive(&self.home, self.sandboxes.disk_quota(), chunks).await?;
        let (layers, digest) = (self.layers.clone(), archive.digest.to_string());
        blocking(move || layers.create(&archive)).await?;
        Ok(Response::new(CreateLayerResponse { digest }))
    }

    async fn get_layer(&self, call: Request<GetLayerRequest>) -> Reply<GetLayerResponse> {
        self.layers.get(request::digest(&call.get_ref().digest)?)?;
        Ok(Response::new(GetLayerResponse {}))
    }

    async fn copy_in(&self, call: Request<Streaming<CopyInRequest>>) -> Reply<CopyInResponse> {
        let parts = call.into_inner().map_ok(|request| match request.part? {
            copy_in_request::Part::Target(target) => Some(Either::Left(target)),
            copy_in_request::Part::Tar(chunk) => Some(Either::Right(chunk)),
        });
        self.receive(parts, false).await?;
        Ok(Response::new(CopyInResponse {}))
    }

    async fn write_file(
        &self,
        call: Request<Streaming<WriteFileRequest>>,
    ) -> Reply<WriteFileResponse> {
        let parts = call.into_inner().map_ok(|request| match request.part? {
            write_file_request::Part::Target(target) => Some(Either::Left(target)),
            write_file_request::Part::Data(chunk) => Some(Either::Right(chunk)),
        });
        self.receive(parts, true).await?;
        Ok(Response::new(WriteFileResponse {}))
    }

    async fn copy_out(&self, call: Request<CopyOutRequest>) -> Reply<Self::CopyOutStream> {
        let CopyOutRequest { sandbox, path, user_name } = call.into_inner();
        self.send(CopyTarget { sandbox, path, user_name }, false, |tar| CopyOutResponse { tar })
    }

    async fn read_file(&self, call: Request<ReadFileRequest>) -> Reply<Self::ReadFileStream> {
        let target = call.into_inner().target.unwrap_or_default();
        self.send(target, true, |data| ReadFileResponse { data })
    }
}

impl Service {
    /// Relays the data that follows a target. `is_content` tells a file's content from an archive.
    async fn receive(
        &self,
        parts: impl Stream<Item = tonic::Result<Option<Either<CopyTarget, Bytes>>>> + Unpin,
        is_content: bool,
    ) -> Result<()> {
        let out_of_order = || Error::usage("`target` must come first, and once.", "Send it first.");
        let mut parts = parts.map_err(request::broken);
        let Some(Either::Left(target)) = parts.try_next().await?.flatten() else {
            return Err(out_of_order());
        };
        let data = parts.map(|part| match part? {
            Some(Either::Right(chunk)) => Ok(chunk),
            _ => Err(out_of_order()),
        });
        self.sandboxes.get(&target.sandbox)?.copy_in(for_guest(target, is_content), data).await
    }

    fn send<T: Send + 'static>(
        &self,
        target: CopyTarget,
        is_content: bool,
        message: fn(Bytes) -> T,
    ) -> Reply<Messages<T>> {
        let sandbox = self.sandboxes.get(&target.sandbox)?;
        reply::stream(|client| async move {
            let mut chunks = std::pin::pin!(sandbox.copy_out(for_guest(target, is_content)).await?);
            while let Some(chunk) = chunks.try_next().await? {
                client.send(message(chunk)).await?;
            }
            Ok(())
        })
    }
}

fn for_guest(target: CopyTarget, is_content: bool) -> guest::CopyTarget {
    guest::CopyTarget { path: target.path, user: target.user_name, is_content }
}
