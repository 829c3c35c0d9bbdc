//! Reports the progress of a preparation to the caller and to the build log.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use crate::error::{RuntimeError, failed};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub step: String,
    /// `done_bytes` and `total_bytes` are both zero for a step that has no size.
    pub done_bytes: u64,
    pub total_bytes: u64,
}

/// A progress callback. It is called from any thread, at most about a hundred times for each step,
/// and must not block.
pub type Report = Arc<dyn Fn(Progress) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct ProgressLog {
    report: Report,
    log: Arc<File>,
    started: Instant,
}

impl ProgressLog {
    pub fn create(log: &Path, report: &Report) -> Result<Self, RuntimeError> {
        let log = Arc::new(File::create(log).map_err(failed("create", log))?);
        Ok(Self { report: report.clone(), log, started: Instant::now() })
    }

    pub fn log(&self, line: impl Display) {
        let line = format!("{:7.2}s  {line}\n", self.started.elapsed().as_secs_f64());
        // Write errors are ignored, because a full disk also fails the build with a better message.
        let _ = (&*self.log).write_all(line.as_bytes());
    }

    pub fn step(&self, step: impl Display, total_bytes: u64) -> Meter {
        let step = step.to_string();
        self.log(&step);
        (self.report)(Progress { step: step.clone(), done_bytes: 0, total_bytes });
        Meter { report: self.report.clone(), step, total_bytes, done: AtomicU64::new(0) }
    }
}

/// Counts the bytes of one step.
pub(crate) struct Meter {
    report: Report,
    step: String,
    total_bytes: u64,
    done: AtomicU64,
}

impl Meter {
    pub fn advance(&self, bytes: u64) {
        let total_bytes = self.total_bytes;
        let before = self.done.fetch_add(bytes, Ordering::Relaxed).min(total_bytes);
        let done_bytes = (before + bytes).min(total_bytes);
        let percent = |bytes: u64| (bytes * 100).checked_div(total_bytes);
        if percent(done_bytes) != percent(before) {
            (self.report)(Progress { step: self.step.clone(), done_bytes, total_bytes });
        }
    }
}
