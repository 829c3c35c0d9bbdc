//! Measures all that the host stores for a remote client.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use dynocap_machine::Size;

use super::{Sandbox, Sandboxes};
use crate::disk_quota::{DiskQuota, DiskReservation, SizeCounter};
use crate::error::{Result, blocking};
use crate::home::Home;
use crate::record::{ClientName, Phase};

/// The most that a machine's console log and its connection log take together.
const MACHINE_LOG_BYTES: u64 = 5 << 20;

/// The disk quota of each remote client.
#[derive(Default)]
pub struct DiskQuotas {
    /// `None` if the daemon serves no remote clients.
    limit_gib: Option<u32>,
    of_clients: Mutex<HashMap<ClientName, DiskQuota>>,
}

impl DiskQuotas {
    pub fn new(limit_gib: Option<u32>) -> Self {
        Self { limit_gib, ..Self::default() }
    }
}

/// What a machine can come to store, which is counted from its start.
pub(super) fn machine_bytes(size: Size) -> u64 {
    (u64::from(size.disk_gib) << 30) + MACHINE_LOG_BYTES
}

impl Sandboxes {
    /// The caller's quota.
    pub fn disk_quota(&self) -> DiskQuota {
        self.disk_quota_of(self.caller.name())
    }

    pub(super) fn disk_quota_of(&self, client: Option<&ClientName>) -> DiskQuota {
        let Some((client, gib)) = client.zip(self.disk_quotas.limit_gib) else {
            return DiskQuota::default();
        };
        // Sandboxes hold their quota, so a strong reference back to them would never be freed.
        let (all, home, name) = (Arc::downgrade(&self.all), self.home.clone(), client.clone());
        let measure = move || {
            let Some(all) = all.upgrade() else { return 0 };
            let mut own: Vec<_> = all.lock().unwrap().values().cloned().collect();
            own.retain(|sandbox| sandbox.record().client.as_ref() == Some(&name));
            stored_bytes(&home, &name, &own)
        };
        let mut quotas = self.disk_quotas.of_clients.lock().unwrap();
        let quota = quotas.entry(client.clone());
        quota.or_insert_with(|| DiskQuota::new(u64::from(gib) << 30, measure)).clone()
    }
}

fn stored_bytes(home: &Home, client: &ClientName, sandboxes: &[Arc<Sandbox>]) -> u64 {
    let mut sizes = SizeCounter::default();
    let mut bytes = sizes.of(&home.client_layers().join(client.to_string()));
    for link in std::fs::read_dir(home.client_runtimes(client)).into_iter().flatten().flatten() {
        bytes += link.path().read_link().map_or(0, |runtime| sizes.of(&runtime));
    }
    bytes + sandboxes.iter().map(|sandbox| sandbox.stored_bytes(&mut sizes)).sum::<u64>()
}

impl Sandbox {
    fn stored_bytes(&self, sizes: &mut SizeCounter) -> u64 {
        let (record, directory) = (self.record(), &self.directory);
        if !record.has_run {
            // Its creation still holds reservations for all of it.
            return 0;
        }
        let has_disk = record.phase.is_active() || record.phase == Phase::Stopped;
        let promised = if has_disk { machine_bytes(record.setup.size) } else { 0 };
        let machine = sizes.of(&directory.machine()).max(promised);
        // A link to a runtime that the host has prepared for everyone takes no space.
        let runtime = directory.runtime_layer();
        let is_shared = !record.setup.manifest.name.as_str().contains('+')
            && can_link(self.home.cache(), &runtime);
        let skipped = [directory.machine()].into_iter().chain(is_shared.then_some(runtime));
        let files = sizes.except(directory.path(), &Vec::from_iter(skipped));
        // The rows in the database are about as large as their copies.
        let rows = sizes.of(&directory.record()) + sizes.of(&directory.commands());
        machine + files + rows
    }

    /// Room for a task's result. Finishing deletes the work disk, so the result may take the part
    /// of that disk's size that was never written.
    pub(super) async fn result_reservation(&self) -> Result<DiskReservation> {
        if !self.disk_quota.is_limited() {
            return Ok(DiskReservation::default());
        }
        let (machine, size) = (self.directory.machine(), self.record().setup.size);
        let written = blocking(move || Ok(SizeCounter::default().of(&machine))).await?;
        let unused = (u64::from(size.disk_gib) << 30).saturating_sub(written);
        Ok(self.disk_quota.prepaid_reservation(unused))
    }
}

/// Whether two paths are on one file system. A layer is copied where it cannot be linked.
pub(super) fn can_link(from: &Path, to: &Path) -> bool {
    let device = |path: &Path| path.metadata().map(|file| file.dev()).ok();
    device(from) == device(to)
}
