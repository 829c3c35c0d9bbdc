//! A state of a project, which is its baseline with some paths changed. A state is stored as a patch.
//!
//! A task has up to three: its workspace, what has been applied to a directory, and the user's
//! newer commits that it has merged. Comparing two of them gives a patch that starts from neither
//! the baseline nor the workspace.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use bstr::BString;
use git2::{MergeFileInput, MergeFileResult};

use super::patch::{self, MAX_TEXT_BYTES, PatchReader, is_text};
use super::spool::{BUFFER, Spool};
use super::{Change, Mode, Version};
use crate::git::object::Format;

/// Each path that may differ from the baseline. `None` stands for a path that does not exist.
#[derive(Clone, Default)]
pub(super) struct State(pub BTreeMap<BString, Option<Version>>);

impl State {
    pub fn of(changes: &[Change]) -> Self {
        let left = changes.iter().filter_map(|change| Some((change.from.clone()?, None)));
        let made = changes.iter().map(|change| (change.path.clone(), change.after.clone()));
        Self(left.chain(made).collect())
    }

    /// Reads a stored state. A missing file stands for the baseline.
    pub fn read(path: &Path, spool: &mut Spool) -> io::Result<Self> {
        if !path.try_exists()? {
            return Ok(Self::default());
        }
        Ok(Self::of(&read_patch(File::open(path)?, spool)?))
    }

    /// Adds to this state what changed from `base` to `theirs`. Where the two conflict, theirs wins.
    pub fn merge(&mut self, base: &Self, theirs: &Self, spool: &mut Spool) -> io::Result<()> {
        for Change { path, before, after, .. } in theirs.changes_since(base, spool)? {
            let merged = merge_or_theirs([before, self.get(&path, spool)?, after], spool)?;
            self.0.insert(path, merged);
        }
        Ok(())
    }

    pub fn write(&self, path: &Path, spool: &Spool, format: Format) -> io::Result<()> {
        write_patch(&self.changes_since(&Self::default(), spool)?, spool, format, path)
    }

    pub fn get(&self, path: &BString, spool: &Spool) -> io::Result<Option<Version>> {
        match self.0.get(path) {
            Some(version) => Ok(version.clone()),
            None => Ok(spool
                .baseline()
                .get(path)
                .map_err(io::Error::other)?
                .and_then(Version::imported)),
        }
    }

    /// The changes from `earlier` to this state, sorted by path and without renames.
    pub fn changes_since(&self, earlier: &Self, spool: &Spool) -> io::Result<Vec<Change>> {
        let mut changes = Vec::new();
        for path in BTreeSet::from_iter(self.0.keys().chain(earlier.0.keys())) {
            let (before, after) = (earlier.get(path, spool)?, self.get(path, spool)?);
            if !is_same(&before, &after) {
                changes.push(Change { path: path.clone(), from: None, before, after });
            }
        }
        Ok(changes)
    }
}

fn is_same(one: &Option<Version>, other: &Option<Version>) -> bool {
    one.as_ref().map(|it| it.fingerprint) == other.as_ref().map(|it| it.fingerprint)
}

/// Merges two versions of a path, given as base, ours and theirs. If they conflict, theirs is taken.
pub(super) fn merge_or_theirs(
    versions: [Option<Version>; 3],
    spool: &mut Spool,
) -> io::Result<Option<Version>> {
    let is_small_file = |it: &Version| {
        it.fingerprint.mode != Mode::Symlink && it.fingerprint.size <= MAX_TEXT_BYTES
    };
    match versions {
        [base, ours, theirs] if is_same(&base, &theirs) => Ok(ours),
        [Some(base), Some(ours), Some(theirs)]
            if ours.fingerprint != base.fingerprint
                && [&base, &ours, &theirs].into_iter().all(is_small_file) =>
        {
            let texts = [spool.load(&base)?, spool.load(&ours)?, spool.load(&theirs)?];
            let merged = texts
                .iter()
                .all(|text| is_text(text))
                .then(|| merge_text(texts.each_ref().map(Vec::as_slice)));
            let Some(merged) = merged.transpose()?.filter(MergeFileResult::is_automergeable) else {
                return Ok(Some(theirs));
            };
            spool.write_all(merged.content())?;
            Ok(Some(spool.keep(theirs.fingerprint.mode)))
        }
        [_, _, theirs] => Ok(theirs),
    }
}

/// Merges three texts, given as base, ours and theirs. Edits that overlap get conflict markers.
pub(crate) fn merge_text(texts: [&[u8]; 3]) -> io::Result<MergeFileResult> {
    let [base, ours, theirs] = texts.map(|text| {
        let mut input = MergeFileInput::new();
        input.content(text);
        input
    });
    let mut options = git2::MergeFileOptions::new();
    options
        .our_label("yours")
        .and_then(|it| it.their_label("sandbox"))
        .map_err(io::Error::other)?;
    git2::merge_file(&base, &ours, &theirs, Some(&mut options)).map_err(io::Error::other)
}

pub(super) fn write_patch(
    changes: &[Change],
    spool: &Spool,
    format: Format,
    path: &Path,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER, spool.budget.meter(File::create_new(path)?));
    patch::write(changes, spool, format, &mut out)?;
    out.flush()
}

/// Applies a patch to the spool's baseline, which gives both sides of every change.
pub(crate) fn read_patch(patch: impl Read, spool: &mut Spool) -> io::Result<Vec<Change>> {
    let baseline = spool.baseline().clone();
    let mut reader = PatchReader::new(BufReader::with_capacity(BUFFER, patch), &baseline)?;
    let mut changes: Vec<Change> = Vec::new();
    while let Some(step) = reader.step(spool)? {
        let (old_path, before) = step.old.unzip();
        let (new_path, mode) = step.new.unzip();
        let after = mode.map(|mode| keep(spool, mode)).transpose()?;
        let Some(path) = new_path.or(old_path.clone()) else { continue };
        match changes.last_mut() {
            // A patch records a change of file type as a deletion followed by an addition.
            Some(last) if last.path == path => last.after = after,
            _ => {
                let from = old_path.filter(|old| *old != path);
                changes.push(Change { path, from, before, after });
            }
        }
    }
    Ok(changes)
}

fn keep(spool: &mut Spool, mode: Mode) -> io::Result<Version> {
    let kept = spool.keep(mode);
    Ok(if mode == Mode::Symlink { Version::link(spool.load(&kept)?.into()) } else { kept })
}
