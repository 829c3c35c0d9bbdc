//! Implements `RuntimeService`, which prepares, lists, removes and prunes runtimes.

use std::sync::Arc;

use dynocap_proto::v1::prepare_runtime_response::Event;
use dynocap_proto::v1::runtime_service_server::RuntimeService;
use dynocap_proto::v1::*;
use dynocap_runtime::RuntimeError;
use tonic::{Request, Response};

use super::reply::{self, Messages, Reply};
use super::{request, view};
use crate::access::Caller;
use crate::error::{Context, Error, blocking};
use crate::home::Home;
use crate::launcher::Launcher;
use crate::record::Permission;
use crate::sandbox::Sandboxes;
use crate::source::{Layers, Uploads};

pub struct Service {
    pub caller: Caller,
    pub home: Arc<Home>,
    pub launcher: Arc<Launcher>,
    pub sandboxes: Arc<Sandboxes>,
    pub uploads: Uploads,
    pub layers: Layers,
}

fn event(event: Event) -> PrepareRuntimeResponse {
    PrepareRuntimeResponse { event: Some(event) }
}

#[tonic::async_trait]
impl RuntimeService for Service {
    type PrepareRuntimeStream = Messages<PrepareRuntimeResponse>;

    async fn prepare_runtime(
        &self,
        call: Request<PrepareRuntimeRequest>,
    ) -> Reply<Self::PrepareRuntimeStream> {
        let call = call.into_inner();
        let backend = request::backend(call.backend)?;
        let (runtimes, asked) = (&self.launcher.runtimes, call.runtime.unwrap_or_default());
        let spec = runtimes.for_prepare(&asked.name, &asked.packages, &asked.image);
        let mut spec = spec.map_err(Error::from)?;
        if asked.needs_node {
            spec = runtimes.with_node(spec, !asked.name.is_empty()).map_err(Error::from)?;
        }
        self.caller.require_backend(backend)?;
        for (applies, permission) in [
            (spec.image.is_some(), Permission::Images),
            (spec.image.is_some() || !spec.packages.is_empty(), Permission::Runtimes),
        ] {
            if applies {
                self.caller.require(permission)?;
            }
        }
        let (launcher, caller) = (self.launcher.clone(), self.caller.clone());
        reply::stream(|client| async move {
            let observer = client.observer(|progress| event(Event::Progress(progress)));
            let runtime = launcher.runtime(&spec, backend, false, &observer.report);
            let runtime = observer.unless_disconnected(runtime).await?;
            for warning in &runtime.manifest.warnings {
                client.send(event(Event::Warning(warning.clone()))).await?;
            }
            client.send(event(Event::Runtime(view::runtime(runtime, &caller)))).await
        })
    }

    async fn list_runtimes(&self, _: Request<ListRuntimesRequest>) -> Reply<ListRuntimesResponse> {
        let launcher = self.launcher.clone();
        let mut runtimes = blocking(move || Ok(launcher.runtimes.list())).await?;
        // Hide variants from other clients, because a variant reveals what someone's sandbox
        // requested.
        let manages = self.caller.may(Permission::Runtimes);
        runtimes.retain(|runtime| manages || !runtime.manifest.name.as_str().contains('+'));
        let runtimes = runtimes.into_iter().map(|it| view::runtime(it, &self.caller)).collect();
        Ok(Response::new(ListRuntimesResponse { runtimes }))
    }

    async fn remove_runtime(
        &self,
        call: Request<RemoveRuntimeRequest>,
    ) -> Reply<RemoveRuntimeResponse> {
        let name = call
            .get_ref()
            .name
            .parse()
            .map_err(|error| Error::Runtime(RuntimeError::MalformedName(error)))?;
        let launcher = self.launcher.clone();
        blocking(move || Ok(launcher.runtimes.remove(&name)?)).await?;
        self.launcher.drop_spares();
        Ok(Response::new(RemoveRuntimeResponse {}))
    }

    async fn prune(&self, _: Request<PruneRequest>) -> Reply<PruneResponse> {
        let (launcher, layers) = (self.launcher.clone(), self.layers.clone());
        if self.caller.may(Permission::Runtimes) {
            launcher.drop_spares();
        }
        let (caller, home) = (self.caller.clone(), self.home.clone());
        // An unused upload would otherwise hold a part of the client's quota for an hour.
        let uploaded = if caller.account().is_some() { self.uploads.clear() } else { 0 };
        let sandboxes = self.sandboxes.clone();
        let freed_bytes = blocking(move || {
            let mut freed = uploaded + layers.prune()? + sandboxes.prune_runtimes()?;
            if caller.may(Permission::Runtimes) {
                let cache = launcher.cache();
                freed += dynocap_machine::prune(cache).at("prune", cache)?;
                freed += launcher.runtimes.prune()?;
            }
            for layers in Layers::of_clients(&home).filter(|_| caller.account().is_none()) {
                freed += layers.prune()?;
            }
            Ok(freed)
        });
        Ok(Response::new(PruneResponse { freed_bytes: freed_bytes.await? }))
    }
}
