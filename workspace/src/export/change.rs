//! One path's difference between the baseline and the edited tree.

use bstr::BString;
use dynocap_layer::{Digest, Entry, EntryKind};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

#[derive(Clone, Debug)]
pub struct Change {
    pub path: BString,
    /// The path in the baseline, if the file was renamed.
    pub from: Option<BString>,
    pub before: Option<Version>,
    pub after: Option<Version>,
}

impl Change {
    pub fn kind(&self) -> &'static str {
        match (&self.from, &self.before, &self.after) {
            (Some(_), _, _) => "renamed",
            (_, None, _) => "added",
            (_, _, None) => "deleted",
            _ => "modified",
        }
    }

    /// The file's path in the baseline.
    pub fn old_path(&self) -> &BString {
        self.from.as_ref().unwrap_or(&self.path)
    }
}

/// A summary of a change, for lists of changed paths.
pub struct ChangedPath {
    pub path: BString,
    pub kind: &'static str,
    /// If the change can run code on the host or in CI, the reason why.
    pub sensitive: Option<String>,
}

/// What Git records of a file's type and permissions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Regular,
    Executable,
    Symlink,
}

impl Mode {
    pub(crate) fn of_file(executable: bool) -> Self {
        if executable { Self::Executable } else { Self::Regular }
    }

    pub(crate) fn octal(self) -> &'static str {
        match self {
            Self::Regular => "100644",
            Self::Executable => "100755",
            Self::Symlink => "120000",
        }
    }

    pub(crate) fn permissions(self) -> u32 {
        if self == Self::Executable { 0o755 } else { 0o644 }
    }
}

/// The mode, size and hash, which decide whether two files are the same. A link's content is its
/// target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub mode: Mode,
    pub size: u64,
    pub sha256: Digest,
}

impl Fingerprint {
    pub(crate) fn of(mode: Mode, content: &[u8]) -> Self {
        Self { mode, size: content.len() as u64, sha256: Digest(Sha256::digest(content).into()) }
    }
}

/// A file or a link on one side of a change.
#[derive(Clone, Debug)]
pub struct Version {
    pub fingerprint: Fingerprint,
    pub(crate) location: Location,
    /// Whether the content that the guest sent starts with the signature of a compiled program.
    pub(crate) is_compiled: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Location {
    Baseline(Box<Entry>),
    Spool { offset: u64 },
    Link { target: BString },
}

impl Version {
    /// Converts an entry of the baseline. Returns `None` for a directory, which Git does not
    /// record.
    pub(crate) fn imported(entry: Entry) -> Option<Self> {
        match entry.kind {
            EntryKind::Dir => None,
            EntryKind::Symlink { target } => Some(Self::link(target)),
            EntryKind::File { size, sha256 } => {
                let mode = Mode::of_file(entry.meta.mode & 0o100 != 0);
                let fingerprint = Fingerprint { mode, size, sha256 };
                Some(Self {
                    fingerprint,
                    location: Location::Baseline(Box::new(entry)),
                    is_compiled: false,
                })
            }
        }
    }

    pub(crate) fn link(target: BString) -> Self {
        let fingerprint = Fingerprint::of(Mode::Symlink, &target);
        Self { fingerprint, location: Location::Link { target }, is_compiled: false }
    }

    pub fn link_target(&self) -> Option<&BString> {
        match &self.location {
            Location::Link { target } => Some(target),
            _ => None,
        }
    }
}
