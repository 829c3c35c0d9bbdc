//! How much a guest may send in one export.

use bstr::BString;

use super::Refusal;

/// Limits on the host's time, memory and disk. Only the paths that the guest lists are counted. An
/// ignored directory is not listed unless a `--keep` pattern could match inside it.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub entries: u64,
    /// The deepest level of directories. Each level costs a round trip to the guest.
    pub depth: u64,
    /// The total size of all paths and link targets, which are held in memory.
    pub name_bytes: u64,
    /// The total size of the changed `.gitignore` files, which are held in memory.
    pub ignore_bytes: u64,
    /// The total number of lines in the changed `.gitignore` files.
    pub ignore_lines: u64,
    /// The total number of comparisons in matching ignore rules against new paths.
    pub ignore_steps: u64,
    pub file_bytes: u64,
    pub total_bytes: u64,
    /// How many bytes may arrive beyond the listed sizes, from files that a command is still
    /// writing.
    pub growth_bytes: u64,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        entries: 1_000_000,
        depth: 256,
        name_bytes: 128 << 20,
        ignore_bytes: 4 << 20,
        ignore_lines: 50_000,
        ignore_steps: 4_000_000_000,
        file_bytes: 4 << 30,
        total_bytes: 16 << 30,
        growth_bytes: 1 << 30,
    };
}

/// A running total with a limit.
pub(super) struct LimitedCounter {
    used: u64,
    limit: u64,
    unit: &'static str,
}

impl LimitedCounter {
    pub fn new(limit: u64, unit: &'static str) -> Self {
        Self { used: 0, limit, unit }
    }

    pub fn charge(&mut self, amount: u64, path: &[u8]) -> Result<(), Refusal> {
        self.used = self.used.saturating_add(amount);
        at_most(self.used, self.limit, self.unit, path)
    }
}

pub(super) fn at_most(
    amount: u64,
    limit: u64,
    unit: &'static str,
    path: &[u8],
) -> Result<(), Refusal> {
    if amount > limit {
        return Err(Refusal::Limit { limit, unit, path: crate::names::excerpt(path) });
    }
    Ok(())
}

/// Splits paths into requests that fit in one message.
pub(super) fn batches(paths: &[BString]) -> impl Iterator<Item = &[BString]> {
    const REQUEST_BYTES: usize = 1 << 19;
    const FRAMING_BYTES: usize = 4;
    let mut bytes = 0;
    paths.chunk_by(move |previous, _| {
        bytes += previous.len() + FRAMING_BYTES;
        let fits = bytes < REQUEST_BYTES;
        if !fits {
            bytes = 0;
        }
        fits
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_keep_every_path_and_stay_under_a_mebibyte() {
        let paths: Vec<BString> = (0..1000).map(|n| format!("{n:04000}").into()).collect();
        let split: Vec<_> = batches(&paths).collect();
        assert_eq!(split.concat(), paths);
        assert_eq!(split.len(), 8);
        assert!(split.iter().all(|batch| batch.len() * 4000 < 1 << 20));
    }
}
