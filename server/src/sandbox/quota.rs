//! Admits a remote client's machines within its quota.
//!
//! Running machines are counted afresh each time, so no count can drift. A machine that is being
//! made is pledged until it can be counted. Bytes on disk are the business of `DiskQuota`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use dynocap_machine::{BackendKind, Size};

use super::client_storage::machine_bytes;
use super::{Observer, Sandbox, Sandboxes};
use crate::access::Account;
use crate::disk_quota::{Priority, Reservation};
use crate::error::{Error, Result};
use crate::launcher::step;
use crate::record::{Phase, Quota, SandboxId};

const RECHECK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Pledges {
    machines: Vec<(SandboxId, Size)>,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub sandboxes: u64,
    pub cpus: u64,
    pub memory_mib: u64,
}

/// Room for one machine. Hold it until the sandbox runs.
#[derive(Default)]
pub struct Admission {
    pledge: Option<(Arc<Account>, SandboxId)>,
    _disk: Reservation,
}

impl Sandboxes {
    /// Admits a new sandbox's machine and its disk. With `waiter`, this waits for the client's
    /// other machines to end.
    pub async fn admit(
        &self,
        id: &SandboxId,
        (backend, size): (BackendKind, Size),
        waiter: Option<&Observer>,
    ) -> Result<Admission> {
        let Some(account) = self.caller.account() else { return Ok(Admission::default()) };
        self.caller.require_backend(backend)?;
        Usage::default().with(size).check(account.terms.quota)?;
        let waiter = waiter.filter(|_| size.disk_gib < account.terms.quota.disk_gib);
        loop {
            let mut had_others = true;
            let admitted = async {
                let mut admission = self.pledge(account, id, size, false)?;
                had_others = self.usage(account).sandboxes > 1;
                let disk_quota = self.disk_quota();
                admission._disk = disk_quota.reserve(machine_bytes(size), Priority::Bulk).await?;
                Ok(admission)
            };
            match (admitted.await, waiter) {
                (Err(_), Some(waiter)) if had_others || self.usage(account).sandboxes > 0 => {
                    step(&waiter.report, "Waiting for room within this client's quota");
                    let pause = waiter.gone.run_until_cancelled(tokio::time::sleep(RECHECK));
                    pause.await.ok_or(Error::ClientGone)?;
                }
                (admitted, _) => return admitted,
            }
        }
    }

    /// Admits the machine of a stopped sandbox, whose disk is counted already.
    pub fn admit_start(&self, sandbox: &Sandbox) -> Result<Admission> {
        self.admit_again(sandbox, false)
    }

    /// Reading a stopped task's changes boots it. A lone machine always fits for that, so that no
    /// quota can lock work in.
    pub fn admit_export(&self, sandbox: &Sandbox) -> Result<Admission> {
        let record = sandbox.record();
        let will_boot = record.is_task() && record.phase == Phase::Stopped;
        if will_boot { self.admit_again(sandbox, true) } else { Ok(Admission::default()) }
    }

    fn admit_again(&self, sandbox: &Sandbox, fits_alone: bool) -> Result<Admission> {
        let Some(account) = self.caller.account() else { return Ok(Admission::default()) };
        let record = sandbox.record();
        self.caller.require_backend(record.setup.backend)?;
        self.pledge(account, &record.id, record.setup.size, fits_alone)
    }

    fn pledge(
        &self,
        account: &Arc<Account>,
        id: &SandboxId,
        size: Size,
        fits_alone: bool,
    ) -> Result<Admission> {
        let mut pledges = account.pledges.lock().unwrap();
        let others = self.count(&pledges, Some(id));
        if others.sandboxes > 0 || !fits_alone {
            others.with(size).check(account.terms.quota)?;
        }
        pledges.machines.push((id.clone(), size));
        Ok(Admission { pledge: Some((account.clone(), id.clone())), _disk: Reservation::default() })
    }

    pub fn usage(&self, account: &Account) -> Usage {
        self.count(&account.pledges.lock().unwrap(), None)
    }

    fn count(&self, pledges: &Pledges, except: Option<&SandboxId>) -> Usage {
        let mut machines: HashMap<_, _> = pledges.machines.iter().cloned().collect();
        for record in self.list().iter().map(|sandbox| sandbox.record()) {
            if record.phase.is_active() {
                machines.insert(record.id.clone(), record.setup.size);
            }
        }
        machines.retain(|id, _| Some(id) != except);
        machines.into_values().fold(Usage::default(), Usage::with)
    }
}

impl Usage {
    fn with(self, size: Size) -> Self {
        Self {
            sandboxes: self.sandboxes + 1,
            cpus: self.cpus + u64::from(size.cpus),
            memory_mib: self.memory_mib + u64::from(size.memory_mib),
        }
    }

    fn check(self, quota: Quota) -> Result<()> {
        for (wanted, limit, what, flag) in [
            (self.sandboxes, quota.sandboxes, "running sandboxes", "sandboxes"),
            (self.cpus, quota.cpus, "CPUs", "cpus"),
            (self.memory_mib, quota.memory_mib, "MiB of memory", "memory"),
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
                        "Finish or remove a sandbox{smaller}, or have the host's --client-{flag} \
                         raised."
                    ),
                });
            }
        }
        Ok(())
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        let Some((account, id)) = &self.pledge else { return };
        let machines = &mut account.pledges.lock().unwrap().machines;
        if let Some(position) = machines.iter().position(|(other, _)| other == id) {
            machines.swap_remove(position);
        }
    }
}
