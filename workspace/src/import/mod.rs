//! Turns a directory into the layer that a guest sees at `/workspace`.
//!
//! [`Selection::of`] decides what comes in: `survey` reads the `checkout`, whose `index` says what
//! is tracked, and `walk` adds what the ignore `rules` leave. [`Selection::write`] then copies the
//! files while `pack` gathers the history, and `dot_git` makes a new repository around both, with
//! stand-ins for Git LFS and other `filters`.
//! Given the layer of an earlier import, it copies only what has changed (`reuse`).
//!
//! The source is only read, and is not trusted. No link in it is followed (`root`), and Git sees
//! its configuration only in commands that list refs and settings (`git`).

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

/// How much of a repository comes in beside the files.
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
    /// Files and directories to bring in even if they are ignored or look like secrets, as paths
    /// from the project's root. `exclude` is stronger.
    pub include: Vec<String>,
    pub git: GitSettings,
    /// Directories that never come in, wherever they lie: the daemon's home and its cache.
    pub private: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct Imported {
    pub layer: Layer,
    pub project: Project,
    /// The selection's warnings, followed by those that arose while writing.
    pub warnings: Vec<String>,
    pub stamps: Stamps,
}
