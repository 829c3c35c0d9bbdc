//! Patches that start from another [`State`] than the baseline: a task's own work after it has merged
//! the user's newer commits, and the part of its work that has not been applied yet.
//!
//! Such a result has the directory `base/`, with the files that its patch replaces.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use dynocap_layer::{EntryKind, Layer, LayerError, LayerWriter, Meta};

use super::record::Record;
use super::spool::{self, Spool};
use super::state::{State, merge_or_theirs, read_patch, write_patch};
use super::{Budget, Change, Export, ExportError, PATCH_FILE, Version, renames, result, verify};
use crate::{Project, names};

const BASE_DIRECTORY: &str = "base";
const REPLACED: &str = "base/replaced.layer";
/// The state of the workspace, and the state with the user's newer commits.
const WORKSPACE: &str = "base/workspace.patch";
const UPSTREAM: &str = "base/upstream.patch";
const OMITTED: &str = "base/omitted";

/// Returns the layer that a result's patch applies to.
pub fn base_of(result: &Path, baseline: &Path) -> Result<Layer, LayerError> {
    let replaced = result.join(REPLACED);
    Layer::open(if replaced.exists() { &replaced } else { baseline })
}

impl Export {
    /// Leaves out of the patch what the states in the files `upstreams` have already.
    pub fn rebase(&mut self, upstreams: &[PathBuf], project: &Project) -> Result<(), ExportError> {
        let mut upstream = State::default();
        for file in upstreams {
            let state = State::read(file, &mut self.spool)?;
            upstream.merge(&State::default(), &state, &mut self.spool)?;
        }
        let changes = State::of(&self.changes).changes_since(&upstream, &self.spool)?;
        fs::create_dir_all(self.directory.join(BASE_DIRECTORY))?;
        fs::rename(self.patch_path(), self.directory.join(WORKSPACE))?;
        upstream.write(&self.directory.join(UPSTREAM), &self.spool, project.object_format())?;
        self.changes = write_with_base(&changes, &self.spool, project, &self.directory)?;
        Ok(())
    }

    /// Stores the paths that the patch leaves out although they exist, so that a [`Part`] does not
    /// take them for deleted.
    pub fn store_omitted(&self) -> Result<(), ExportError> {
        let paths = bstr::join("\0", self.ignored.iter().chain(self.left_out()));
        self.budget().spend(paths.len() as u64)?;
        fs::create_dir_all(self.directory.join(BASE_DIRECTORY))?;
        Ok(fs::write(self.directory.join(OMITTED), paths)?)
    }
}

/// Writes the state of a project after the user's newer commits. `commits` has the files that those
/// commits change, below `old/` and `new/`. Edits that were imported uncommitted are merged in.
pub fn write_upstream(
    commits: &Layer,
    (baseline, project): (&Layer, &Project),
    path: &Path,
    budget: Budget,
) -> Result<(), ExportError> {
    let mut spool = Spool::create(baseline, path.parent().expect("a file has a directory"))?;
    spool.budget = budget;
    let mut paths = BTreeSet::new();
    for entry in commits.descendants(b"old").chain(commits.descendants(b"new")) {
        let entry = entry?;
        let inner = BString::from(&entry.path[b"old/".len()..]);
        let is_valid = names::is_exportable(&inner);
        paths.extend((entry.kind != EntryKind::Dir && is_valid).then_some(inner));
    }
    let mut state = State::default();
    for path in paths {
        let mut side = |name: &[u8]| -> Result<Option<Version>, ExportError> {
            let Some(entry) = commits.get(&[name, &path].concat())? else { return Ok(None) };
            match Version::imported(entry.clone()) {
                Some(file) if file.link_target().is_none() => {
                    spool::copy(commits.read(&entry), &mut spool)?;
                    Ok(Some(spool.keep(file.fingerprint.mode)))
                }
                other => Ok(other),
            }
        };
        let (old, new) = (side(b"old/")?, side(b"new/")?);
        let merged = merge_or_theirs([old, state.get(&path, &spool)?, new], &mut spool)?;
        state.0.insert(path, merged);
    }
    state.write(path, &spool, project.object_format())?;
    Ok(File::open(path)?.sync_all()?)
}

/// What a directory has been given of a task's changes.
pub enum Given {
    Nothing,
    /// The file with the record of the latest apply, which need not exist.
    Record(PathBuf),
    Everything,
}

/// A part of a task's changes.
pub struct Part<'a> {
    pub given: Given,
    /// Whether to leave out what has been applied.
    pub unapplied: bool,
    /// Files and directories, from the project's root. Empty for all.
    pub paths: &'a [BString],
}

pub struct WrittenPart {
    pub changes: u64,
    /// The old and the new name of each rename of which an apply takes only one.
    pub split_renames: Vec<(BString, BString)>,
}

