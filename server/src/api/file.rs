//! Implements `FileService`, which receives uploads and layers, and copies files.

use std::sync::Arc;

use dynocap_proto::v1::copy_in_request::Part;
use dynocap_proto::v1::file_service_server::FileService;
use dynocap_proto::v1::*;
use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Streaming};

use super::reply::{self, Messages, Reply};
use super::request;
use crate::error::{Error, blocking};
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
        let out_of_order = || Error::usage("`target` must come first, and once.", "Send it first.");
        let mut parts = call.into_inner().map_ok(|request| request.part).map_err(request::broken);
        let Some(Part::Target(target)) = parts.try_next().await?.flatten() else {
            return Err(out_of_order().into());
        };
        let tar = parts.map(|part| match part? {
            Some(Part::Tar(chunk)) => Ok(chunk),
            _ => Err(out_of_order()),
        });
        self.sandboxes.get(&target.sandbox)?.copy_in(target.path, tar).await?;
        Ok(Response::new(CopyInResponse {}))
    }

    async fn copy_out(&self, call: Request<CopyOutRequest>) -> Reply<Self::CopyOutStream> {
        let call = call.into_inner();
        let sandbox = self.sandboxes.get(&call.sandbox)?;
        reply::stream(|client| async move {
            let mut chunks = std::pin::pin!(sandbox.copy_out(call.path).await?);
            while let Some(tar) = chunks.try_next().await? {
                client.send(CopyOutResponse { tar }).await?;
            }
            Ok(())
        })
    }
}
