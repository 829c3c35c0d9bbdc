//! The paths that the user asked for although they are ignored or look like secrets.

use bstr::ByteSlice;

use super::ImportError;
use crate::root::{Root, is_at_or_below};

/// Paths from the project's root. They are not patterns: `.env` does not bring `prod/.env` in.
pub struct Includes(Vec<Vec<u8>>);

impl Includes {
    /// Refuses a path that names nothing in the project, so that a typing error does not go unseen.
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

    /// Whether `path` was named, or lies in a directory that was.
    pub fn cover(&self, path: &[u8]) -> bool {
        self.0.iter().any(|included| is_at_or_below(path, included))
    }

    /// Whether a named path lies in the directory `dir`.
    pub fn lie_in(&self, dir: &[u8]) -> bool {
        self.0.iter().any(|included| is_at_or_below(included, dir))
    }
}
