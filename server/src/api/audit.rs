//! Implements `AuditService`, which reads what a sandbox's commands ran and touched.

use std::sync::Arc;

use dynocap_proto::v1::audit_service_server::AuditService;
use dynocap_proto::v1::{ReadAuditRequest, ReadAuditResponse};
use tonic::Request;

use super::reply::{self, Messages, Reply};
use crate::error::{Context, blocking};
use crate::sandbox::Sandboxes;

pub struct Service {
    pub sandboxes: Arc<Sandboxes>,
}

#[tonic::async_trait]
impl AuditService for Service {
    type ReadAuditStream = Messages<ReadAuditResponse>;

    async fn read_audit(&self, call: Request<ReadAuditRequest>) -> Reply<Self::ReadAuditStream> {
        let sandbox = self.sandboxes.get(&call.get_ref().sandbox)?;
        reply::stream(|client| async move {
            let mut reader = sandbox.read_audit().await?;
            loop {
                let events;
                (events, reader) = blocking(move || Ok((reader.read(), reader))).await?;
                match events.at("read", &sandbox.directory.audit())? {
                    events if events.is_empty() => return Ok(()),
                    events => client.send(ReadAuditResponse { events }).await?,
                }
            }
        })
    }
}
