//! A remote client's quota, and the error for a write that exceeds the quota.

use std::io;

/// The limits that apply to each client separately.
#[derive(Clone, Copy, Debug)]
pub struct Quota {
    /// The number of sandboxes that have a machine.
    pub sandboxes: u32,
    pub cpus: u32,
    pub memory_mib: u32,
    /// The limit on the sizes of work disks plus every other byte that is stored for the client.
    pub disk_gib: u32,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "This client's disk quota of {} GiB has no room for that: {} MiB are in use{}.",
    limit >> 30,
    used >> 20,
    match kept_back >> 20 {
        0 => String::new(),
        mib => format!(", and {mib} MiB are kept back for results"),
    }
)]
pub struct DiskQuotaExceeded {
    pub limit: u64,
    pub used: u64,
    pub kept_back: u64,
}

impl DiskQuotaExceeded {
    pub fn recovery(&self) -> String {
        let other_way = match self.kept_back {
            0 => "The task's work is kept, and `dynocap cp` copies files out without the quota.",
            _ => {
                "A stopped task counts at its full --disk size until `dynocap finish` exports its \
                 changes. A sandbox with a smaller --disk takes less."
            }
        };
        format!(
            "Free some space with `dynocap rm --purge` or `dynocap prune`, or have the host's \
             --client-disk raised. {other_way}"
        )
    }
}

impl From<DiskQuotaExceeded> for io::Error {
    fn from(exceeded: DiskQuotaExceeded) -> Self {
        Self::other(exceeded)
    }
}
