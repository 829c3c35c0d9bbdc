//! Makes a sandbox from another's disk. The layers are linked, so only what was written is copied.

use std::sync::Arc;

use dynocap_layer::Layer;
use dynocap_proto::guest::FreezeRequest;

use super::owner::Boot;
use super::{Name, Observer, Owner, Phase, Record, Sandbox, Sandboxes, create};
use crate::error::{Result, blocking};
use crate::guest::{self, GuestError};
use crate::home::SandboxDirectory;

impl Sandboxes {
    pub async fn fork(
        &self,
        original: &Arc<Sandbox>,
        name: Option<Name>,
        ttl_seconds: Option<u32>,
        observer: &Observer,
    ) -> Result<Arc<Sandbox>> {
        let _name = self.claim_name(name.as_ref()).await?;
        let scratch = self.home.scratch()?;
        let draft = SandboxDirectory::draft(&scratch)?;
        let mut setup = {
            let owner = original.own().await?;
            copy(&owner, &draft).await?;
            owner.record().setup.clone()
        };
        setup.ttl_seconds = ttl_seconds.unwrap_or(setup.ttl_seconds);
        let record = Record::new(self.unused_id(setup.task.is_some()), name, setup);
        self.launch(record, &draft, Boot::default(), observer).await
    }
}

async fn copy(owner: &Owner, draft: &SandboxDirectory) -> Result<()> {
    let record = owner.record();
    if !matches!(record.phase, Phase::Running | Phase::Stopped) {
        return Err(record.wrong_phase("fork"));
    }
    let backend = owner.launcher.backend(record.setup.backend)?;
    let (from, to) = (owner.directory.clone(), draft.clone());
    blocking(move || {
        if record.is_task() {
            Layer::open(&from.baseline())?.pin(&to.baseline())?;
        }
        let mounted = (0..record.setup.mounts.len()).map(|i| Layer::open(&from.mounted_layer(i)));
        let mounted = mounted.collect::<Result<Vec<_>, _>>()?;
        create::pin(&to, &Layer::open(&from.runtime_layer())?, &mounted)
    })
    .await?;

    // The guest thaws its disk when this call is dropped.
    let mut _frozen = None;
    if let Some(live) = owner.live() {
        let freeze = guest::answer(async {
            let mut call = live.machine.agent().freeze(FreezeRequest {}).await?.into_inner();
            Ok(call.message().await?.map(|_| call))
        });
        let freeze = async {
            let call = freeze.await.and_then(|call| call.ok_or(GuestError::Lost));
            call.map_err(|error| owner.guest_error(error))
        };
        _frozen = Some(owner.unless_interrupted(freeze).await?);
    }
    Ok(backend.copy_disk(&owner.directory.machine(), &draft.machine()).await?)
}
