//! Gives the guest's Git what it needs for files that go through a clean/smudge filter.
//!
//! Such a file has a *real form* in the working tree and a *stored form* in the history, such as an
//! LFS pointer or git-crypt's ciphertext. The host's filter programs never run, here or in the
//! guest. The guest gets shell scripts in their place. Those for LFS implement its format (`lfs`).
//! Those for any other filter look content up in a table of the imported files' two forms.

pub mod lfs;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use self::lfs::Pointer;
pub use self::writer::FilterWriter;
use super::ImportError;
use super::dot_git::{ATTRIBUTES, OUTER_ATTRIBUTES, Repository};
use super::pack::ScratchRepository;
use crate::git::command::Cancelled;

/// The file in a layer that lists the paths that have a filter other than LFS and were not in their
/// stored form at import. Each path ends with NUL.
pub const FILTERED_PATHS: &str = ".git/filters/paths";

#[derive(Clone, Copy)]
pub enum Filter {
    /// The entry's blob is this pointer.
    Lfs(Pointer),
    Other,
}

/// The filters of one repository.
#[derive(Default)]
pub struct Filters {
    /// The filter of each file, by the position of the file's entry in the index.
    by_position: BTreeMap<usize, Filter>,
    names: BTreeSet<BString>,
    /// The host's directory for LFS objects, if the repository uses LFS.
    lfs_storage: Option<PathBuf>,
}

impl Filters {
    /// Finds the filter of each entry in the index of the project in `dir`. `may_have_any` is false
    /// if no attributes file names a filter.
    pub fn find(
        repository: &Repository,
        store: &ScratchRepository,
        dir: &Path,
        may_have_any: bool,
        cancelled: Cancelled<'_>,
    ) -> Result<Self, ImportError> {
        let entries = &repository.index.entries;
        let named = if may_have_any {
            filter_names(repository, store, dir, cancelled)?
        } else {
            Vec::new()
        };
        let in_lfs = named.iter().filter(|(_, name)| name == lfs::FILTER);
        let pointers = lfs::pointers(store, in_lfs.map(|(at, _)| entries[*at].id), cancelled)?;
        let mut filters = Self::default();
        for (position, name) in named {
            let pointer = pointers.get(&entries[position].id).filter(|_| name == lfs::FILTER);
            filters
                .by_position
                .insert(position, pointer.map_or(Filter::Other, |p| Filter::Lfs(*p)));
            filters.names.insert(name);
        }
        // Attributes do not show that LFS is in use: without git-lfs on the host they have no
        // effect, and files are committed as they are.
        let storage = lfs::storage(&repository.checkout);
        filters.lfs_storage = (!pointers.is_empty() || storage.is_dir()).then_some(storage);
        Ok(filters)
    }

    pub fn of(&self, position: usize) -> Option<Filter> {
        self.by_position.get(&position).copied()
    }
}

/// Asks Git for the `filter` attribute of each index entry. No filter is run.
fn filter_names(
    repository: &Repository,
    store: &ScratchRepository,
    dir: &Path,
    cancelled: Cancelled<'_>,
) -> Result<Vec<(usize, BString)>, ImportError> {
    let attributes = repository.files.iter();
    for (name, text) in attributes.filter(|(name, _)| [ATTRIBUTES, OUTER_ATTRIBUTES].contains(name))
    {
        let path = store.path().join(name);
        fs::write(&path, text).map_err(ImportError::io("write", &path))?;
    }
    let paths = repository.index.entries.iter().flat_map(|entry| [entry.path.as_slice(), b"\0"]);
    let paths = bstr::concat(paths);
    let git = store
        .git()
        .current_dir(dir)
        .env("GIT_WORK_TREE", dir)
        .env("GIT_ATTR_NOSYSTEM", "1")
        .env("GIT_CONFIG_COUNT", "1")
        .env("GIT_CONFIG_KEY_0", "core.attributesFile")
        .env("GIT_CONFIG_VALUE_0", store.path().join(OUTER_ATTRIBUTES));
    let git = git.args(["check-attr", "--stdin", "-z", "filter"]);
    let listed = git.input(&paths).until(cancelled).run()?;
    // Each answer has three fields: the path, the attribute's name and its value.
    let values = listed.split_str("\0").skip(2).step_by(3).enumerate();
    let names = values.filter(|(_, value)| !matches!(*value, b"unspecified" | b"unset" | b"set"));
    Ok(names.map(|(position, name)| (position, name.into())).collect())
}
