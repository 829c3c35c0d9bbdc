//! A sandbox's audit record, which the host keeps: what its commands ran and touched.
//!
//! While a machine runs, a `recorder` receives the guest's events, `events` converts them, and `log`
//! appends them to a file. A marker file exists for as long as a recorder may still get events. So a
//! marker without a recorder means that the daemon died, and stands for a gap at the record's end.

mod events;
mod log;
mod recorder;
mod renames;

use std::fs::{self, File};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

pub use self::log::Reader;
use self::log::Writer;
use self::recorder::Recorder;
use crate::disk_quota::DiskQuota;
use crate::error::{Context, Result, blocking};
use crate::guest::{self, Agent};
use crate::home::{self, SandboxDirectory};

/// How long a machine that is about to end gets to send its last events.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const INTERRUPTED: &str = "The daemon ended while the sandbox ran, so its last events may be lost.";

pub struct Audit {
    directory: SandboxDirectory,
    /// Locked while a recorder begins or ends, so that no reader misjudges the marker.
    recorder: Mutex<Option<Arc<Recorder>>>,
}

impl Audit {
    pub fn new(directory: SandboxDirectory) -> Self {
        Self { directory, recorder: Mutex::default() }
    }

    /// Begins to record a machine's events, after those of the sandbox's earlier machines.
    /// `observed` is the guest directory that stands in for a project, or empty.
    pub async fn begin(&self, agent: Agent, observed: String, quota: DiskQuota) -> Result<()> {
        let mut recorder = self.recorder.lock().await;
        let directory = self.directory.clone();
        let writer = blocking(move || {
            let (path, marker) = (directory.audit(), directory.audit_marker());
            let mut writer = Writer::open(&path, quota).at("open", &path)?;
            if marker.try_exists().at("look for", &marker)? {
                writer.append_gap(INTERRUPTED).at("write", &path)?;
            }
            File::create(&marker).at("create", &marker)?;
            home::sync(directory.path()).map(|()| writer)
        });
        *recorder = Some(Arc::new(Recorder::start(agent, observed, writer.await?).await));
        Ok(())
    }

    /// Stores the last events of a machine that is about to be killed.
    pub async fn end(&self) {
        let mut slot = self.recorder.lock().await;
        let Some(recorder) = slot.take() else { return };
        let marker = self.directory.audit_marker();
        let ended = async {
            recorder.close(CLOSE_TIMEOUT).await?;
            tokio::task::spawn_blocking(move || fs::remove_file(marker)).await?
        };
        let ended: io::Result<()> = ended.await;
        if let Err(error) = ended {
            tracing::warn!(%error, path = %self.directory.audit().display(), "could not close");
        }
    }

    /// Stops recording at once, for a sandbox whose record is about to be deleted.
    pub async fn abandon(&self) {
        self.recorder.lock().await.take();
    }

    /// Returns a reader of all that happened before this call.
    pub async fn read(&self) -> Result<Reader> {
        let recorder = self.recorder.lock().await.clone();
        let mut is_late = false;
        if let Some(recorder) = &recorder {
            is_late = !recorder.flush(false, guest::RESPONSE_TIMEOUT).await;
        }
        // The machine may have ended in the meantime, and its end then settled what is missing.
        let current = self.recorder.lock().await;
        let live = current.as_ref().map(|current| {
            current.extent(is_late && recorder.is_some_and(|it| Arc::ptr_eq(&it, current)))
        });
        let (path, marker) = (self.directory.audit(), self.directory.audit_marker());
        blocking(move || {
            let file = File::open(&path).at("open", &path)?;
            let (length, gap) = match live {
                Some(extent) => extent,
                None => (
                    file.metadata().at("read", &path)?.len(),
                    marker.try_exists().at("look for", &marker)?.then_some(INTERRUPTED),
                ),
            };
            Ok(Reader::new(file, length, gap))
        })
        .await
    }
}
