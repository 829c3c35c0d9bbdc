//! Compares the guest's tree with the baseline, visiting only the paths that the guest says may
//! differ.
//!
//! The walk is breadth first, so it takes one round trip for each level. Every path is built here
//! from checked names, and only listed directories are entered, so no path leads through a link.

use std::collections::HashSet;
use std::io::Write;
use std::rc::Rc;

use bstr::{BStr, BString, ByteSlice};
use dynocap_layer::{Entry, EntryKind, Layer};

use super::limits::{LimitedCounter, Limits, at_most};
use super::receive::{Directory, Receiver};
use super::spool::Spool;
use super::{Change, EditedTree, ExportError, Keep, ListedKind, Mode, Refusal, Version};
use crate::git::StepBudget;
use crate::git::rules::{Rules, Scope};
use crate::{Project, names};

const IGNORE_FILE: &str = ".gitignore";

#[derive(Default)]
pub struct Found {
    /// The changes, sorted by path and without renames.
    pub changes: Vec<Change>,
    /// As in [`super::Export::ignored`].
    pub ignored: Vec<BString>,
    pub git_touched: bool,
}

/// A directory to be listed.
struct Visit {
    path: BString,
    /// The ignore rules. `None` inside an ignored directory, where every new path is ignored.
    rules: Option<Rc<Scope>>,
}

/// A regular file to be read.
struct FileToRead {
    path: BString,
    size: u64,
    mode: Mode,
    before: Option<Version>,
}

struct Walk<'a> {
    baseline: &'a Layer,
    guest: Receiver<'a>,
    keep: &'a Keep,
    /// The ignored directories that were entered only to look for paths to keep.
    searched: HashSet<BString>,
    ignore_bytes: LimitedCounter,
    ignore_lines: LimitedCounter,
    ignore_steps: StepBudget,
    next: Vec<Visit>,
    wanted: Vec<FileToRead>,
    found: Found,
}

pub fn walk(
    baseline: &Layer,
    project: &Project,
    tree: &mut dyn EditedTree,
    spool: &mut Spool,
    limits: Limits,
    keep: &Keep,
) -> Result<Found, ExportError> {
    let outer = Rc::new(Scope {
        rules: Rules::of_ignore_file(&project.outer_ignore),
        depth: 0,
        outer: None,
    });
    let mut walk = Walk {
        baseline,
        guest: Receiver::new(tree, limits),
        keep,
        searched: HashSet::new(),
        ignore_bytes: LimitedCounter::new(limits.ignore_bytes, "bytes of changed .gitignore files"),
        ignore_lines: LimitedCounter::new(limits.ignore_lines, "lines of changed .gitignore files"),
        ignore_steps: StepBudget::at_most(limits.ignore_steps),
        next: vec![Visit { path: BString::default(), rules: Some(outer) }],
        wanted: Vec::new(),
        found: Found::default(),
    };
    for depth in 0.. {
        let mut visits = std::mem::take(&mut walk.next);
        let Some(first) = visits.first() else { break };
        at_most(depth, limits.depth, "levels of directories", &first.path)?;
        let paths: Vec<_> = visits.iter().map(|visit| visit.path.clone()).collect();
        let listed = walk.guest.list(&paths)?;
        walk.add_rules(&mut visits, depth as usize, &listed, spool)?;
        for (visit, directory) in visits.iter().zip(listed) {
            walk.compare_directory(visit, directory)?;
        }
    }
    walk.read_files(spool)?;
    walk.found.changes.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    walk.found.fold_ignored(&walk.searched);
    Ok(walk.found)
}

