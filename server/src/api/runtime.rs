//! Implements `RuntimeService`, which prepares, lists, removes and prunes runtimes.

use std::sync::Arc;

use dynocap_proto::v1::prepare_runtime_response::Event;
use dynocap_proto::v1::runtime_service_server::RuntimeService;
use dynocap_proto::v1::*;
use dynocap_runtime::RuntimeError;
use tonic::{Request, Response};

use super::reply::{self, Messages, Reply};
use super::{network, request, view};
use crate::access::Caller;
use crate::error::{Context, Error, blocking};
use crate::home::Home;
use crate::launcher::{Launcher, Preparation};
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
        let spec_for = |image: &str| {
            let spec = runtimes.for_prepare(&asked.name, &asked.packages, image)?;
            Ok(if asked.needs_node {
                runtimes.with_node(spec, !asked.name.is_empty())?
            } else {
                spec
            })
        };
        let (image, dockerfile) =
            ((&*asked.image, &asked), self.sandboxes.given_dockerfile(&asked)?);
        let (spec, materials) =
            self.sandboxes.runtime_spec(image, dockerfile, backend, spec_for).await?;
        let network = network::spec::change(call.network.unwrap_or_default(), &self.caller)?.into();
        self.caller.require_backend(backend)?;
        if spec.image.is_some() || !spec.packages.is_empty() {
            self.caller.require(Permission::Runtimes)?;
        }
        let (launcher, caller) = (self.launcher.clone(), self.caller.clone());
        reply::stream(|client| async move {
            let observer = client.observer(|progress| event(Event::Progress(progress)));
            let how = Preparation {
                backend,
                wait_for_room: false,
                network,
                report: observer.report.clone(),
            };
            let runtime = launcher.runtime(&spec, &materials, &how);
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
        runtimes.retain(|runtime| manages || !runtime.manifest.name.is_variant());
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
