//! Follows files through renames and hard links, so that a file cannot be read unnoticed under a new
//! name.

use std::collections::HashMap;

use bytes::Bytes;
use dynocap_proto::v1::{AccessKind, FileAccess};

const MAX_BYTES: usize = 32 << 20;
/// The memory that a remembered path takes beyond its text.
const PATH_OVERHEAD: usize = 48;

#[derive(Default)]
pub struct Renames {
    /// The paths that each path's file had before.
    earlier: HashMap<Vec<u8>, Vec<Bytes>>,
    bytes: usize,
}

impl Renames {
    /// The paths under which this access counts as a read too.
    pub fn also_read(&self, access: &FileAccess) -> Vec<Bytes> {
        let earlier = self.earlier.get(&access.path[..]);
        earlier.filter(|_| access.kind() == AccessKind::Read).cloned().unwrap_or_default()
    }

    /// Takes note of an access. Returns false if a rename could not be remembered.
    pub fn note(&mut self, access: &FileAccess) -> bool {
        let path = &access.path[..];
        let mut earlier = Vec::new();
        if let Some(previous) = &access.previous_path {
            earlier.extend(self.earlier.get(&previous[..]).into_iter().flatten().cloned());
            // The copy keeps the whole message that the path arrived in from staying in memory.
            earlier.push(Bytes::copy_from_slice(previous));
            earlier.retain(|it| it != path);
        } else if !access.created {
            return true;
        }
        self.bytes -= self.earlier.remove(path).map_or(0, |replaced| size(path, &replaced));
        if earlier.is_empty() {
            return true;
        }
        let has_room = self.bytes + size(path, &earlier) <= MAX_BYTES;
        if has_room {
            self.bytes += size(path, &earlier);
            self.earlier.insert(path.to_vec(), earlier);
        }
        has_room
    }
}

fn size(path: &[u8], earlier: &[Bytes]) -> usize {
    earlier.iter().map(Bytes::len).chain([path.len()]).map(|bytes| bytes + PATH_OVERHEAD).sum()
}
