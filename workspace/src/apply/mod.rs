//! Applies a published result to a directory, all or nothing.
//!
//! [`load`] applies the patch to the baseline, which gives both sides of every change. [`plan`]
//! compares the changes with the directory as it is now, and merges. If nothing conflicts,
//! [`commit`] writes a [`journal`] and moves files through a [`staging`] directory. If a step
//! fails, [`undo`] reverts the earlier steps. If the process dies, [`recovery`] in the next process
//! completes or undoes the apply. All access goes through [`target`], which follows no link.

mod commit;
mod flush;
mod journal;
mod load;
mod plan;
mod receipt;
mod recovery;
mod staging;
mod target;
#[cfg(test)]
mod tests;
mod undo;

use std::path::{Path, PathBuf};
use std::{fmt, io};

use bstr::BString;
use dynocap_layer::Layer;

pub use self::receipt::{applied_at, mark_applied, unmark_applied};
pub use self::recovery::{Outcome, Recovered, recover, recover_before_import, wait_and_recover};
use self::target::Target;
pub use self::undo::Leftover;
use crate::export::spool::Spool;

type Cancelled<'a> = &'a dyn Fn() -> bool;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Applied {
    /// The number of changes that the directory did not have yet.
    pub changed: u64,
    /// Files whose changes were merged with edits made since the import.
    pub merged: Vec<BString>,
    /// Files that got conflict markers.
    pub conflicted: Vec<BString>,
    /// After a dry run, the path and the kind of the first changes that the directory does not have yet.
    pub planned: Vec<(BString, &'static str)>,
}

#[derive(Clone, Copy, Default)]
pub struct ApplyOptions {
    /// Text in which both sides edited the same lines gets conflict markers, and is no error.
    pub markers: bool,
    /// Nothing is written.
    pub dry_run: bool,
}

/// Applies the changes in the directory `result`, which were made from `baseline`, to `directory`.
///
/// The result lies within `home`, which also holds the journal. If `cancelled` returns true before
/// the commit, the apply is undone.
pub fn apply(
    result: &Path,
    baseline: &Layer,
    directory: &Path,
    home: &Path,
    cancelled: Cancelled<'_>,
) -> Result<Applied, ApplyError> {
    apply_with(ApplyOptions::default(), result, baseline, directory, (home, None), cancelled)
}

/// Like [`apply`], with options. A result may not write in `cache`, as it may not in `home`.
pub fn apply_with(
    options: ApplyOptions,
    result: &Path,
    baseline: &Layer,
    directory: &Path,
    (home, cache): (&Path, Option<&Path>),
    cancelled: Cancelled<'_>,
) -> Result<Applied, ApplyError> {
    let target = Target::open(directory)
        .map_err(|source| ApplyError::NoDirectory { directory: directory.to_owned(), source })?;
    let within = result.strip_prefix(home).map_err(io::Error::other).map_err(ApplyError::Result)?;
    let mut spool = Spool::create(baseline, result).map_err(ApplyError::Result)?;
    let changes = load::changes(result, &mut spool).map_err(ApplyError::Result)?;
    let _lock = recovery::lock_for_apply(home, &target.path, cancelled)?;
    let plan = plan::Plan::new(&changes, &target, &mut spool, options)?;
    if options.dry_run {
        return Ok(plan.outcome);
    }
    let within = within.as_os_str().as_encoded_bytes().into();
    commit::commit(&plan, &target, &spool, (home, within), cache, cancelled)?;
    Ok(plan.outcome)
}

/// Marks a point between two changes to the disk. The tests simulate a crash or a user's save at
/// each such point.
fn crash_point() {
    #[cfg(test)]
    tests::reach_crash_point();
}

#[derive(Debug, thiserror::Error)]
pub enum ApplyError {
    #[error("Cannot open the directory {directory:?}: {source}")]
    NoDirectory { directory: PathBuf, source: io::Error },
    #[error("The result could not be read, and nothing was changed: {0}")]
    Result(#[source] io::Error),
    #[error(
        "The result conflicts with the directory, and nothing was changed:{}",
        listing(.0.iter().map(|conflict| (&conflict.path, conflict.reason)))
    )]
    Conflicts(Vec<Conflict>),
    #[error("Cannot update {path:?}, and nothing was changed: {source}")]
    Io { path: BString, source: io::Error },
    #[error("Cannot record the apply in dynocap's home, and nothing was changed: {0}")]
    Journal(#[source] io::Error),
    #[error("The apply was cancelled, and nothing was changed.")]
    Cancelled,
    #[error(
        "{}\nThe apply was undone, {}",
        cause.to_string().replacen(", and nothing was changed", "", 1),
        list_leftovers(leftovers)
    )]
    UndoneAroundEdits { cause: Box<Self>, leftovers: Vec<Leftover> },
    #[error("An apply to {directory:?} stopped halfway, and could not be undone: {source}")]
    NotUndone { directory: PathBuf, source: io::Error },
    #[error("The project may hold part of a result: {staging:?} belongs to an unfinished apply.")]
    HalfApplied { staging: PathBuf },
}

