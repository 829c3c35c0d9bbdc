//! Measures what a task takes on the host's disk, without making a listing wait for it.
//!
//! A VM's task is a few files. A `namespace` task, or a result, can be a tree of any size. So a
//! measurement runs in the background, and its figure is kept until the task can have changed.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use cap_std::fs::{Dir, MetadataExt};
use tokio::sync::watch;

use super::{Phase, Record, Sandbox};

/// How long a listing waits for a new figure before it gives the last one.
const MAX_WAIT: Duration = Duration::from_millis(200);

pub type Cache = watch::Sender<Measurement>;

#[derive(Default)]
pub struct Measurement {
    bytes: Option<u64>,
    /// The record at the time. Each change of phase replaces a sandbox's record.
    record: Weak<Record>,
    is_under_way: bool,
}

impl Sandbox {
    /// `None` for a raw sandbox, and for a task whose first measurement is still under way.
    pub async fn disk_usage(&self) -> Option<u64> {
        let record = Some(self.record()).filter(|record| record.is_task())?;
        let must_measure = self.disk_usage.send_if_modified(|last| {
            let is_current =
                !record.phase.is_active() && last.record.ptr_eq(&Arc::downgrade(&record));
            !is_current && !std::mem::replace(&mut last.is_under_way, true)
        });
        if must_measure {
            let (cache, directory) = (self.disk_usage.clone(), self.directory.clone());
            tokio::task::spawn_blocking(move || {
                // The layers are links to the cache's files. A finished task's disk is being deleted.
                let mut left_out = vec![directory.layers()];
                left_out.extend((record.phase == Phase::Completed).then(|| directory.machine()));
                let bytes = Some(allocated_bytes(directory.path(), &left_out));
                let record = Arc::downgrade(&record);
                cache.send_replace(Measurement { bytes, record, is_under_way: false });
            });
        }
        let mut changes = self.disk_usage.subscribe();
        let _ = tokio::time::timeout(MAX_WAIT, changes.wait_for(|last| !last.is_under_way)).await;
        self.disk_usage.borrow().bytes
    }
}

/// Counts blocks, since work disks are sparse. A guest may be changing the tree, so the walk cannot
/// leave `root`, and skips what it cannot read.
fn allocated_bytes(root: &Path, left_out: &[PathBuf]) -> u64 {
    let Ok(directory) = Dir::open_ambient_dir(root, cap_std::ambient_authority()) else { return 0 };
    let (mut pending, mut linked, mut bytes) = (vec![PathBuf::from(".")], HashSet::new(), 0);
    while let Some(path) = pending.pop() {
        for entry in directory.read_dir(&path).into_iter().flatten().flatten() {
            let Ok(found) = entry.metadata() else { continue };
            if found.is_dir() {
                let below = path.join(entry.file_name());
                pending.extend((!left_out.contains(&root.join(&below))).then_some(below));
            } else if found.nlink() > 1 && !linked.insert(found.ino()) {
                continue;
            }
            bytes += found.blocks() * 512;
        }
    }
    bytes
}
