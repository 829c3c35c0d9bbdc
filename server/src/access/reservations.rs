//! Counts a remote client's machines against the client's quota.
//!
//! Active machines are counted afresh each time, so no count can drift. A machine that is being
//! created has a reservation until it is active and can be counted.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use dynocap_machine::Size;

use crate::disk_quota::DiskReservation;
use crate::error::{Error, Result};
use crate::record::{Quota, SandboxId};

type Machines = Vec<(SandboxId, Size)>;

/// The machines that one client has reserved. Clones share the list.
#[derive(Clone, Default)]
pub struct Reservations(Arc<Mutex<Machines>>);

/// One machine's share of a quota. Hold the reservation until the sandbox runs.
#[derive(Default)]
pub struct MachineReservation {
    entry: Option<(Reservations, SandboxId)>,
    _disk: DiskReservation,
}

impl Reservations {
    /// Reserves a machine if `quota` has room for it beside the reserved and the `active` machines.
    /// With `fits_alone`, a client's only machine is accepted whatever its size.
    ///
    /// `active` is called under the lock, so that a machine that has just started is not missed.
    pub fn reserve(
        &self,
        id: &SandboxId,
        size: Size,
        quota: Quota,
        fits_alone: bool,
        active: impl FnOnce() -> Machines,
    ) -> Result<MachineReservation> {
        let mut reserved = self.0.lock().unwrap();
        let others = count(&reserved, active(), Some(id));
        if others.sandboxes > 0 || !fits_alone {
            others.with(size).check(quota)?;
        }
        reserved.push((id.clone(), size));
        Ok(MachineReservation {
            entry: Some((self.clone(), id.clone())),
            _disk: DiskReservation::default(),
        })
    }

    /// The total of the reserved and the `active` machines.
    pub fn usage(&self, active: impl FnOnce() -> Machines) -> Usage {
        let reserved = self.0.lock().unwrap();
        count(&reserved, active(), None)
    }
}

fn count(reserved: &[(SandboxId, Size)], active: Machines, except: Option<&SandboxId>) -> Usage {
    let mut machines: HashMap<_, _> = reserved.iter().cloned().chain(active).collect();
    machines.retain(|id, _| Some(id) != except);
    machines.into_values().fold(Usage::default(), Usage::with)
}

impl MachineReservation {
    /// Keeps the reservation for the machine's disk for as long as this reservation lasts.
    pub fn hold_disk(&mut self, disk: DiskReservation) {
        self._disk = disk;
    }
}

impl Drop for MachineReservation {
    fn drop(&mut self) {
        let Some((reservations, id)) = &self.entry else { return };
        let mut machines = reservations.0.lock().unwrap();
        if let Some(position) = machines.iter().position(|(other, _)| other == id) {
            machines.swap_remove(position);
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub sandboxes: u64,
    pub cpus: u64,
    pub memory_mib: u64,
}

impl Usage {
    pub fn with(self, size: Size) -> Self {
        Self {
            sandboxes: self.sandboxes + 1,
            cpus: self.cpus + u64::from(size.cpus),
            memory_mib: self.memory_mib + u64::from(size.memory_mib),
        }
    }

    pub fn check(self, quota: Quota) -> Result<()> {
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
