//! The patterns of `finish --keep`, which put paths in the patch although Git ignores them.

use bstr::{BString, ByteSlice};

use super::ExportError;
use crate::git::rules::Rules;

/// Each pattern is read like a line of the `.gitignore` at the project's root.
#[derive(Clone, Debug, Default)]
pub struct Keep(Vec<Pattern>);

#[derive(Clone, Debug)]
struct Pattern {
    text: String,
    rules: Rules,
}

impl Keep {
    pub fn new(patterns: &[String]) -> Self {
        let parse = |text: &String| {
            // Users copy paths from a shell, on the host or in the sandbox.
            let from_root = text.strip_prefix("./").or(text.strip_prefix("/workspace/"));
            let line = from_root.map_or(text.clone(), |path| format!("/{path}"));
            Pattern { text: text.clone(), rules: Rules::of_ignore_file(line.as_bytes()) }
        };
        Self(patterns.iter().map(parse).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a pattern matches `path` or one of its parent directories.
    pub(super) fn selects(&self, path: &[u8], is_directory: bool) -> bool {
        self.0.iter().any(|pattern| pattern.selects(path, is_directory))
    }

    /// Whether a pattern could match a path inside `directory`.
    pub(super) fn reaches_into(&self, directory: &[u8]) -> bool {
        self.0.iter().any(|pattern| {
            let descend = |rules: Rules, name| rules.within(name, false);
            !directory.split_str("/").fold(pattern.rules.clone(), descend).is_empty()
        })
    }

    /// Fails if a pattern selects none of a patch's `files`. Such a pattern is probably mistyped,
    /// and continuing would discard the files that the user wanted to keep.
    pub fn check<'a>(
        &self,
        files: impl Iterator<Item = &'a BString> + Clone,
    ) -> Result<(), ExportError> {
        let is_unused = |pattern: &&Pattern| !files.clone().any(|it| pattern.selects(it, false));
        match self.0.iter().find(is_unused) {
            Some(unused) => Err(ExportError::NothingToKeep(unused.text.clone())),
            None => Ok(()),
        }
    }
}

impl Pattern {
    fn selects(&self, path: &[u8], is_directory: bool) -> bool {
        let names: Vec<_> = path.split_str("/").collect();
        (1..=names.len()).any(|length| {
            let is_directory = is_directory || length < names.len();
            self.rules.ignores(&names[..length], is_directory, false) == Some(true)
        })
    }
}
