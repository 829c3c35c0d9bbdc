//! Turns a directory into the layer that a guest sees at `/workspace`.
//!
//! [`Selection::of`] decides what to import: `read_checkout` reads the Git index and refs, and
//! `walk` lists the tracked files and the other files that are not ignored. [`Selection::write`]
//! then copies the files while `pack` gathers the history, and `dot_git` makes a new repository for
//! both. `filters` adds replacements for Git LFS and other filters. Given the layer of an earlier
//! import, `reuse` avoids copying unchanged files.
//!
//! The source is only read, and is not trusted. No link in the source is followed, and Git reads
//! the source's configuration only in commands that list refs and settings.

mod background_writer;
mod checkout;
mod copy;
mod dot_git;
mod error;
mod fetch;
pub(crate) mod filters;
mod includes;
mod pack;
mod read_checkout;
mod reuse;
mod selection;
mod upload;
mod walk;
mod warnings;

use std::path::PathBuf;

use dynocap_layer::Layer;

pub use error::ImportError;
pub use fetch::{Remote, fetch};
pub use reuse::{SpareLayer, Stamps};
pub use selection::Selection;
pub use upload::unpack_upload;

use crate::Project;
pub use crate::git::config::GitSettings;
pub use crate::git::url::{is_url, strip_userinfo};
pub use crate::project::{MAX_BYTES, MAX_ENTRIES};

/// How much of a repository's history is imported with the files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum History {
    /// Local branches, tags and remote-tracking refs.
    #[default]
    Branches,
    /// The checked-out commit and its ancestors.
    Head,
    /// No repository at all.
    None,
}

#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    pub history: History,
    /// Paths to leave out, tracked or not, as `.gitignore` patterns.
    pub exclude: Vec<String>,
    /// Files and directories to import even if they are ignored or look like secrets, as paths from
    /// the project's root. `exclude` takes precedence.
    pub include: Vec<String>,
    pub git: GitSettings,
    /// Directories that are never imported, wherever they are: the daemon's home and its cache.
    pub private: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct Imported {
    pub layer: Layer,
    pub project: Project,
    /// The selection's warnings, followed by the warnings from writing the layer.
    pub warnings: Vec<String>,
    pub stamps: Stamps,
}
