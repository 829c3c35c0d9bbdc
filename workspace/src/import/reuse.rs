//! Lets an import keep the files that an earlier one copied, where they have not changed since.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bstr::{BString, ByteSlice};
use tempfile::TempPath;

use super::index::Index;
use super::root::Stat;
use super::walk::Item;

/// The coarsest clock of a file system. A second write within one tick changes no time.
const TICK: Duration = Duration::from_secs(2);

/// For files in a layer, the state of the source that they were copied in.
#[derive(Debug, Default)]
pub struct Stamps(HashMap<BString, Stat>);

/// A copy of an import's layer that nobody else uses, for the next import to change in place.
pub struct Earlier {
    pub layer: TempPath,
    pub stamps: Stamps,
}

/// What one import may keep, and what it leaves for the next.
pub struct Reuse {
    earlier: Stamps,
    pub stamps: Stamps,
    settled_before: i64,
}

impl Stamps {
    /// Whether their files are at least half of a layer. Below that, wiping the rest costs more
    /// than keeping them saves, and the layer would grow with every import.
    pub fn fill_half_of(&self, layer: &Path) -> bool {
        let bytes: u64 = self.0.values().map(|stat| stat.size).sum();
        fs::metadata(layer).is_ok_and(|layer| bytes >= layer.len() / 2)
    }
}

impl Earlier {
    /// Moves the layer to `to` and returns its stamps, if enough of it is still of use.
    /// `index` is that of the repository, if the guest gets one.
    pub(super) fn claim(self, items: &[Item], index: Option<&Index>, to: &Path) -> Option<Stamps> {
        // Only reading it can tell whether a file holds the blob of a stale index entry.
        let is_stale = |item: &Item| {
            let entry = index.and_then(|index| Some((index, index.position(&item.path)?)));
            entry.is_some_and(|(index, at)| !index.vouches_for(&index.entries[at], &item.stat))
        };
        let Stamps(mut earlier) = self.stamps;
        let files = items.iter().filter(|item| !is_stale(item)).filter_map(|item| {
            earlier.remove_entry(item.path.as_bstr()).filter(|(_, stat)| *stat == item.stat)
        });
        let mut kept = Stamps(files.collect());
        // Which packs are still wanted shows only later, and they seldom change.
        let is_pack = |path: &BString| index.is_some() && path.starts_with(b".git/");
        kept.0.extend(earlier.into_iter().filter(|(path, _)| is_pack(path)));
        (kept.fill_half_of(&self.layer) && self.layer.persist(to).is_ok()).then_some(kept)
    }
}

impl Reuse {
    /// Call it before any file is read.
    pub fn new(earlier: Stamps) -> Self {
        let settled = (SystemTime::now() - TICK).duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { earlier, stamps: Stamps::default(), settled_before: settled.as_secs() as i64 }
    }

    pub fn can_keep(&self, path: &[u8], stat: &Stat) -> bool {
        self.earlier.0.get(path.as_bstr()) == Some(stat)
    }

    /// Notes that the layer holds the file as it was in this state.
    pub fn stamp(&mut self, path: &[u8], stat: Stat) {
        if stat.file_type.is_file() && stat.ctime.0.max(stat.mtime.0) < self.settled_before {
            self.stamps.0.insert(path.into(), stat);
        }
    }
}
