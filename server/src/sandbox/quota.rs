//! Keeps a remote client within its quota.
//!
//! What exists is counted afresh each time, so no count can drift. What is on its way, a machine
//! being made or an archive being received, is pledged until it can be counted.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use dynocap_machine::{BackendKind, Size};

use super::{Observer, Phase, Sandbox, SandboxId, Sandboxes};
use crate::caller::Account;
use crate::error::{Error, Result, blocking};
use crate::launcher::step;
use crate::remote::Quota;

const RECHECK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Pledges {
    machines: Vec<(SandboxId, Size)>,
    archive_bytes: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub sandboxes: u64,
    pub cpus: u64,
    pub memory_mib: u64,
    pub disk_bytes: u64,
}

/// Room for one machine. Hold it until the sandbox runs.
pub struct Admission(Option<(Arc<Account>, SandboxId)>);

/// Room for one archive, for as long as it is kept.
pub struct Allowance {
    account: Arc<Account>,
    /// What the client had on disk, beside archives, when this one began.
    other_bytes: u64,
    bytes: u64,
}

impl Sandboxes {
    /// With `waiter`, this waits for the client's other machines to end.
    pub async fn admit(
        &self,
        id: &SandboxId,
        (backend, size): (BackendKind, Size),
        waiter: Option<&Observer>,
    ) -> Result<Admission> {
        let Some(account) = self.caller.account() else { return Ok(Admission(None)) };
        self.caller.require_backend(backend)?;
        let quota = account.terms.quota;
        Usage::default().with(size).check(quota)?;
        loop {
            let stored_bytes = self.stored_bytes(account).await?;
            let (others, fits) = {
                let mut pledges = account.pledges.lock().unwrap();
                let others = self.count(&pledges, stored_bytes, Some(id));
                let fits = others.with(size).check(quota);
                pledges.machines.extend(fits.is_ok().then(|| (id.clone(), size)));
                (others, fits)
            };
            match (fits, waiter) {
                (Err(_), Some(waiter)) if others.sandboxes > 0 => {
                    step(&waiter.report, "Waiting for room within this client's quota");
                    let pause = waiter.gone.run_until_cancelled(tokio::time::sleep(RECHECK));
                    pause.await.ok_or(Error::ClientGone)?;
                }
                (fits, _) => return fits.map(|()| Admission(Some((account.clone(), id.clone())))),
            }
        }
    }

    /// Reading a stopped task's changes boots it. Its disk is there already, and a lone machine
    /// always fits, so that no quota can lock work in.
    pub fn admit_export(&self, sandbox: &Sandbox) -> Result<Admission> {
        let record = sandbox.record();
        let will_boot = record.is_task() && record.phase == Phase::Stopped;
        let Some(account) = self.caller.account().filter(|_| will_boot) else {
            return Ok(Admission(None));
        };
        self.caller.require_backend(record.setup.backend)?;
        let mut pledges = account.pledges.lock().unwrap();
        let others = self.count(&pledges, 0, Some(&record.id));
        if others.sandboxes > 0 {
            Usage { disk_bytes: 0, ..others.with(record.setup.size) }.check(account.terms.quota)?;
        }
        pledges.machines.push((record.id.clone(), record.setup.size));
        Ok(Admission(Some((account.clone(), record.id.clone()))))
    }

    /// `None` for a caller without a quota.
    pub async fn allowance(&self) -> Result<Option<Allowance>> {
        let Some(account) = self.caller.account().cloned() else { return Ok(None) };
        let stored_bytes = self.stored_bytes(&account).await?;
        let other_bytes = {
            let pledges = account.pledges.lock().unwrap();
            self.count(&pledges, stored_bytes, None).disk_bytes - pledges.archive_bytes
        };
        Ok(Some(Allowance { account, other_bytes, bytes: 0 }))
    }

    pub async fn usage(&self, account: &Account) -> Result<Usage> {
        let stored_bytes = self.stored_bytes(account).await?;
        Ok(self.count(&account.pledges.lock().unwrap(), stored_bytes, None))
    }

