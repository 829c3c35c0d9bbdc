//! Applies a published result to a directory, all or nothing.
//!
//! [`load`] replays the patch on the baseline, which gives both sides of every change. [`plan`]
//! compares them with the directory as it is now, and merges. Only if nothing conflicts does
//! [`commit`] write, undoing its steps if one fails. All access goes through [`target`], which
//! follows no link.

mod commit;
mod load;
mod plan;
mod target;

use std::path::{Path, PathBuf};
use std::{fmt, io};

use bstr::BString;
use dynocap_layer::Layer;

use self::target::Target;
use crate::export::spool::Spool;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Applied {
    /// Changes that the directory did not have yet.
    pub changed: u64,
    /// Files whose changes were merged with edits made since the import.
    pub merged: Vec<BString>,
}

/// Brings the changes of the result in `result`, made from `baseline`, into `directory`.
pub fn apply(result: &Path, baseline: &Layer, directory: &Path) -> Result<Applied, ApplyError> {
    let target = Target::open(directory)
        .map_err(|source| ApplyError::NoDirectory { directory: directory.to_owned(), source })?;
    let mut spool = Spool::create(baseline, result).map_err(ApplyError::Result)?;
    let changes = load::changes(result, baseline, &mut spool).map_err(ApplyError::Result)?;
    let plan = plan::Plan::new(&changes, &target, &mut spool)?;
    commit::commit(&plan, &target, &spool)?;
    Ok(plan.outcome)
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
    #[error(
        "Applying failed and could not be undone: {source}. The replaced files are in {kept:?}."
    )]
    NotUndone { kept: PathBuf, source: io::Error },
}

impl ApplyError {
    /// What the user can do next.
    pub fn recovery(&self) -> String {
        match self {
            Self::NoDirectory { .. } => "Name the project's directory: `dynocap apply NAME DIR`.",
            Self::Result(_) => {
                "Check that the disk of dynocap's home has room. If the result was edited, take what you need from its files/ directory."
            }
            Self::Conflicts(_) => {
                "Set your edits to those paths aside and apply again, or merge by hand from the result's files/ directory."
            }
            Self::Io { .. } => "Check the path's permissions and the disk's room, and apply again.",
            Self::NotUndone { .. } => "Its `index` file says where each one belongs: move them back.",
        }
        .to_owned()
    }

    fn at(path: &[u8]) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { path: path.into(), source }
    }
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
        })
    }
}

/// One path a line, each with a remark. Short enough for a gRPC status, which travels in a header.
pub fn listing<'a>(
    paths: impl ExactSizeIterator<Item = (&'a BString, impl fmt::Display)>,
) -> String {
    const MAX_BYTES: usize = 1500;
    let (total, mut text) = (paths.len(), String::new());
    for (index, (path, remark)) in paths.enumerate() {
        let line = format!("\n  {:?}: {remark}", crate::export::names::excerpt(path));
        if index > 0 && text.len() + line.len() > MAX_BYTES {
            return format!("{text}\n  and {} more", total - index);
        }
        text += &line;
    }
    text
}
