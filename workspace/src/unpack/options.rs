//! The rules for each kind of archive that is unpacked.

use crate::project::{MAX_BYTES, MAX_ENTRIES};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// Whether the first entry represents the target itself, whatever its name. The other entries
    /// must then lie below the first.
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
    /// For `dynocap cp` out of a sandbox, to a directory that may hold the user's own files.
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

    /// For a job's work directory, which a handler or a person then uses on the host.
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

    /// For a task's result from a remote host. Clashes in `files/` and `left-out/` are skipped,
    /// because those files are only for reading and a case-insensitive disk cannot hold them all.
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

    /// For a project that a client archived with any `tar`, and that the daemon then imports.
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

/// What happens to an entry whose path already exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Existing {
    Refuse,
    /// The entry is skipped if it is in one of these directories, and otherwise refused.
    SkipBelow(&'static [&'static str]),
    /// The existing file or link is replaced atomically.
    Replace,
}

/// The kinds of link that an archive may hold. Any other kind of link is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Links {
    None,
    /// Symbolic links. A link that points outside the target is left out.
    SymbolicInside,
    Symbolic,
    /// Symbolic and hard links.
    All,
}

/// What happens to a repository, whose settings and hooks name programs that Git runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Repositories {
    /// No repository is created, and no existing repository is written to.
    LeaveOut,
    /// Each Git repository, bare or not, keeps only its data. The repositories of other systems are
    /// left out.
    SanitizeAll,
    /// Each `.git` keeps only its data. Bare repositories stay whole, because a project's tests may
    /// need them and an import runs Git only in a `.git`.
    SanitizeDotGit,
}
