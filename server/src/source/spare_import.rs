//! Keeps a copy of the directory that was imported last, so that importing it again costs only
//! what has changed. A layer in use cannot be changed, and few file systems copy one for free.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bstr::BString;
use dynocap_machine::{SPARE_DELAY, SPARE_LIFE};
use dynocap_workspace::import::{SpareLayer, Stamps};
use tempfile::{NamedTempFile, TempDir};
use tokio_util::task::AbortOnDropHandle;

const MAX_BYTES: u64 = 1 << 30;
/// The copy takes at most this part of the disk's free space.
const FREE_SPACE_DIVISOR: u64 = 10;

#[derive(Default)]
pub struct SpareImport(Mutex<Option<PendingCopy>>);

struct PendingCopy {
    source: BString,
    copy: Arc<Mutex<Option<SpareLayer>>>,
    _task: AbortOnDropHandle<()>,
}

impl SpareImport {
    pub fn clear(&self) {
        self.0.lock().unwrap().take();
    }

    /// Ends the order for this directory, and returns its copy if that is ready.
    pub fn take(&self, source: &BString) -> Option<SpareLayer> {
        let pending = self.0.lock().unwrap().take_if(|pending| pending.source == *source)?;
        pending.copy.lock().unwrap().take()
    }

    /// Has `layer` copied into `directory` shortly, if that is worth it.
    pub fn schedule(&self, source: BString, layer: &Path, stamps: Stamps, directory: PathBuf) {
        if !stamps.fill_half_of(layer) {
            return;
        }
        let Ok(Some(link)) = link_if_small(layer, &directory) else { return };
        let copy = Arc::new(Mutex::new(None));
        let ready = copy.clone();
        let task = tokio::spawn(async move {
            tokio::time::sleep(SPARE_DELAY).await;
            let made =
                tokio::task::spawn_blocking(move || copy_layer(&link, stamps, &directory)).await;
            match made.map_err(io::Error::from).flatten() {
                Ok(made) => *ready.lock().unwrap() = Some(made),
                Err(error) => return tracing::warn!(%error, "no spare import was made"),
            }
            tracing::info!("a spare import is ready");
            tokio::time::sleep(SPARE_LIFE).await;
            ready.lock().unwrap().take();
        });
        let pending = PendingCopy { source, copy, _task: AbortOnDropHandle::new(task) };
        *self.0.lock().unwrap() = Some(pending);
    }
}

/// Links a layer that is small enough, since its task may move or delete it before it is copied.
fn link_if_small(layer: &Path, directory: &Path) -> io::Result<Option<TempDir>> {
    let disk = rustix::fs::statvfs(directory)?;
    if layer.metadata()?.len() > MAX_BYTES.min(disk.f_bavail * disk.f_frsize / FREE_SPACE_DIVISOR) {
        return Ok(None);
    }
    let link = TempDir::new_in(directory)?;
    fs::hard_link(layer, link.path().join("layer")).map(|()| Some(link))
}

fn copy_layer(link: &TempDir, stamps: Stamps, directory: &Path) -> io::Result<SpareLayer> {
    let layer = NamedTempFile::new_in(directory)?.into_temp_path();
    fs::copy(link.path().join("layer"), &layer)?;
    // Done now, the flush of the next task has only the changes left.
    File::open(&layer)?.sync_all()?;
    Ok(SpareLayer { layer, stamps })
}
