//! Unpacks layers into host directories, which are owned by the user that sandboxes run as.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::lchown;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use dynocap_layer::{Layer, LayerError};

use super::jail::sandbox_user_id;
use crate::MachineError;
use crate::error::blocking;
use crate::store::{self, Store};

const TREE: &str = "tree";

/// Returns the layer's unpacked directory in the cache, and a file that protects the directory from
/// pruning while the file is open.
pub async fn shared(store: &Store, layer: &Layer) -> Result<(PathBuf, File), MachineError> {
    // Trees are not synced to disk, so a tree from before the host's last boot may be incomplete.
    static BOOT: LazyLock<Option<String>> =
        LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").ok());
    let name = store::name(TREE, (layer.digest().hex(), rustix::process::geteuid(), &*BOOT));
    let layer = layer.clone();
    let make = |into: PathBuf| blocking("unpack a layer", move || unpack(&layer, &into.join(TREE)));
    let entry = store.obtain(&name, [TREE], make).await?;
    Ok((entry.path.join(TREE), entry.in_use))
}

pub fn unpack(layer: &Layer, into: &Path) -> io::Result<()> {
    layer.unpack(into).map_err(|error| match &error {
        LayerError::Io { source, .. } => io::Error::new(source.kind(), error),
        _ => io::Error::other(error),
    })?;
    chown_to_sandbox_user(into)
}

/// Gives a tree to the sandbox user, if sandboxes do not run as the daemon's user. Call this only
/// on a tree that no sandbox has touched yet.
pub fn chown_to_sandbox_user(directory: &Path) -> io::Result<()> {
    let Some(owner) = sandbox_user_id() else { return Ok(()) };
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            chown_to_sandbox_user(&entry.path())?;
        } else {
            lchown(entry.path(), Some(owner), Some(owner))?;
        }
    }
    lchown(directory, Some(owner), Some(owner))
}