impl Part<'_> {
    /// Writes this part of the changes in the directory `whole` as a result in the directory `into`.
    /// Also writes to `next_applied` the record that holds once that result is applied.
    pub fn write(
        &self,
        whole: &Path,
        (baseline, project): (&Layer, &Project),
        (into, next_applied): (&Path, Option<&Path>),
        budget: Budget,
    ) -> Result<WrittenPart, ExportError> {
        fs::create_dir_all(into.join(BASE_DIRECTORY))?;
        let mut spool = Spool::create(baseline, into)?;
        spool.budget = budget;
        let own = if whole.join(WORKSPACE).exists() { WORKSPACE } else { PATCH_FILE };
        let workspace = State::of(&read_patch(File::open(whole.join(own))?, &mut spool)?);
        let upstream = State::read(&whole.join(UPSTREAM), &mut spool)?;
        let mut record = match &self.given {
            Given::Nothing => Record::default(),
            Given::Record(file) => Record::read(file, &mut spool)?,
            Given::Everything => Record { applied: workspace.clone(), upstream: upstream.clone() },
        };
        // The directory has the user's own commits too.
        record.applied.merge(&record.upstream, &upstream, &mut spool)?;
        record.upstream = upstream;
        let earlier = if self.unapplied { &record.applied } else { &record.upstream };

        for wanted in self.paths {
            let is_changed =
                workspace.0.keys().chain(earlier.0.keys()).any(|path| is_within(path, wanted));
            let plain = bstr::join("/", components(wanted));
            if !is_changed && next_applied.is_some() {
                return Err(ExportError::Unchanged(wanted.clone()));
            } else if !is_changed && !plain.is_empty() && baseline.get(&plain)?.is_none() {
                return Err(ExportError::NoSuchPath(wanted.clone()));
            }
        }
        let omitted = fs::read(whole.join(OMITTED)).unwrap_or_default();
        let omitted = HashSet::<&[u8]>::from_iter(
            omitted.split_str("\0").map(|it| it.trim_end_with(|c| c == '/')),
        );
        let mut changes = workspace.changes_since(earlier, &spool)?;
        changes.retain(|Change { path, after, .. }| {
            let is_omitted = || {
                omitted.contains(&path[..]) || names::ancestors(path).any(|it| omitted.contains(it))
            };
            after.is_some() || workspace.0.contains_key(path) || !is_omitted()
        });
        let mut split_renames = Vec::new();
        if next_applied.is_some() && !self.paths.is_empty() {
            let paired = renames::pair(changes.clone(), &spool)?;
            split_renames.extend(paired.into_iter().filter_map(|it| Some((it.from?, it.path))));
            split_renames.retain(|(from, to)| self.selects(from) != self.selects(to));
        }
        changes.retain(|change| self.selects(&change.path));
        if let Some(file) = next_applied {
            record.applied.0.extend(State::of(&changes).0);
            record.write(file, &spool, project.object_format())?;
        }
        let changes = write_with_base(&changes, &spool, project, into)?;
        result::write_entries(&changes, &spool.budget, into)?;
        Ok(WrittenPart { changes: changes.len() as u64, split_renames })
    }

    fn selects(&self, path: &[u8]) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|wanted| is_within(path, wanted))
    }
}

fn is_within(path: &[u8], wanted: &[u8]) -> bool {
    let mut own = path.split_str("/");
    components(wanted).all(|name| own.next() == Some(name))
}

/// The names in a path as a user may write it, such as `./src/`.
fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split_str("/").filter(|name| !matches!(name, [] | [b'.']))
}

/// Writes and verifies a patch with the files that it replaces. Returns the changes with renames.
fn write_with_base(
    changes: &[Change],
    spool: &Spool,
    project: &Project,
    into: &Path,
) -> Result<Vec<Change>, ExportError> {
    let mut replaced = LayerWriter::create(&into.join(REPLACED))?;
    for (path, old) in changes.iter().filter_map(|it| Some((&it.path, it.before.as_ref()?))) {
        spool.budget.spend(old.fingerprint.size)?;
        let mode = old.fingerprint.mode.permissions() as u16;
        let meta = Meta { mode, uid: 0, gid: 0, mtime: 0, mtime_nanos: 0 };
        match old.link_target() {
            Some(target) => replaced.add_symlink(path, meta, target)?,
            None => replaced.add_file(path, meta, spool.open(old))?,
        }
    }
    let (paired, patch) = (renames::pair(changes.to_vec(), spool)?, into.join(PATCH_FILE));
    write_patch(&paired, spool, project.object_format(), &patch)?;
    let written = File::open(patch)?;
    verify::verify(BufReader::with_capacity(spool::BUFFER, written), &replaced.finish()?, changes)?;
    Ok(paired)
}
