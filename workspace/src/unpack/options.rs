//! What differs between the archives that are unpacked.

use crate::project::{MAX_BYTES, MAX_ENTRIES};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// The first entry stands for the target, whatever its name, and the others lie below it.
    pub(super) has_top_entry: bool,
    pub(super) existing: Existing,
    pub(super) links: Links,
    pub(super) repositories: Repositories,
    pub(super) sparse_files: bool,
    pub(super) keeps_times: bool,
    pub max_entries: u64,
    pub max_bytes: u64,
}

impl Options {
    /// What `dynocap cp` takes out of a sandbox, to a place that may hold the user's own files.
    pub const COPY: Self = Self {
        has_top_entry: true,
        existing: Existing::Replace,
        links: Links::Symbolic,
        repositories: Repositories::LeaveOut,
        sparse_files: false,
        keeps_times: false,
        max_entries: u64::MAX,
        max_bytes: u64::MAX,
    };

    /// A job's work directory, which a handler or a person then uses on the host.
    pub const WORK_DIRECTORY: Self = Self {
        has_top_entry: true,
        existing: Existing::Refuse,
        links: Links::SymbolicInside,
        repositories: Repositories::SanitizeAll,
        sparse_files: false,
        keeps_times: false,
        max_entries: MAX_ENTRIES,
        max_bytes: 1 << 30,
    };

    /// A task's result from a remote host. Its `files/` and `left-out/` are only for people to
    /// read, and a disk that folds case cannot hold all of them.
    pub const RESULT: Self = Self {
        has_top_entry: false,
        existing: Existing::SkipBelow(&["files/", "left-out/"]),
        links: Links::None,
        repositories: Repositories::LeaveOut,
        sparse_files: false,
        keeps_times: false,
        max_entries: MAX_ENTRIES,
        max_bytes: u64::MAX,
    };

    /// A project that a client made with any `tar`, and that the daemon then imports.
    pub const UPLOAD: Self = Self {
        has_top_entry: false,
        existing: Existing::Refuse,
        links: Links::All,
        repositories: Repositories::SanitizeDotGit,
        sparse_files: true,
        keeps_times: true,
        max_entries: MAX_ENTRIES,
        max_bytes: MAX_BYTES,
    };
}

/// What happens to an entry whose name is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Existing {
    Refuse,
    /// The entry is skipped if it is in one of these directories, and otherwise refused.
    SkipBelow(&'static [&'static str]),
    /// A file or a link is replaced whole or not at all.
    Replace,
}

/// The links that an archive may hold. An entry of another type is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Links {
    None,
    /// Symbolic links, of which those that lead out of the target are left out.
    SymbolicInside,
    Symbolic,
    /// Symbolic and hard links.
    All,
}

/// What happens to a repository, whose settings and hooks name programs that Git runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Repositories {
    /// None is made, and none that exists is written to.
    LeaveOut,
    /// Each Git repository, bare or not, keeps only its data. Other systems' are left out.
    SanitizeAll,
    /// Each `.git` keeps only its data. Bare repositories stay whole, because a project's tests may
    /// need them and an import runs Git only in a `.git`.
    SanitizeDotGit,
}
