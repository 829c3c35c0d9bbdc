//! DaemonService.

use std::sync::Arc;

use dynocap_proto::v1::daemon_service_server::DaemonService;
use dynocap_proto::v1::*;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response};

use super::reply::Reply;
use crate::error::Error;
use crate::sandbox::Sandboxes;

pub struct Service {
    pub sandboxes: Arc<Sandboxes>,
    pub build_id: String,
    pub stop: CancellationToken,
}

#[tonic::async_trait]
impl DaemonService for Service {
    async fn get_daemon(&self, _: Request<GetDaemonRequest>) -> Reply<GetDaemonResponse> {
        Ok(Response::new(GetDaemonResponse {
            version: env!("CARGO_PKG_VERSION").into(),
            build_id: self.build_id.clone(),
            pid: std::process::id(),
            guest_arch: dynocap_runtime::Arch::host().to_string(),
            running_sandboxes: self.sandboxes.active() as u32,
        }))
    }

    async fn stop_daemon(&self, call: Request<StopDaemonRequest>) -> Reply<StopDaemonResponse> {
        let active = self.sandboxes.active();
        if call.get_ref().only_if_idle && active > 0 {
            return Err(Error::NotIdle(active).into());
        }
        self.stop.cancel();
        Ok(Response::new(StopDaemonResponse {}))
    }
}
