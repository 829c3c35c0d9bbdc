//! Removing what machines leave on the host.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

/// Removes a directory, whatever modes a sandbox left in it. One that is missing is no error.
pub fn remove_directory(directory: &Path) -> io::Result<()> {
    match fs::remove_dir_all(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            unlock(directory)?;
            fs::remove_dir_all(directory)
        }
        other => other,
    }
}

/// Removes the templates and all else that backends keep in the cache, and returns the bytes freed.
pub fn prune(cache: &Path) -> io::Result<u64> {
    let templates = cache.join("templates");
    let freed = if templates.exists() { unlock(&templates)? } else { 0 };
    remove_directory(&templates)?;
    Ok(freed)
}

/// Makes every directory of a tree writable, and returns the tree's size.
fn unlock(directory: &Path) -> io::Result<u64> {
    fs::set_permissions(directory, Permissions::from_mode(0o700))?;
    let mut size = 0;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        size += if metadata.is_dir() { unlock(&entry.path())? } else { metadata.blocks() * 512 };
    }
    Ok(size)
}
