//! Layers that clients have made, cached by the digest of their archive.

use std::cmp::Reverse;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use dynocap_layer::{Digest, GUEST_UID, Layer, LayerWriter};

use super::Archive;
use crate::access::Caller;
use crate::clock::Clock;
use crate::error::{Context, Error, Result};
use crate::home::Home;

const BUDGET: u64 = 4 << 30;
/// A draft older than this many seconds was left by a daemon that died.
const ABANDONED: i64 = 3600;

#[derive(Clone)]
pub struct Layers(PathBuf);

impl Layers {
    pub fn of(caller: &Caller, home: &Home) -> Self {
        Self(caller.account().map_or_else(|| home.cache().join("layers"), |client| client.layers()))
    }

    /// Returns the layer directory of every remote client.
    pub fn of_clients(home: &Home) -> impl Iterator<Item = Self> {
        fs::read_dir(home.client_layers()).into_iter().flatten().flatten().map(|e| Self(e.path()))
    }

    pub fn get(&self, digest: Digest) -> Result<Layer> {
        let path = self.0.join(digest.hex());
        if !path.exists() {
            return Err(Error::missing(format!("There is no layer {digest}."), "Create it again."));
        }
        Ok(Layer::open(&path)?)
    }

    pub fn create(&self, archive: &Archive) -> Result<()> {
        if self.get(archive.digest).is_ok() {
            return Ok(());
        }
        self.trim(BUDGET)?;
        let _reservation = archive.reserve_copy()?;
        fs::create_dir_all(&self.0).at("create", &self.0)?;
        let draft = tempfile::tempdir_in(&self.0).at("create a directory in", &self.0)?;
        let path = draft.path().join("layer");
        let mut writer = LayerWriter::create(&path)?;
        writer.add_tar(archive.open()?, GUEST_UID)?;
        writer.finish()?;
        crate::home::sync(&path)?;
        fs::rename(&path, self.0.join(archive.digest.hex())).at("publish", &path)
    }

    /// Deletes the layers that no sandbox links to, and returns the bytes freed.
    pub fn prune(&self) -> Result<u64> {
        self.trim(0)
    }

    /// Deletes layers that no sandbox links to, least recently used first, until the remaining
    /// unused layers fit in `budget` bytes.
    fn trim(&self, budget: u64) -> Result<u64> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
            entries => entries.at("list", &self.0)?,
        };
        let mut unused = Vec::new();
        for entry in entries {
            let path = entry.at("list", &self.0)?.path();
            let Ok(metadata) = path.metadata() else { continue };
            if metadata.is_file() && metadata.nlink() == 1 {
                // The change time is the last use, because both linking and unlinking update it.
                unused.push((Reverse(metadata.ctime()), metadata.len(), path));
            } else if metadata.is_dir() && Clock::Host.unix_seconds() - metadata.mtime() > ABANDONED
            {
                fs::remove_dir_all(&path).at("delete", &path)?;
            }
        }
        unused.sort();
        let (mut total, mut freed) = (0, 0);
        for (_, size, path) in unused {
            total += size;
            // Another daemon may have deleted the file already.
            if total > budget && fs::remove_file(&path).is_ok() {
                freed += size;
            }
        }
        Ok(freed)
    }
}
