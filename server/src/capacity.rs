//! Admits a machine when the host has memory for it.
//!
//! A sandbox allocates memory only as it uses the memory. So the check looks at the host's free
//! memory, and not at the sum of the sandboxes' configured sizes.

use std::sync::Mutex;
use std::time::Duration;

use crate::error::{Error, Result};

/// The memory that must stay free for the host, and for the growth of running sandboxes.
const HEADROOM_MIB: u64 = 512;
/// The memory assumed for a starting machine, whose usage does not show in the host's figures yet.
const STARTING_MIB: u64 = 256;
const RECHECK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Capacity {
    starting: Mutex<u64>,
}

/// The memory reserved for one machine. Hold the reservation until the machine has started.
pub struct MemoryReservation<'a>(&'a Capacity);

impl Capacity {
    pub async fn admit(&self, memory_mib: u32, wait: bool) -> Result<MemoryReservation<'_>> {
        loop {
            let host = Memory::of_host().map_err(|error| Error::Internal(error.to_string()))?;
            if u64::from(memory_mib) > host.total_mib {
                let problem = format!("This host has only {} MB of memory.", host.total_mib);
                return Err(Error::usage(problem, "Give a smaller --memory."));
            }
            match self.admit_within(host.available_mib) {
                Err(_) if wait => tokio::time::sleep(RECHECK).await,
                admitted => return admitted,
            }
        }
    }

    fn admit_within(&self, available_mib: u64) -> Result<MemoryReservation<'_>> {
        let mut starting = self.starting.lock().unwrap();
        let needed_mib = HEADROOM_MIB + STARTING_MIB * (*starting + 1);
        if available_mib < needed_mib {
            return Err(Error::NoCapacity { available_mib, needed_mib });
        }
        *starting += 1;
        Ok(MemoryReservation(self))
    }
}

impl Drop for MemoryReservation<'_> {
    fn drop(&mut self) {
        *self.0.starting.lock().unwrap() -= 1;
    }
}

struct Memory {
    total_mib: u64,
    available_mib: u64,
}

impl Memory {
    fn of_host() -> Result<Self, sysinfo::Error> {
        let mut system = sysinfo::System::new()?;
        system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
        // Use `rss`, because a container's page cache counts against its limit but can be
        // reclaimed.
        let in_container = system.cgroup_limits().map(|c| c.total_memory.saturating_sub(c.rss));
        Ok(Self {
            total_mib: system.total_memory() >> 20,
            available_mib: system.available_memory().min(in_container.unwrap_or(u64::MAX)) >> 20,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machines_that_are_starting_count_against_free_memory() {
        let capacity = Capacity::default();
        let first = capacity.admit_within(800).unwrap();
        let refused = capacity.admit_within(800).err().unwrap();
        assert!(matches!(refused, Error::NoCapacity { available_mib: 800, needed_mib: 1024 }));
        drop(first);
        assert!(capacity.admit_within(800).is_ok());
    }
}
