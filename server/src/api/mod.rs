//! The gRPC services. Protobuf types stay in this module: `request` parses them and `view` builds
//! them.

mod audit;
mod authority;
mod daemon;
mod exec;
mod file;
mod finish;
mod network;
pub mod remote;
mod reply;
mod request;
mod runtime;
mod sandbox;
mod session;
mod view;

use std::sync::Arc;

use dynocap_proto::v1::{
    self, audit_service_server::AuditServiceServer, daemon_service_server::DaemonServiceServer,
    exec_service_server::ExecServiceServer, file_service_server::FileServiceServer,
    finish_service_server::FinishServiceServer, network_service_server::NetworkServiceServer,
    runtime_service_server::RuntimeServiceServer, sandbox_service_server::SandboxServiceServer,
    session_service_server::SessionServiceServer,
};
use futures::TryStreamExt;
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Server;
use tower_http::trace::TraceLayer;

use crate::access::Caller;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::launcher::Launcher;
use crate::sandbox::Sandboxes;
use crate::source::{Layers, Uploads};

/// The HTTP/2 window of one call, which limits the daemon's memory for each stream.
pub const STREAM_WINDOW: u32 = 1 << 20;
/// The HTTP/2 window of a connection. It is far larger than a stream's window, so that a command
/// which does not read its input blocks only its own call.
pub const CONNECTION_WINDOW: u32 = 1 << 30;

/// The shared state from which each caller's services are built.
#[derive(Clone)]
pub struct Api {
    pub home: Arc<Home>,
    pub sandboxes: Arc<Sandboxes>,
    pub launcher: Arc<Launcher>,
    pub build_id: String,
    pub stop: CancellationToken,
}

impl Api {
    /// Builds the services of one caller. The services see only that caller's sandboxes, uploads
    /// and layers, so no handler has to check ownership.
    pub fn routes(&self, caller: Caller) -> Result<Routes> {
        let Self { home, sandboxes, launcher, build_id, stop } = self.clone();
        let (uploads, layers) = (Uploads::default(), Layers::of(caller.name(), &home));
        let sandboxes = Arc::new(sandboxes.for_caller(caller.clone()));
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(v1::DESCRIPTORS)
                .register_encoded_file_descriptor_set(dynocap_proto::ERROR_DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let internal = |error: tonic_reflection::server::Error| Error::Internal(error.to_string());
        Ok(Routes::new(tonic_health::server::health_reporter().1)
            .add_service(reflection().build_v1().map_err(internal)?)
            .add_service(reflection().build_v1alpha().map_err(internal)?)
            .add_service(SandboxServiceServer::new(sandbox::Service {
                home: home.clone(),
                launcher: launcher.clone(),
                sandboxes: sandboxes.clone(),
                uploads: uploads.clone(),
                layers: layers.clone(),
            }))
            .add_service(ExecServiceServer::new(exec::Service { sandboxes: sandboxes.clone() }))
            .add_service(AuditServiceServer::new(audit::Service { sandboxes: sandboxes.clone() }))
            .add_service(SessionServiceServer::new(session::Service {
                sandboxes: sandboxes.clone(),
            }))
            .add_service(FinishServiceServer::new(finish::Service { sandboxes: sandboxes.clone() }))
            .add_service(NetworkServiceServer::new(network::Service {
                sandboxes: sandboxes.clone(),
            }))
            .add_service(FileServiceServer::new(file::Service {
                home: home.clone(),
                sandboxes: sandboxes.clone(),
                uploads: uploads.clone(),
                layers: layers.clone(),
            }))
            .add_service(RuntimeServiceServer::new(runtime::Service {
                caller,
                home,
                launcher: launcher.clone(),
                sandboxes: sandboxes.clone(),
                uploads,
                layers,
            }))
            .add_service(DaemonServiceServer::new(daemon::Service {
                sandboxes,
                launcher,
                build_id,
                stop,
            })))
    }
}

pub async fn serve(routes: Routes, listener: UnixListener, stop: CancellationToken) {
    let connections = UnixListenerStream::new(listener).map_ok(authority::AnyAuthority::new);
    let served = Server::builder()
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .layer(TraceLayer::new_for_grpc().on_failure(()))
        .add_routes(routes)
        .serve_with_incoming_shutdown(connections, stop.cancelled())
        .await;
    if let Err(error) = served {
        tracing::error!(%error, "the server failed");
        stop.cancel();
    }
}
