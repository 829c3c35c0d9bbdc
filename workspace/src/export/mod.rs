//! Turns an untrusted guest's description of its workspace into a verified patch.
//!
//! [`walk`] asks the guest what may have changed, compares the answers with the baseline, and keeps
//! new content in a [`spool`]. [`renames`] pairs deletions with additions, and [`patch`] writes the
//! patch. [`verify`] then reads the patch back, applies it to the baseline and compares the outcome
//! with what the guest sent. No name from the guest reaches the host's file system before
//! [`result`].

mod budget;
pub(crate) mod change;
mod command;
mod error;
mod keep;
mod left_out;
mod lfs_objects;
mod limits;
pub(crate) mod patch;
mod rebase;
mod receive;
mod record;
mod renames;
pub(crate) mod result;
mod review;
pub(crate) mod sensitive;
pub(crate) mod spool;
pub(crate) mod state;
mod tree;
mod verify;
mod walk;

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use bstr::BString;
use dynocap_layer::Layer;

pub use self::budget::Budget;
pub use self::change::{Change, ChangedPath, Fingerprint, Mode, Version};
pub use self::command::{apply_command, patch_stat, patch_to_apply};
pub use self::error::{ExportError, Refusal};
pub use self::keep::Keep;
use self::left_out::LeftOut;
pub use self::lfs_objects::{LFS_DIRECTORY, collect_lfs_objects};
pub use self::limits::Limits;
pub use self::rebase::{Given, Part, WrittenPart, base_of, write_upstream};
pub use self::result::{read_changed, read_replaced, read_sensitive};
pub use self::sensitive::SensitivePath;
use self::spool::Spool;
pub use self::tree::{Chunk, EditedTree, Listed, ListedKind, Listing};
use crate::Project;

pub(crate) const PATCH_FILE: &str = "changes.patch";
/// In a result, the rest of the patch, if a part was applied before the task was finished.
pub const UNAPPLIED_FILE: &str = "unapplied.patch";

/// The changes in a workspace, after their patch has been written and verified.
pub struct Export {
    /// The changes, sorted by path.
    pub changes: Vec<Change>,
    /// The new paths that were left out because Git would ignore them, sorted. A directory that is
    /// left out whole is listed once, and ends in `/`.
    pub ignored: Vec<BString>,
    /// Whether the guest listed the root's `.git` as changed, in which case there may be new
    /// commits.
    pub git_touched: bool,
    left_out: LeftOut,
    directory: PathBuf,
    spool: Spool,
}

/// Collects the changes in `tree`, and writes their verified patch in the empty directory `into`.
pub fn export(
    baseline: &Layer,
    project: &Project,
    tree: &mut dyn EditedTree,
    into: &Path,
) -> Result<Export, ExportError> {
    export_with(Limits::DEFAULT, Budget::default(), &Keep::default(), baseline, project, tree, into)
}

/// Like [`export`], within the given limits and budget, and with the ignored paths that `keep` selects.
pub fn export_with(
    limits: Limits,
    budget: Budget,
    keep: &Keep,
    baseline: &Layer,
    project: &Project,
    tree: &mut dyn EditedTree,
    into: &Path,
) -> Result<Export, ExportError> {
    let mut spool = Spool::create(baseline, into)?;
    spool.budget = budget;
    let mut found = walk::walk(baseline, project, tree, &mut spool, limits, keep)?;
    keep.check(found.changes.iter().map(|change| &change.path))?;
    let left_out = LeftOut::take_from(&mut found.changes, baseline, project, &spool)?;
    let changes = renames::pair(found.changes.clone(), &spool)?;

    let path = into.join(PATCH_FILE);
    state::write_patch(&changes, &spool, project.object_format(), &path)?;
    let written = BufReader::with_capacity(spool::BUFFER, File::open(&path)?);
    verify::verify(written, baseline, &found.changes)?;
    let (ignored, git_touched) = (found.ignored, found.git_touched);
    Ok(Export { changes, ignored, git_touched, left_out, directory: into.to_owned(), spool })
}

impl Export {
    pub fn patch_path(&self) -> PathBuf {
        self.directory.join(PATCH_FILE)
    }

    pub fn budget(&self) -> &Budget {
        &self.spool.budget
    }

    pub fn changed_paths(&self) -> Vec<ChangedPath> {
        let listed = self.changes.iter().map(|change| ChangedPath {
            path: change.path.clone(),
            kind: change.kind(),
            sensitive: sensitive::reason(change).map(str::to_owned),
        });
        listed.collect()
    }

    pub fn sensitive(&self) -> Vec<SensitivePath> {
        self.changes.iter().filter_map(SensitivePath::of).collect()
    }

    /// The changed paths that are not in the patch because they would destroy a file on the host.
    pub fn left_out(&self) -> impl Iterator<Item = &BString> {
        self.left_out.groups().flat_map(|(_, changes)| changes).map(|change| &change.path)
    }

    /// Returns the warnings about the patch to show to the user.
    pub fn warnings(&self) -> Result<Vec<String>, ExportError> {
        const GIT_APPLY_LIMIT: u64 = 1023 << 20;
        let is_too_large = self.patch_path().metadata()?.len() >= GIT_APPLY_LIMIT;
        let warning = "The patch is too large for `git apply`. Use `dynocap apply`.";
        Ok(is_too_large
            .then(|| warning.to_owned())
            .into_iter()
            .chain(self.left_out.warnings())
            .collect())
    }

    /// Writes `changes.json`, `files/` and `review.txt` beside the patch.
    pub fn write_result(&self) -> Result<(), ExportError> {
        result::write_entries(&self.changes, self.budget(), &self.directory)?;
        let unstored =
            result::write_files(&self.changes, &self.spool, &self.directory.join("files"))?;
        self.left_out.write_files(&self.spool, &self.directory)?;
        Ok(review::write(self, &unstored)?)
    }
}
