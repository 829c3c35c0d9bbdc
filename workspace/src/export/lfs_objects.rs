//! Downloads the Git LFS objects that were made in a guest. The guest's commits hold only pointers
//! to those objects.

use std::fs;
use std::io::Write;
use std::path::Path;

use bstr::BString;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::limits::Limits;
use super::receive::Receiver;
use super::{Budget, EditedTree, ExportError, ListedKind};
use crate::import::filters::lfs;
use crate::names;

/// The directory of a result that holds the objects, laid out like `.git/lfs`.
pub const LFS_DIRECTORY: &str = "lfs";
/// The disk space that an object may take beyond its size: its last block, and a block for each of
/// its two parent directories.
const OBJECT_OVERHEAD: u64 = 3 * 4096;

/// Writes the guest's new objects below `result`. Each object is named by the hash of the received
/// bytes, so the guest chooses no name on the host and cannot forge an object.
pub fn collect_lfs_objects(
    tree: &mut dyn EditedTree,
    budget: &Budget,
    result: &Path,
) -> Result<(), ExportError> {
    let mut guest = Receiver::new(tree, Limits::DEFAULT);
    let mut directories = vec![BString::from(".git/lfs/objects")];
    let (mut paths, mut sizes) = (Vec::new(), Vec::new());
    // The objects lie below two levels of directories.
    for _ in 0..3 {
        let parents = std::mem::take(&mut directories);
        for (parent, listed) in parents.iter().zip(guest.list(&parents)?) {
            for (name, kind) in listed.entries {
                match kind {
                    ListedKind::Directory => directories.push(names::join(parent, &name)),
                    ListedKind::File { size, .. } if name.len() == 64 => {
                        paths.push(names::join(parent, &name));
                        sizes.push(size);
                    }
                    _ => {}
                }
            }
        }
    }
    let mut pending = None;
    guest.read(&paths, &sizes, &mut |chunk| {
        let (mut file, mut hasher) = match pending.take() {
            Some(pending) => pending,
            None => (NamedTempFile::new_in(result)?, Sha256::new()),
        };
        budget.spend(chunk.data.len() as u64 + if chunk.end { OBJECT_OVERHEAD } else { 0 })?;
        file.write_all(chunk.data)?;
        hasher.update(chunk.data);
        if !chunk.end {
            pending = Some((file, hasher));
        } else if !chunk.gone {
            let name = lfs::object_path(&hex::encode(hasher.finalize()));
            let path = result.join(LFS_DIRECTORY).join(name);
            fs::create_dir_all(path.parent().expect("an object lies in a directory"))?;
            file.persist(path).map_err(|failed| failed.error)?;
        }
        Ok(())
    })
}
