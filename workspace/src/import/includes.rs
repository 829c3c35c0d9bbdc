//! The paths that the user asked for although they are ignored or look like secrets.

use bstr::ByteSlice;

use super::ImportError;
use crate::root::{Root, is_at_or_below};

/// Paths from the project's root. The paths are not patterns: `.env` does not include `prod/.env`.
pub struct Includes(Vec<Vec<u8>>);

impl Includes {
    /// Fails if a path does not exist in the project, so that the user notices a typing error.
    pub fn new(paths: &[String], root: &mut Root) -> Result<Self, ImportError> {
        let checked = paths.iter().map(|given| {
            let names = given.split('/').filter(|name| !matches!(*name, "" | "."));
            let path = bstr::join("/", names);
            let is_inside = !given.is_empty()
                && !given.starts_with('/')
                && !path.split_str("/").any(|name| name == b"..");
            if is_inside && (path.is_empty() || root.stat(&path).is_ok()) {
                Ok(path)
            } else {
                Err(ImportError::BadInclude(given.clone()))
            }
        });
        checked.collect::<Result<_, _>>().map(Self)
    }

    /// Whether `path` is an included path, or lies in an included directory.
    pub fn cover(&self, path: &[u8]) -> bool {
        self.0.iter().any(|included| is_at_or_below(path, included))
    }

    /// Whether an included path lies in the directory `dir`.
    pub fn lie_in(&self, dir: &[u8]) -> bool {
        self.0.iter().any(|included| is_at_or_below(included, dir))
    }
}
