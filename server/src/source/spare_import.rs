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
const SHARE_OF_ROOM: u64 = 10;

#[derive(Default)]
pub struct SpareImport(Mutex<Option<Order>>);

struct Order {
    source: BString,
    copy: Arc<Mutex<Option<SpareLayer>>>,
    _keeper: AbortOnDropHandle<()>,
}

impl SpareImport {
    pub fn clear(&self) {
        self.0.lock().unwrap().take();
    }

    /// Ends the order for this directory, and returns its copy if that is ready.
    pub fn take(&self, source: &BString) -> Option<SpareLayer> {
        let order = self.0.lock().unwrap().take_if(|order| order.source == *source)?;
        order.copy.lock().unwrap().take()
    }

    /// Has `layer` copied into `place` shortly, if that is worth it.
    pub fn order(&self, source: BString, layer: &Path, stamps: Stamps, place: PathBuf) {
        if !stamps.fill_half_of(layer) {
            return;
        }
        let Ok(Some(held)) = hold(layer, &place) else { return };
        let copy = Arc::new(Mutex::new(None));
        let ready = copy.clone();
        let keeper = tokio::spawn(async move {
            tokio::time::sleep(SPARE_DELAY).await;
            let made = tokio::task::spawn_blocking(move || make(&held, stamps, &place)).await;
            match made.map_err(io::Error::from).flatten() {
                Ok(made) => *ready.lock().unwrap() = Some(made),
                Err(error) => return tracing::warn!(%error, "no spare import was made"),
            }
            tracing::info!("a spare import is ready");
            tokio::time::sleep(SPARE_LIFE).await;
            ready.lock().unwrap().take();
        });
        let order = Order { source, copy, _keeper: AbortOnDropHandle::new(keeper) };
        *self.0.lock().unwrap() = Some(order);
    }
}

/// Links a layer that is small enough, since its task may move or delete it before it is copied.
fn hold(layer: &Path, place: &Path) -> io::Result<Option<TempDir>> {
    let room = rustix::fs::statvfs(place)?;
    if layer.metadata()?.len() > MAX_BYTES.min(room.f_bavail * room.f_frsize / SHARE_OF_ROOM) {
        return Ok(None);
    }
    let held = TempDir::new_in(place)?;
    fs::hard_link(layer, held.path().join("layer")).map(|()| Some(held))
}

fn make(held: &TempDir, stamps: Stamps, place: &Path) -> io::Result<SpareLayer> {
    let layer = NamedTempFile::new_in(place)?.into_temp_path();
    fs::copy(held.path().join("layer"), &layer)?;
    // Done now, the flush of the next task has only the changes left.
    File::open(&layer)?.sync_all()?;
    Ok(SpareLayer { layer, stamps })
}