impl ApplyError {
    pub fn is_conflict(&self) -> bool {
        match self {
            Self::UndoneAroundEdits { cause, .. } => cause.is_conflict(),
            _ => matches!(self, Self::Conflicts(_) | Self::HalfApplied { .. }),
        }
    }

    /// What the user can do next.
    pub fn recovery(&self) -> String {
        match self {
            Self::NoDirectory { .. } => "Name the project's directory: `dynocap apply NAME DIR`.",
            Self::Result(_) => {
                "Check that the disk of dynocap's home has room. If the result was edited, take what you need from its files/ directory."
            }
            Self::Conflicts(_) => {
                "--merge leaves conflict markers in text. Otherwise set your edits to those paths aside, or apply other paths with `-- PATH…`."
            }
            Self::Io { .. } => "Check the path's permissions and the disk's room, and apply again.",
            Self::Journal(_) => "Check the home's permissions and its disk's room, and apply again.",
            Self::Cancelled => "Run `dynocap apply` again.",
            Self::UndoneAroundEdits { .. } => "Look those files over, and apply again.",
            Self::NotUndone { .. } => {
                "Remove the cause, and the next dynocap command undoes it. The old files are safe in the .dynocap-apply-* directory there."
            }
            Self::HalfApplied { .. } => {
                "Run `dynocap ls` with the --home that began the apply, which completes or undoes it. If that home is gone, move the directory out of the project and check your files."
            }
        }
        .to_owned()
    }

    fn at(path: &[u8]) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { path: path.into(), source }
    }

    fn conflict(path: &[u8], reason: ConflictReason) -> Self {
        Self::Conflicts(vec![Conflict { path: path.into(), reason }])
    }

    fn unless(cancelled: Cancelled<'_>) -> Result<(), Self> {
        if cancelled() { Err(Self::Cancelled) } else { Ok(()) }
    }
}

fn list_leftovers(leftovers: &[Leftover]) -> String {
    let listing = listing(leftovers.iter().map(|leftover| (&leftover.path, leftover)));
    format!("except in files that were saved meanwhile:{listing}")
}

#[derive(Debug, PartialEq, Eq)]
pub struct Conflict {
    pub path: BString,
    pub reason: ConflictReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConflictReason {
    Overlap,
    Unmergeable,
    EditedButDeleted,
    Missing,
    Occupied,
    BelowNonDirectory,
    ChangedMeanwhile,
    Home,
    Cache,
}

impl fmt::Display for ConflictReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Overlap => "both sides edited the same lines",
            Self::Unmergeable => "both sides changed it, and it is not text",
            Self::EditedButDeleted => "it was edited here, and the result deletes it",
            Self::Missing => "it is gone here, and the result changes it",
            Self::Occupied => "something else is already there",
            Self::BelowNonDirectory => "one of its directories is a link or a file here",
            Self::ChangedMeanwhile => "it changed while the result was being applied",
            Self::Home => "it is dynocap's home, where a result may not write",
            Self::Cache => "it is dynocap's cache, where a result may not write",
        })
    }
}

/// Formats one path and its remark on each line. The text is kept short enough for a gRPC status,
/// which is sent in a header.
pub fn listing<'a>(
    paths: impl ExactSizeIterator<Item = (&'a BString, impl fmt::Display)>,
) -> String {
    const MAX_BYTES: usize = 1500;
    let (total, mut text) = (paths.len(), String::new());
    for (index, (path, remark)) in paths.enumerate() {
        let line = format!("\n  {:?}: {remark}", crate::names::excerpt(path));
        if index > 0 && text.len() + line.len() > MAX_BYTES {
            return format!("{text}\n  and {} more", total - index);
        }
        text += &line;
    }
    text
}
