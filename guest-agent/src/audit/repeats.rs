//! Leaves out the file accesses that would tell the record nothing new.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use dynocap_guest_protocol::{AccessKind, FileAccess};

/// How many bytes of paths are remembered. Forgetting only makes the record longer.
const MAX_BYTES: usize = 4 << 20;
const ENTRY_BYTES: usize = 64;

#[derive(Default)]
pub struct Repeats {
    seen: HashSet<(u64, AccessKind, Bytes)>,
    /// The execution that created each path's file.
    creators: HashMap<Bytes, u64>,
    bytes: usize,
}

impl Repeats {
    /// Returns whether the access is new. Removes its previous path if that was a temporary file of
    /// the same execution.
    pub fn admit(&mut self, access: &mut FileAccess) -> bool {
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
        let (execution, path) = (access.execution, access.path.clone());
        let is_new = if let Some(previous) = &access.previous_path {
            if self.creators.get(previous) == Some(&execution) {
                access.previous_path = None;
            } else {
                // The next read of the path reads another file.
                self.seen.clear();
            }
            self.creators.remove(&path);
            true
        } else if access.created {
            self.creators.insert(path.clone(), execution);
            self.seen.insert((execution, AccessKind::Written, path));
            true
        } else {
            access.kind() == AccessKind::Removed
                || self.seen.insert((execution, access.kind(), path))
        };
        self.bytes += if is_new { access.path.len() + ENTRY_BYTES } else { 0 };
        is_new
    }
}
