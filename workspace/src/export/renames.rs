//! Detects renames by pairing deleted files with added files, in time linear in the number of
//! files.
//!
//! A wrong pair only makes the patch harder to read. The patch still holds the whole difference.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;

use bstr::ByteSlice;

use super::spool::Spool;
use super::{Change, Mode, Version};
use crate::names;

/// Larger files are paired only when they are identical.
const MAX_COMPARED_BYTES: u64 = 1 << 20;
/// Similar files are found through this many lines of each file: the lines with the smallest
/// hashes.
const SKETCH_LINES: usize = 16;
/// A line that occurs in more files than this does not help to identify a file.
const MAX_FILES_PER_LINE: usize = 16;

/// Turns matching deletions and additions in `changes` into renames, and keeps the order.
pub fn pair(mut changes: Vec<Change>, spool: &Spool) -> io::Result<Vec<Change>> {
    // Files with the same name are paired first, so that identical files in a moved directory keep
    // their names.
    pair_identical(&mut changes, |path| names::split(path).1);
    pair_identical(&mut changes, |_| b"");
    pair_similar(&mut changes, spool)?;
    changes.retain(|change| change.before.is_some() || change.after.is_some());
    Ok(changes)
}

/// Returns the file if it may be part of a rename. Empty files may not, because they are all alike.
/// Links may not, because `git apply` loses track of a renamed link when it checks that no path
/// leads through a link.
fn candidate<'a>(side: &'a Option<Version>, other: &Option<Version>) -> Option<&'a Version> {
    side.as_ref().filter(|file| {
        other.is_none() && file.fingerprint.size > 0 && file.fingerprint.mode != Mode::Symlink
    })
}

fn deleted(change: &Change) -> Option<&Version> {
    candidate(&change.before, &change.after)
}

fn added(change: &Change) -> Option<&Version> {
    candidate(&change.after, &change.before)
}

fn rename(changes: &mut [Change], from: usize, to: usize) {
    changes[to].from = Some(changes[from].path.clone());
    changes[to].before = changes[from].before.take();
}

fn pair_identical(changes: &mut [Change], key: fn(&[u8]) -> &[u8]) {
    let mut sources: HashMap<_, VecDeque<usize>> = HashMap::new();
    for (index, change) in changes.iter().enumerate() {
        if let Some(old) = deleted(change) {
            sources
                .entry((old.fingerprint.sha256.0, key(&change.path)))
                .or_default()
                .push_back(index);
        }
    }
    let mut pairs = Vec::new();
    for (to, change) in changes.iter().enumerate() {
        let same = added(change)
            .and_then(|new| sources.get_mut(&(new.fingerprint.sha256.0, key(&change.path))));
        pairs.extend(same.and_then(VecDeque::pop_front).map(|from| (from, to)));
    }
    for (from, to) in pairs {
        rename(changes, from, to);
    }
}

fn pair_similar(changes: &mut [Change], spool: &Spool) -> io::Result<()> {
    if !changes.iter().any(|change| added(change).is_some()) {
        return Ok(());
    }
    let mut files_by_line: HashMap<u64, Vec<usize>> = HashMap::new();
    for (index, change) in changes.iter().enumerate() {
        for line in Lines::of(deleted(change), spool)?.sketch() {
            let files = files_by_line.entry(line).or_default();
            if files.len() < MAX_FILES_PER_LINE {
                files.push(index);
            }
        }
    }
    if files_by_line.is_empty() {
        return Ok(());
    }
    for to in 0..changes.len() {
        let new = Lines::of(added(&changes[to]), spool)?;
        let new_size = new.size() as u64;
        let mut votes: BTreeMap<usize, usize> = BTreeMap::new();
        for &from in new.sketch().filter_map(|line| files_by_line.get(&line)).flatten() {
            // An old file more than twice as large as the new file cannot be similar. Reading it
            // for each small file would make the work quadratic.
            if deleted(&changes[from]).is_some_and(|old| old.fingerprint.size <= 2 * new_size) {
                *votes.entry(from).or_default() += 1;
            }
        }
        let best = votes.into_iter().max_by_key(|&(from, count)| (count, Reverse(from)));
        if let Some((from, _)) = best
            && Lines::of(deleted(&changes[from]), spool)?.resemble(&new)
        {
            rename(changes, from, to);
        }
    }
    Ok(())
}

/// Maps the hash of each distinct line in a text file to the total bytes of that line's
/// occurrences.
#[derive(Default)]
struct Lines(BTreeMap<u64, usize>);

impl Lines {
    /// Hashes a file's lines. The result is empty for a binary or very large file.
    fn of(file: Option<&Version>, spool: &Spool) -> io::Result<Self> {
        let mut lines = Self::default();
        let Some(file) = file.filter(|file| file.fingerprint.size <= MAX_COMPARED_BYTES) else {
            return Ok(lines);
        };
        let content = spool.load(file)?;
        if !content.contains(&0) {
            let hasher = BuildHasherDefault::<DefaultHasher>::default();
            for line in content.lines_with_terminator() {
                *lines.0.entry(hasher.hash_one(line)).or_default() += line.len();
            }
        }
        Ok(lines)
    }

    fn size(&self) -> usize {
        self.0.values().sum()
    }

    fn sketch(&self) -> impl Iterator<Item = u64> {
        self.0.keys().copied().take(SKETCH_LINES)
    }

    /// Whether the files share at least half of the larger file, which is Git's default threshold.
    fn resemble(&self, other: &Self) -> bool {
        let shared = self.0.iter().filter_map(|(line, bytes)| Some(other.0.get(line)?.min(bytes)));
        2 * shared.sum::<usize>() >= self.size().max(other.size())
    }
}
