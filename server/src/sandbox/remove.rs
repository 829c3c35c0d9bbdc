//! Releases a sandbox's name, its machine, or all trace of it.

use std::sync::Arc;

use super::{Owner, Sandbox, Sandboxes};
use crate::error::{Error, Result};
use crate::record::{Phase, Record};
use crate::store::Survives;

impl Sandboxes {
    pub async fn remove(&self, sandbox: &Arc<Sandbox>, force: bool, purge: bool) -> Result<()> {
        if force {
            sandbox.interrupt.cancel();
        } else {
            // Checked before waiting too: the owner may be a finish that waits for hours.
            spare_work(&sandbox.record(), purge)?;
        }
        // The end of its TTL may remove the sandbox during this wait, which is as good.
        let Ok(owner) = sandbox.own().await else { return Ok(()) };
        let record = owner.record();
        if !force {
            spare_work(&record, purge)?;
        }
        if purge || !record.is_task() {
            return self.erase(owner).await;
        }
        if force && matches!(record.phase, Phase::Running | Phase::Stopped) {
            owner.kill().await;
            // Files first: on a full disk, they are what makes room for the store.
            let discarded = owner.discard_machine().await;
            owner.fall_back(Phase::Failed, Some("It was removed by force.".into())).await;
            discarded?;
            let _ = tokio::fs::remove_file(owner.directory.baseline()).await;
        }
        owner.update(Survives::Crash, |record| record.name = None).await
    }

    /// Removes all trace of the sandbox once `ended`, or at the next start if the daemon dies first.
    pub async fn lease(
        &self,
        sandbox: &Arc<Sandbox>,
        ended: impl Future<Output = ()>,
    ) -> Result<()> {
        sandbox.own().await?.update(Survives::Crash, |record| record.leased = true).await?;
        ended.await;
        self.remove(sandbox, true, true).await
    }

    /// Files first, since recovery drops a record without a directory but never deletes a
    /// directory without a record.
    pub(super) async fn erase(&self, mut owner: Owner) -> Result<()> {
        owner.kill().await;
        if let Some(path) = owner.record().source_path() {
            drop(self.launcher.spare_import.take(path));
        }
        self.home.discard(owner.directory.path().to_owned()).await?;
        // The sandbox is gone, even if a full disk leaves no room to note that.
        if let Err(error) = self.store.delete(&owner.id).await {
            tracing::warn!(sandbox = %owner.id, %error, "could not delete the record");
        }
        *owner.exists = false;
        self.forget(&owner);
        Ok(())
    }
}

/// Refuses a removal that would discard work. A stopped task may still give up its name.
fn spare_work(record: &Record, purge: bool) -> Result<()> {
    let (phase, is_task) = (record.phase, record.is_task());
    if phase.is_active() || (phase == Phase::Stopped && is_task && purge) {
        return Err(Error::NeedsForce { sandbox: record.label().to_owned(), phase, is_task });
    }
    Ok(())
}
