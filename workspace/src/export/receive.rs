//! Receives the guest's replies, and checks that each reply matches its request and stays within
//! the limits.

use std::collections::{BTreeMap, BTreeSet};

use bstr::BString;

use super::limits::{LimitedCounter, Limits, at_most, batches};
use super::{Chunk, EditedTree, ExportError, Listed, ListedKind, Refusal};
use crate::names::{self, MAX_PATH};

/// Everything that the guest listed for one directory.
#[derive(Default)]
pub struct Directory {
    pub complete: bool,
    pub entries: BTreeMap<BString, ListedKind>,
}

pub struct Receiver<'a> {
    tree: &'a mut dyn EditedTree,
    limits: Limits,
    entries: LimitedCounter,
    name_bytes: LimitedCounter,
    listed_bytes: LimitedCounter,
    growth_bytes: LimitedCounter,
    tracked: Option<BTreeSet<BString>>,
}

impl<'a> Receiver<'a> {
    pub fn new(tree: &'a mut dyn EditedTree, limits: Limits) -> Self {
        Self {
            tree,
            limits,
            entries: LimitedCounter::new(limits.entries, "entries"),
            name_bytes: LimitedCounter::new(limits.name_bytes, "bytes of paths and link targets"),
            listed_bytes: LimitedCounter::new(limits.total_bytes, "bytes of content"),
            growth_bytes: LimitedCounter::new(limits.growth_bytes, "bytes beyond the listed sizes"),
            tracked: None,
        }
    }

    /// Whether the guest's Git tracks this ignored path, or any file below the path.
    pub fn tracks(&mut self, path: &BString) -> Result<bool, ExportError> {
        let tracked = match &mut self.tracked {
            Some(tracked) => tracked,
            unknown => unknown.insert(self.tree.tracked_though_ignored()?.into_iter().collect()),
        };
        let below = BString::from([path.as_slice(), b"/"].concat());
        let first_below = tracked.range(below.clone()..).next();
        Ok(tracked.contains(path) || first_below.is_some_and(|file| file.starts_with(&below)))
    }

    /// Lists the directories, and returns one [`Directory`] for each path.
    pub fn list(&mut self, paths: &[BString]) -> Result<Vec<Directory>, ExportError> {
        let mut all = Vec::with_capacity(paths.len());
        for batch in batches(paths) {
            let mut answers: Vec<Directory> = Vec::new();
            self.tree.list(batch, &mut |listing| {
                let index = listing.directory;
                let path = batch.get(index).ok_or(Refusal::Unasked)?;
                if index == answers.len() {
                    answers.push(Directory::default());
                } else if index + 1 != answers.len() {
                    return Err(Refusal::Unasked.into());
                } else if listing.entries.is_empty() {
                    // An empty listing counts as an entry. Otherwise an endless stream of them
                    // would never reach a limit.
                    self.entries.charge(1, path)?;
                }
                answers[index].complete |= listing.complete;
                for listed in listing.entries {
                    let path = names::join(path, &listed.name);
                    let bytes = check(&listed, &path)?;
                    self.entries.charge(1, &path)?;
                    self.name_bytes.charge(bytes, &path)?;
                    if answers[index].entries.insert(listed.name, listed.kind).is_some() {
                        return Err(Refusal::Repeated(names::excerpt(&path)).into());
                    }
                }
                Ok(())
            })?;
            if let Some(unanswered) = batch.get(answers.len()) {
                return Err(Refusal::CutOff(names::excerpt(unanswered)).into());
            }
            all.append(&mut answers);
        }
        Ok(all)
    }

    /// Reads files whose listed sizes are `sizes`. `each` receives all chunks of every file, in
    /// order.
    pub fn read(
        &mut self,
        paths: &[BString],
        sizes: &[u64],
        each: &mut dyn FnMut(Chunk<'_>) -> Result<(), ExportError>,
    ) -> Result<(), ExportError> {
        /// Every real chunk except a file's last is larger than this size.
        const SMALL_CHUNK: u64 = 1024;
        for (path, &size) in paths.iter().zip(sizes) {
            at_most(size, self.limits.file_bytes, "bytes in one file", path)?;
            self.listed_bytes.charge(size, path)?;
        }
        let mut first = 0;
        for batch in batches(paths) {
            let (mut current, mut received) = (0, 0u64);
            self.tree.read(batch, &mut |chunk| {
                let path = batch.get(current).filter(|_| chunk.file == current);
                let path = path.ok_or(Refusal::Unasked)?;
                let (file, length) = (first + current, chunk.data.len() as u64);
                let expected = sizes[file].saturating_sub(received);
                received += length;
                at_most(received, self.limits.file_bytes, "bytes in one file", path)?;
                // A tiny chunk is counted as `SMALL_CHUNK` bytes, so that an endless stream of tiny
                // chunks soon reaches a limit.
                let padding = if chunk.end { 0 } else { SMALL_CHUNK.saturating_sub(length) };
                self.growth_bytes.charge(length.saturating_sub(expected) + padding, path)?;
                if chunk.end {
                    (current, received) = (current + 1, 0);
                }
                each(Chunk { file, ..chunk })
            })?;
            if let Some(unfinished) = batch.get(current) {
                return Err(Refusal::CutOff(names::excerpt(unfinished)).into());
            }
            first += batch.len();
        }
        Ok(())
    }
}

/// Validates an entry, and returns the total size of its path and link target.
fn check(listed: &Listed, path: &[u8]) -> Result<u64, Refusal> {
    if !names::is_valid(&listed.name) {
        return Err(Refusal::BadName(names::excerpt(&listed.name)));
    }
    let mut bytes = path.len();
    if let ListedKind::Symlink { target } = &listed.kind {
        if target.is_empty() || target.len() > MAX_PATH || target.contains(&0) {
            return Err(Refusal::BadTarget(names::excerpt(path)));
        }
        bytes += target.len();
    }
    Ok(bytes as u64)
}
