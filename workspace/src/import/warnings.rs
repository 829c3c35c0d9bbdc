//! Collects an import's warnings, with one line for each kind of warning.

use std::collections::BTreeMap;

use bstr::BString;

const NAMED: usize = 20;

/// A kind of warning, which can apply to many paths.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WarningKind {
    Secret,
    Special,
    Unreadable,
    BadName,
    Private,
    Changing,
    BrokenRepository,
    EmptySubmodule,
    InHistory,
}

impl WarningKind {
    fn heading(self) -> &'static str {
        match self {
            Self::Secret => "left out untracked files that look like secrets (see --include)",
            Self::Special => "skipped sockets, FIFOs or devices",
            Self::Unreadable => "skipped paths that cannot be read",
            Self::BadName => "skipped paths that are too long, or that Git reserves",
            Self::Private => "skipped dynocap's own directory",
            Self::Changing => "files kept changing during the import, and may be incomplete",
            Self::BrokenRepository => "unusable Git repositories were taken for plain directories",
            Self::EmptySubmodule => "submodules that are not checked out are empty",
            Self::InHistory => "excluded files are still in the history (see --history none)",
        }
    }
}

#[derive(Default)]
pub struct Warnings {
    /// For each kind, the first few paths and the total number of paths.
    paths: BTreeMap<WarningKind, (Vec<BString>, usize)>,
    sentences: Vec<String>,
}

impl Warnings {
    pub fn note(&mut self, kind: WarningKind, path: &[u8]) {
        let (named, count) = self.paths.entry(kind).or_default();
        *count += 1;
        if named.len() < NAMED {
            named.push(if path.is_empty() { b"." } else { path }.into());
        }
    }

    pub fn add_message(&mut self, sentence: impl Into<String>) {
        self.sentences.push(sentence.into());
    }

    /// Formats the warnings. Paths are quoted, with unprintable characters escaped.
    pub fn into_lines(self) -> Vec<String> {
        let lists = self.paths.into_iter().map(|(kind, (named, count))| {
            let quoted: Vec<_> = named.iter().map(|path| format!("{path:?}")).collect();
            let more = (count > NAMED).then(|| format!(" and {} more", count - NAMED));
            format!("{}: {}{}", kind.heading(), quoted.join(", "), more.unwrap_or_default())
        });
        lists.chain(self.sentences).collect()
    }
}
