//! The files that the user's checkout had when a commit was pushed, as far as they matched that commit.
//!
//! The baseline includes the edits that were uncommitted at the clone. If the user and the task have
//! both dropped such an edit, its removal is not the task's work. This listing shows that the user has.

use std::collections::HashMap;
use std::io;

use bstr::ByteSlice;

use super::Version;
use super::spool::{self, Spool};
use crate::git::object::Format;
use crate::names;

/// For each path, its mode, type and id as `git ls-tree` prints them. These are empty for a path that
/// is untracked or differs from the commit.
pub(super) struct Checkout<'a>(HashMap<&'a [u8], &'a [u8]>);

impl<'a> Checkout<'a> {
    /// `PushCommitsRequest` describes the listing.
    pub fn parse(listing: &'a [u8]) -> Self {
        let entries = listing.split_str("\0").filter_map(|entry| entry.split_once_str("\t"));
        Self(entries.map(|(object, path)| (path.trim_end_with(|c| c == '/'), object)).collect())
    }

    /// Whether the checkout is known to have this version of `path`. `None` stands for no file.
    pub fn has(
        &self,
        path: &[u8],
        version: Option<&Version>,
        spool: &Spool,
        format: Format,
    ) -> io::Result<bool> {
        match (self.0.get(path), version) {
            (None, None) => Ok(!names::ancestors(path).any(|above| self.0.contains_key(above))),
            (Some(object), Some(file)) => {
                let mut hasher = format.blob_hasher(file.fingerprint.size);
                spool::copy(spool.open(file), &mut hasher)?;
                Ok(*object
                    == format!("{} blob {}", file.fingerprint.mode.octal(), hasher.finish())
                        .as_bytes())
            }
            _ => Ok(false),
        }
    }
}
