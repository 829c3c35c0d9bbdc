//! Keeps a copy of the most recently imported layer, so that the next import of the same directory
//! writes only the changes. A copy is needed because a layer in use cannot be changed, and few file
//! systems can clone a file cheaply.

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
/// The copy may take at most the disk's free space divided by this number.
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

    /// Cancels the pending copy of this directory, and returns the copy if it is ready.
    pub fn take(&self, source: &BString) -> Option<SpareLayer> {
        let pending = self.0.lock().unwrap().take_if(|pending| pending.source == *source)?;
        pending.copy.lock().unwrap().take()
    }

    /// Schedules a copy of `layer` into `directory`, if reusing the copy would save enough work.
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

/// Hard-links a layer if it is small enough. The task may move or delete the layer before the copy.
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
    // Sync now, so that the next task's flush has to write only the changes.
    File::open(&layer)?.sync_all()?;
    Ok(SpareLayer { layer, stamps })
}