impl Walk<'_> {
    /// Adds each directory's own `.gitignore`, as it is in the edited tree, to that directory's
    /// rules. The directories are `depth` components deep.
    fn add_rules(
        &mut self,
        visits: &mut [Visit],
        depth: usize,
        listed: &[Directory],
        spool: &Spool,
    ) -> Result<(), ExportError> {
        let mut texts = vec![Vec::new(); visits.len()];
        let (mut owners, mut paths, mut sizes) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (visit, directory)) in visits.iter().zip(listed).enumerate() {
            let path = names::join(&visit.path, IGNORE_FILE.as_bytes());
            match directory.entries.get(BStr::new(IGNORE_FILE)) {
                _ if visit.rules.is_none() => {}
                Some(&ListedKind::File { size, .. }) => {
                    owners.push(index);
                    paths.push(path);
                    sizes.push(size);
                }
                None if !directory.complete => {
                    // A `.gitignore` that is a link is skipped, as it is by Git.
                    let imported = self.baseline.get(&path)?.and_then(Version::imported);
                    if let Some(file) =
                        imported.filter(|file| file.fingerprint.mode != Mode::Symlink)
                    {
                        texts[index] = spool.load(&file)?;
                    }
                }
                _ => {}
            }
        }
        self.guest.read(&paths, &sizes, &mut |chunk| {
            let path = &paths[chunk.file];
            self.ignore_bytes.charge(chunk.data.len() as u64, path)?;
            self.ignore_lines.charge(chunk.data.find_iter("\n").count() as u64, path)?;
            texts[owners[chunk.file]].extend_from_slice(chunk.data);
            Ok(())
        })?;
        for (visit, text) in visits.iter_mut().zip(texts).filter(|(_, text)| !text.is_empty()) {
            let (rules, outer) = (Rules::of_ignore_file(&text), visit.rules.take());
            visit.rules = Some(Rc::new(Scope { rules, depth, outer }));
        }
        Ok(())
    }

    fn compare_directory(&mut self, visit: &Visit, listed: Directory) -> Result<(), ExportError> {
        if listed.complete && (visit.path.is_empty() || self.was_directory(&visit.path)?) {
            for child in self.baseline.children(&visit.path)? {
                if !listed.entries.contains_key(BStr::new(names::split(&child.path).1)) {
                    self.delete(child)?;
                }
            }
        }
        self.found.git_touched |=
            visit.path.is_empty() && listed.entries.contains_key(BStr::new(".git"));
        for (name, kind) in listed.entries {
            let path = names::join(&visit.path, &name);
            if names::is_git(&name) {
                continue;
            }
            // A link named `.gitmodules` would make Git refuse the whole patch.
            let is_refused =
                matches!(kind, ListedKind::Symlink { .. }) && names::is_gitmodules(&name);
            if !is_refused {
                self.compare_entry(visit, path, kind)?;
            }
        }
        Ok(())
    }

    fn was_directory(&self, path: &[u8]) -> Result<bool, ExportError> {
        Ok(self.baseline.get(path)?.is_some_and(|entry| matches!(entry.kind, EntryKind::Dir)))
    }

    fn compare_entry(
        &mut self,
        visit: &Visit,
        path: BString,
        kind: ListedKind,
    ) -> Result<(), ExportError> {
        let is_directory = kind == ListedKind::Directory;
        let is_present = !matches!(kind, ListedKind::Deleted | ListedKind::Other);
        let mut imported = self.baseline.get(&path)?;
        let is_replaced = |old: &mut Entry| matches!(old.kind, EntryKind::Dir) != is_directory;
        if let Some(old) = imported.take_if(|old| !is_present || is_replaced(old)) {
            self.delete(old)?;
        }
        if !is_present {
            return Ok(());
        }
        let is_ignored = match &visit.rules {
            _ if imported.is_some() && !is_directory => false,
            Some(rules) => self.is_ignored(rules, &path, is_directory)?,
            None => true,
        };
        // Git never ignores what `git add --force` or `git mv` has put in its index.
        if is_ignored
            && imported.is_none()
            && !self.keep.selects(&path, is_directory)
            && !(self.found.git_touched && self.guest.tracks(&path)?)
        {
            let slash: &[u8] = if is_directory { b"/" } else { b"" };
            self.found.ignored.push([&path, slash].concat().into());
            if !is_directory || !self.keep.reaches_into(&path) {
                return Ok(());
            }
            self.searched.insert(path.clone());
        }
        at_most(path.len() as u64, names::MAX_PATH as u64, "bytes in one path", &path)?;
        let before = imported.and_then(Version::imported);
        match kind {
            ListedKind::File { executable, size } => {
                self.wanted.push(FileToRead {
                    path,
                    size,
                    mode: Mode::of_file(executable),
                    before,
                });
            }
            ListedKind::Symlink { target } => {
                self.found.record(path, before, Some(Version::link(target)));
            }
            _ => self.next.push(Visit { path, rules: visit.rules.clone().filter(|_| !is_ignored) }),
        }
        Ok(())
    }

    fn is_ignored(&self, rules: &Scope, path: &[u8], is_directory: bool) -> Result<bool, Refusal> {
        let components = Vec::from_iter(path.split_str("/"));
        let is_ignored = rules.ignores(&components, is_directory, false, &self.ignore_steps);
        if self.ignore_steps.ran_out() {
            return Err(Refusal::IgnoreRules(names::excerpt(path)));
        }
        Ok(is_ignored)
    }

    /// Records the deletion of `entry` and of everything below it.
    fn delete(&mut self, entry: Entry) -> Result<(), ExportError> {
        if !names::is_exportable(&entry.path) {
            return Ok(());
        }
        if !matches!(entry.kind, EntryKind::Dir) {
            self.found.record(entry.path.clone(), Version::imported(entry), None);
            return Ok(());
        }
        for below in self.baseline.descendants(&entry.path) {
            let below = below?;
            if names::is_exportable(&below.path) {
                self.found.record(below.path.clone(), Version::imported(below), None);
            }
        }
        Ok(())
    }

    fn read_files(&mut self, spool: &mut Spool) -> Result<(), ExportError> {
        let paths: Vec<_> = self.wanted.iter().map(|file| file.path.clone()).collect();
        let sizes: Vec<_> = self.wanted.iter().map(|file| file.size).collect();
        self.guest.read(&paths, &sizes, &mut |chunk| {
            spool.write_all(chunk.data)?;
            if !chunk.end {
                return Ok(());
            }
            let file = &mut self.wanted[chunk.file];
            let (path, before) = (std::mem::take(&mut file.path), file.before.take());
            if chunk.gone {
                spool.discard();
                self.found.record(path, before, None);
            } else if before.as_ref().is_some_and(|old| old.fingerprint == spool.pending(file.mode))
            {
                spool.discard();
            } else {
                self.found.record(path, before, Some(spool.keep(file.mode)));
            }
            Ok(())
        })
    }
}

impl Found {
    /// Shortens the list of ignored paths. A `searched` directory in which nothing was kept is
    /// listed as a whole. If something was kept, the directory's remaining entries are listed
    /// instead.
    fn fold_ignored(&mut self, searched: &HashSet<BString>) {
        let ancestors = self.changes.iter().flat_map(|change| {
            change.path.find_iter("/").map(|slash| change.path[..slash].as_bstr())
        });
        let partly_kept: HashSet<_> = ancestors.filter(|it| searched.contains(*it)).collect();
        self.ignored.retain(|listed| {
            let path = listed.strip_suffix(b"/").unwrap_or(listed);
            let parent = names::split(path).0.as_bstr();
            !partly_kept.contains(path.as_bstr())
                && (partly_kept.contains(parent) || !searched.contains(parent))
        });
        self.ignored.sort_unstable();
    }

    fn record(&mut self, path: BString, before: Option<Version>, after: Option<Version>) {
        if before.as_ref().map(|old| old.fingerprint) != after.as_ref().map(|new| new.fingerprint) {
            self.changes.push(Change { path, from: None, before, after });
        }
    }
}
