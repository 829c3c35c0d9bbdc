//! Wraps one remote client's services: checks permissions, limits the client's connections and
//! calls, and removes host paths from errors.

use std::sync::Arc;

use dynocap_proto::{ErrorCode, Failure};
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tower::ServiceExt;

use crate::access::Caller;
use crate::error::{Error, Result};
use crate::record::Permission;

const MAX_CONNECTIONS: u32 = 128;
pub const MAX_CALLS: u32 = 256;

pub struct ClientServices {
    caller: Caller,
    routes: Routes,
    connections: Arc<Semaphore>,
    calls: Arc<Semaphore>,
}

impl ClientServices {
    pub fn new(caller: Caller, routes: Routes) -> Self {
        let limit = |count: u32| Arc::new(Semaphore::new(count as usize));
        Self { caller, routes, connections: limit(MAX_CONNECTIONS), calls: limit(MAX_CALLS) }
    }

    pub fn connect(&self) -> Result<OwnedSemaphorePermit> {
        take(&self.connections, MAX_CONNECTIONS, "connections")
    }

    pub async fn call(&self, request: Request<Incoming>) -> Result<Response<Body>> {
        let method = request.uri().path();
        tracing::debug!(client = self.caller.name().map(ToString::to_string), method, "call");
        match rule(method) {
            Rule::Open => {}
            Rule::Needs(permission) => self.caller.require(permission)?,
            Rule::Closed => return Err(Error::LocalOnly),
        }
        let permit = take(&self.calls, MAX_CALLS, "calls")?;
        let Ok(mut response) = self.routes.clone().oneshot(request).await;
        redact_paths(&self.caller, response.headers_mut());
        if response.headers().contains_key(Status::GRPC_STATUS) {
            // Leave this body unwrapped. A wrapper would hide that the body is empty, and the
            // headers with the status must end the stream.
            return Ok(response);
        }
        let caller = self.caller.clone();
        Ok(response.map(|body| {
            Body::new(body.map_frame(move |mut frame| {
                let _held = &permit;
                frame
                    .trailers_mut()
                    .into_iter()
                    .for_each(|trailers| redact_paths(&caller, trailers));
                frame
            }))
        }))
    }
}

enum Rule {
    Open,
    Needs(Permission),
    Closed,
}

/// Returns the access rule for a method. A service that acts only on its caller's own resources is
/// open as a whole, including methods added later. Any other method is closed until it is listed
/// here.
fn rule(path: &str) -> Rule {
    let (service, method) = path.trim_start_matches('/').split_once('/').unwrap_or_default();
    match (service.strip_prefix("dynocap.v1.").unwrap_or(service), method) {
        ("FinishService", "Apply") => Rule::Needs(Permission::HostFiles),
        ("RuntimeService", "RemoveRuntime") => Rule::Needs(Permission::Runtimes),
        ("DaemonService", "StopDaemon") => Rule::Needs(Permission::Stop),
        ("SandboxService" | "ExecService" | "FileService" | "FinishService", _)
        | ("AuditService" | "NetworkService" | "SessionService" | "grpc.health.v1.Health", _)
        | ("RuntimeService", "PrepareRuntime" | "ListRuntimes" | "Prune")
        | ("DaemonService", "GetDaemon")
        | (_, "ServerReflectionInfo") => Rule::Open,
        _ => Rule::Closed,
    }
}

fn take(permits: &Arc<Semaphore>, limit: u32, what: &str) -> Result<OwnedSemaphorePermit> {
    permits.clone().try_acquire_owned().map_err(|_| Error::Quota {
        problem: format!("This client has {limit} {what} open, which is the limit."),
        remedy: "Wait for one to end.".into(),
    })
}

/// Removes the host's paths from the error in `headers`, if there is an error.
fn redact_paths(caller: &Caller, headers: &mut HeaderMap) {
    let Some(status) = Status::from_header_map(headers).filter(|s| !s.details().is_empty()) else {
        return;
    };
    let Failure { code, message, mut recovery } = status.into();
    if matches!(code, ErrorCode::DiskFull | ErrorCode::BackendUnavailable) {
        recovery = format!("On the host: {recovery}");
    }
    let failure = Failure::new(code, caller.redact_paths(&message), caller.redact_paths(&recovery));
    // `add_header` cannot fail here, because any text can be encoded for a header.
    let _ = Status::from(failure).add_header(headers);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unlisted_services_are_closed() {
        for path in ["/dynocap.v1.DaemonService/New", "/dynocap.v1.NewService/Get", "/", "x"] {
            assert!(matches!(rule(path), Rule::Closed), "{path}");
        }
        assert!(matches!(rule("/dynocap.v1.ExecService/New"), Rule::Open));
    }
}
