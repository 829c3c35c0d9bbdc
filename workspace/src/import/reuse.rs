//! Lets an import keep the unchanged files in the layer of an earlier import.
//!
//! A file's times cannot prove that the file is unchanged. A write through a memory mapping updates
//! the times late or never, and so does a second write within one tick of the file system's clock.
//! Times only choose the candidates, and each candidate is then compared with its earlier copy byte
//! for byte.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use bstr::{BString, ByteSlice};
use dynocap_layer::{Content, EntryKind, Layer, LayerError};
use tempfile::TempPath;

use super::walk::Item;
use crate::git::object::{Hashing, ObjectId};
use crate::root::Stat;

/// The size of each comparison, which is small enough for both buffers to stay in the processor's
/// cache.
const COMPARED_BYTES: usize = 128 << 10;

/// For each file in a layer, the metadata that the source file had when it was copied.
#[derive(Debug, Default)]
pub struct Stamps(HashMap<BString, Stamp>);

#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub stat: Stat,
    /// The hash of the copied bytes, if the import computed a hash.
    pub hash: Option<(Hashing, ObjectId)>,
}

/// A private copy of an import's layer, which the next import can modify in place.
pub struct SpareLayer {
    pub layer: TempPath,
    pub stamps: Stamps,
}

/// The files that an import may keep, and the stamps that it records for the next import.
#[derive(Default)]
pub struct Reuse {
    /// The files that look unchanged, each with its content in the spare layer.
    candidates: HashMap<BString, (Stamp, Content)>,
    buffer: Vec<u8>,
    pub stamps: Stamps,
}

impl Stamps {
    /// Whether the stamped files make up at least half of the layer. Below that share, erasing the
    /// other files costs more than reuse saves, and the layer would grow with every import.
    pub fn fill_half_of(&self, layer: &Path) -> bool {
        let bytes: u64 = self.0.values().map(|stamp| stamp.stat.size).sum();
        fs::metadata(layer).is_ok_and(|layer| bytes >= layer.len() / 2)
    }
}

impl SpareLayer {
    /// Moves the layer to `to` and prepares to reuse it. Returns `None` if too little of the layer
    /// is unchanged.
    pub(super) fn claim(self, items: &[Item], with_history: bool, to: &Path) -> Option<Reuse> {
        let Stamps(mut earlier) = self.stamps;
        let files = items.iter().filter_map(|item| {
            earlier.remove_entry(item.path.as_bstr()).filter(|(_, stamp)| stamp.stat == item.stat)
        });
        let mut kept = Stamps(files.collect());
        // Files in `.git` count as unchanged. Which packs and LFS objects are still wanted is known
        // only later, and they seldom change.
        let is_history = |path: &BString| with_history && path.starts_with(b".git/");
        kept.0.extend(earlier.into_iter().filter(|(path, _)| is_history(path)));
        if !kept.fill_half_of(&self.layer) {
            return None;
        }
        let reuse = Reuse::of(&self.layer, kept).ok()?;
        self.layer.persist(to).ok().map(|()| reuse)
    }
}

impl Reuse {
    fn of(layer: &Path, Stamps(mut stamps): Stamps) -> Result<Self, LayerError> {
        let (layer, mut candidates) = (Layer::open(layer)?, HashMap::with_capacity(stamps.len()));
        for entry in layer.descendants(b"") {
            let entry = entry?;
            if let Some((path, stamp)) = stamps.remove_entry(&entry.path)
                && matches!(entry.kind, EntryKind::File { size, .. } if size == stamp.stat.size)
            {
                candidates.insert(path, (stamp, layer.read(&entry)));
            }
        }
        Ok(Self { candidates, buffer: vec![0; 2 * COMPARED_BYTES], stamps: Stamps::default() })
    }

    /// Returns the earlier stamp of `path`, if the spare layer holds exactly the current content of
    /// `file` and the stamp has the wanted kind of hash. The file's offset does not move.
    pub fn unchanged(
        &mut self,
        path: &[u8],
        file: &File,
        stat: &Stat,
        hashing: Option<Hashing>,
    ) -> Option<Stamp> {
        let (stamp, copy) = self.candidates.remove(path.as_bstr())?;
        let has_hash = hashing.is_none() || stamp.hash.map(|(hashing, _)| hashing) == hashing;
        // A read error is ignored here, because the copy that follows reports it.
        (stamp.stat == *stat && has_hash && self.is_equal(file, copy, stat.size).unwrap_or(false))
            .then_some(stamp)
    }

    /// Records the stamp of a file that the new layer holds.
    pub fn stamp(&mut self, path: &[u8], stamp: Stamp) {
        self.stamps.0.insert(path.into(), stamp);
    }

    fn is_equal(&mut self, file: &File, mut copy: Content, size: u64) -> io::Result<bool> {
        let (now, before) = self.buffer.split_at_mut(COMPARED_BYTES);
        for at in (0..size).step_by(COMPARED_BYTES) {
            let len = (size - at).min(COMPARED_BYTES as u64) as usize;
            file.read_exact_at(&mut now[..len], at)?;
            copy.read_exact(&mut before[..len])?;
            if now[..len] != before[..len] {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
