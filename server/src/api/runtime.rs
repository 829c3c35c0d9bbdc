//! RuntimeService.

use std::sync::Arc;

use dynocap_proto::v1::prepare_runtime_response::Event;
use dynocap_proto::v1::runtime_service_server::RuntimeService;
use dynocap_proto::v1::*;
use tonic::{Request, Response};

use super::reply::{self, Messages, Reply};
use super::{request, view};
use crate::error::{Context, Error, blocking};
use crate::launcher::Launcher;
use crate::layers::Layers;

pub struct Service {
    pub launcher: Arc<Launcher>,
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
        let (backend, spec) = (request::backend(call.backend)?, call.runtime.unwrap_or_default());
        let spec = dynocap_runtime::RuntimeSpec::parse(&spec.name, &spec.packages, &spec.image)
            .map_err(Error::from)?;
        let launcher = self.launcher.clone();
        reply::stream(|client| async move {
            let observer = client.observer(|progress| event(Event::Progress(progress)));
            let runtime = launcher.runtime(&spec, backend, &observer.report);
            let runtime = observer.while_wanted(runtime).await?;
            for warning in &runtime.manifest.warnings {
                client.send(event(Event::Warning(warning.clone()))).await?;
            }
            client.send(event(Event::Runtime(view::runtime(runtime)))).await
        })
    }

    async fn list_runtimes(&self, _: Request<ListRuntimesRequest>) -> Reply<ListRuntimesResponse> {
        let launcher = self.launcher.clone();
        let runtimes = blocking(move || Ok(launcher.runtimes.list())).await?;
        let runtimes = runtimes.into_iter().map(view::runtime).collect();
        Ok(Response::new(ListRuntimesResponse { runtimes }))
    }

    async fn remove_runtime(
        &self,
        call: Request<RemoveRuntimeRequest>,
    ) -> Reply<RemoveRuntimeResponse> {
        let name = call.get_ref().name.parse().map_err(Error::Runtime)?;
        let launcher = self.launcher.clone();
        blocking(move || Ok(launcher.runtimes.remove(&name)?)).await?;
        self.launcher.drop_spares();
        Ok(Response::new(RemoveRuntimeResponse {}))
    }

    async fn prune(&self, _: Request<PruneRequest>) -> Reply<PruneResponse> {
        let (launcher, layers) = (self.launcher.clone(), self.layers.clone());
        launcher.drop_spares();
        let freed_bytes = blocking(move || {
            let cache = launcher.cache();
            let machines = dynocap_machine::prune(cache).at("prune", cache)?;
            Ok(machines + launcher.runtimes.prune()? + layers.prune()?)
        });
        Ok(Response::new(PruneResponse { freed_bytes: freed_bytes.await? }))
    }
}