    fn count(&self, pledges: &Pledges, stored_bytes: u64, except: Option<&SandboxId>) -> Usage {
        let mut usage =
            Usage { disk_bytes: stored_bytes + pledges.archive_bytes, ..Usage::default() };
        let mut machines: HashMap<_, _> = pledges.machines.iter().cloned().collect();
        for record in self.list().iter().map(|sandbox| sandbox.record()) {
            if record.phase.is_active() {
                machines.insert(record.id.clone(), record.setup.size);
            } else if record.phase == Phase::Stopped
                && !machines.contains_key(&record.id)
                && except != Some(&record.id)
            {
                usage.disk_bytes += u64::from(record.setup.size.disk_gib) << 30;
            }
        }
        machines.retain(|id, _| Some(id) != except);
        machines.into_values().fold(usage, Usage::with)
    }

    async fn stored_bytes(&self, account: &Account) -> Result<u64> {
        let kept = self.list().into_iter().flat_map(|sandbox| {
            let directory = &sandbox.directory;
            [directory.baseline(), directory.logs(), directory.result()]
        });
        let paths: Vec<_> = kept.chain([account.layers()]).collect();
        blocking(move || Ok(paths.iter().map(|path| size_of(path)).sum())).await
    }
}

/// What is deleted meanwhile counts for nothing.
fn size_of(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => {
            fs::read_dir(path).into_iter().flatten().flatten().map(|e| size_of(&e.path())).sum()
        }
        found => found.map_or(0, |found| found.len()),
    }
}

impl Usage {
    fn with(self, size: Size) -> Self {
        Self {
            sandboxes: self.sandboxes + 1,
            cpus: self.cpus + u64::from(size.cpus),
            memory_mib: self.memory_mib + u64::from(size.memory_mib),
            disk_bytes: self.disk_bytes + (u64::from(size.disk_gib) << 30),
        }
    }

    fn check(self, quota: Quota) -> Result<()> {
        let (end, purge) = ("Finish or remove a sandbox", "Free some with `dynocap rm --purge`");
        let disk_gib = self.disk_bytes.div_ceil(1 << 30);
        for (wanted, limit, what, remedy, flag) in [
            (self.sandboxes, quota.sandboxes, "running sandboxes", end, "sandboxes"),
            (self.cpus, quota.cpus, "CPUs", end, "cpus"),
            (self.memory_mib, quota.memory_mib, "MiB of memory", end, "memory"),
            (disk_gib, quota.disk_gib, "GiB of disk", purge, "disk"),
        ] {
            if wanted > u64::from(limit) {
                let smaller = match flag {
                    "sandboxes" => String::new(),
                    flag => format!(", ask for less with --{flag}"),
                };
                return Err(Error::Quota {
                    problem: format!(
                        "That makes {wanted} {what}, and this client's quota is {limit}."
                    ),
                    remedy: format!(
                        "{remedy}{smaller}, or have the host's --client-{flag} raised."
                    ),
                });
            }
        }
        Ok(())
    }
}

impl Allowance {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Makes room for this many bytes in all.
    pub fn grow_to(&mut self, bytes: u64) -> Result<()> {
        let more = bytes.saturating_sub(self.bytes);
        let mut pledges = self.account.pledges.lock().unwrap();
        let disk_bytes = (self.other_bytes + pledges.archive_bytes).saturating_add(more);
        Usage { disk_bytes, ..Usage::default() }.check(self.account.terms.quota)?;
        pledges.archive_bytes += more;
        self.bytes += more;
        Ok(())
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        self.account.pledges.lock().unwrap().archive_bytes -= self.bytes;
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        let Some((account, id)) = &self.0 else { return };
        let machines = &mut account.pledges.lock().unwrap().machines;
        if let Some(position) = machines.iter().position(|(other, _)| other == id) {
            machines.swap_remove(position);
        }
    }
}
