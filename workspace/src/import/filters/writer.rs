//! Writes the filters' scripts, and the content that they need, into the guest's `.git`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

use bstr::BString;
use dynocap_layer::{LayerError, Meta};

use super::{FILTERED_PATHS, Filter, Filters, lfs};
use crate::git::command::Cancelled;
use crate::git::config::Config;
use crate::git::object::{Hashing, ObjectId};
use crate::import::ImportError;
use crate::import::background_writer::BackgroundWriter;
use crate::import::copy::{Outcome, copy_file};
use crate::import::dot_git::Repository;
use crate::import::pack::{Objects, ScratchRepository};
use crate::root::{Root, Stat};

/// The scripts of one filter, by the operation that each performs.
type Scripts = [(&'static str, &'static str); 2];
const LFS_SCRIPTS: Scripts =
    [("clean", include_str!("lfs-clean.sh")), ("smudge", include_str!("lfs-smudge.sh"))];
const TABLE_SCRIPTS: Scripts =
    [("clean", include_str!("table-clean.sh")), ("smudge", include_str!("table-smudge.sh"))];

pub struct FilterWriter<'a> {
    pub filters: &'a Filters,
    /// The project's directory.
    pub root: Root,
    pub writer: &'a mut BackgroundWriter,
    /// The metadata for the files that are added.
    pub meta: Meta,
    pub cancelled: Cancelled<'a>,
}

impl FilterWriter<'_> {
    /// `outcomes` says what the copy found for each entry of the repository's index.
    pub fn write(
        &mut self,
        repository: &mut Repository,
        outcomes: &[Outcome],
        store: &ScratchRepository,
        objects: &Objects,
    ) -> Result<(), ImportError> {
        let Filters { names, lfs_storage, .. } = self.filters;
        if let Some(storage) = lfs_storage {
            self.add_lfs_objects(storage, repository, store, objects)?;
            self.add_scripts("lfs", LFS_SCRIPTS, &[lfs::FILTER.into()], &mut repository.config)?;
        }
        let others = names.iter().filter(|name| lfs_storage.is_none() || *name != lfs::FILTER);
        let others: Vec<_> = others.cloned().collect();
        if !others.is_empty() {
            self.add_table(repository, outcomes)?;
            self.add_scripts("table", TABLE_SCRIPTS, &others, &mut repository.config)?;
        }
        Ok(())
    }

    /// Makes `scripts` the guest's implementation of the filters called `names`.
    fn add_scripts(
        &mut self,
        kind: &str,
        scripts: Scripts,
        names: &[BString],
        config: &mut Config,
    ) -> Result<(), LayerError> {
        self.writer.add_dir(b".git/filters/tmp", Meta { mode: 0o755, ..self.meta })?;
        for (operation, script) in scripts {
            let path = format!("filters/{kind}-{operation}.sh");
            self.add_text(&format!(".git/{path}"), script.as_bytes())?;
            // Git starts a shell for each file. Sourcing the script in that shell saves starting a
            // second shell.
            let command = format!(
                "git_dir=.git; [ -d .git ] || git_dir=$(git rev-parse --git-common-dir); \
                 . \"$git_dir/{path}\""
            );
            for name in names {
                config.set(&format!("filter.{name}.{operation}"), &command);
                config.set(&format!("filter.{name}.required"), "true");
            }
        }
        Ok(())
    }

    /// Adds the real form of each file that the host's index shows as unchanged.
    fn add_table(
        &mut self,
        repository: &Repository,
        outcomes: &[Outcome],
    ) -> Result<(), ImportError> {
        let (mut paths, mut added) = (Vec::new(), BTreeSet::new());
        for (&position, filter) in &self.filters.by_position {
            let (entry, outcome) = (&repository.index.entries[position], outcomes[position]);
            if matches!(filter, Filter::Lfs(_)) || matches!(outcome, Outcome::Clean(_)) {
                continue;
            }
            paths.extend([entry.path.as_slice(), b"\0"].concat());
            let Outcome::Filtered { real, .. } = outcome else { continue };
            let stored = format!("{}\n", entry.id);
            self.add_text(&format!(".git/filters/stored/{real}"), stored.as_bytes())?;
            if added.insert(entry.id)
                && let Ok(file) = self.root.open_file(&entry.path)
            {
                let path = format!(".git/filters/real/{}", entry.id);
                self.add_checked(&path, &file, Hashing::Blob(repository.format()), real)?;
            }
        }
        Ok(self.add_text(FILTERED_PATHS, &paths)?)
    }

    /// Adds each LFS object that the imported history or index points to, if the host has the
    /// object.
    fn add_lfs_objects(
        &mut self,
        storage: &Path,
        repository: &Repository,
        store: &ScratchRepository,
        objects: &Objects,
    ) -> Result<(), ImportError> {
        // An object that the host's storage lacks may still be in the working tree.
        let (mut wanted, mut withheld) = (BTreeMap::new(), BTreeSet::new());
        for (&position, filter) in &self.filters.by_position {
            let (Filter::Lfs(pointer), path) = (filter, &repository.index.entries[position].path)
            else {
                continue;
            };
            if repository.withheld.contains(path) {
                withheld.insert(pointer.sha256);
            } else {
                wanted.insert(pointer.sha256, Some(path));
            }
        }
        let has_objects =
            storage.join("objects").read_dir().is_ok_and(|mut it| it.next().is_some());
        if has_objects {
            let pointers = lfs::pointers(store, objects.ids.iter().copied(), self.cancelled)?;
            for pointer in pointers.values().filter(|pointer| !withheld.contains(&pointer.sha256)) {
                wanted.entry(pointer.sha256).or_insert(None);
            }
        }
        let mut storage = Root::open(storage).ok();
        for (sha256, checked_out) in wanted {
            let name = lfs::object_path(&sha256.to_string());
            let stored = storage.as_mut().and_then(|root| root.open_file(name.as_bytes()).ok());
            let checked_out = checked_out.and_then(|path| self.root.open_file(path).ok());
            for file in stored.iter().chain(&checked_out) {
                if self.add_checked(&format!(".git/lfs/{name}"), file, Hashing::Sha256, sha256)? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Adds `file` if its content has the hash `expected`, and returns whether the file was added.
    fn add_checked(
        &mut self,
        path: &str,
        file: &File,
        hashing: Hashing,
        expected: ObjectId,
    ) -> Result<bool, LayerError> {
        let Some(stat) = Stat::of(file).ok().filter(|stat| stat.file_type.is_file()) else {
            return Ok(false);
        };
        let (path, hashing) = (path.as_bytes(), Some(hashing));
        let hash = copy_file(self.writer, path, self.meta, (file, &stat), hashing, self.cancelled)?;
        if hash != Some(expected) {
            self.writer.remove(path)?;
        }
        Ok(hash == Some(expected))
    }

    fn add_text(&mut self, path: &str, text: &[u8]) -> Result<(), LayerError> {
        self.writer.add_file(path.as_bytes(), self.meta, text.len() as u64, text)
    }
}
