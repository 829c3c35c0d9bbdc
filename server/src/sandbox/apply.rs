//! Applies a finished or stopped task's changes to a directory on this host.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use dynocap_layer::Layer;
use dynocap_workspace::apply::{Applied, apply, listing, mark_applied, unmark_applied};
use tokio_util::sync::CancellationToken;

use super::Sandbox;
use crate::error::{Context, Error, Result, blocking};
use crate::record::Phase;

impl Sandbox {
    /// Applies the task's changes, and also returns the target directory. The default target is the
    /// directory that was imported. The apply is undone if `disconnected` is cancelled before the
    /// apply commits.
    pub async fn apply(
        self: &Arc<Self>,
        directory: Option<PathBuf>,
        allow_sensitive: bool,
        disconnected: CancellationToken,
    ) -> Result<(PathBuf, Applied)> {
        let (record, (published, scratch)) = (self.record(), self.result_to_apply("apply").await?);
        let source = record.task("apply")?.source_path.as_ref();
        let directory = directory.or_else(|| source.map(|path| OsStr::from_bytes(path).into()));
        let directory = directory.ok_or_else(|| {
            Error::usage(
                format!("{} was not cloned from a directory on this host.", record.label()),
                format!("Name one: `dynocap apply {} DIR`.", record.label()),
            )
        })?;
        // The lock keeps the result from being purged during the apply.
        let locked = self.lock_lifecycle().await?;
        blocking(move || {
            let sensitive = if allow_sensitive { Vec::new() } else { published.sensitive()? };
            if !sensitive.is_empty() {
                let listing = listing(sensitive.iter().map(|each| (&each.path, &each.reason)));
                let review = match scratch {
                    Some(_) => format!("`dynocap diff {}`", record.label()),
                    None => published.0.join("review.txt").display().to_string(),
                };
                return Err(Error::Unconfirmed { listing, review });
            }
            let baseline = Layer::open(&locked.directory.baseline())?;
            let (home, cancelled) = (locked.home.root(), || disconnected.is_cancelled());
            let applied = apply(&published.0, &baseline, &directory, home, &cancelled)?;
            // A stopped task may have run again between the export and the apply.
            if scratch.is_some()
                && locked.record().expires_at == record.expires_at
                && let Err(error) = mark_applied(&locked.directory.result())
            {
                tracing::warn!(sandbox = %locked.id, %error, "could not record the apply");
            }
            Ok((directory, applied))
        })
        .await
    }

    /// Records an apply that a client made on its own machine.
    pub async fn mark_applied(&self) -> Result<()> {
        let (record, result) = (self.record(), self.directory.result());
        record.task("apply")?;
        if !matches!(record.phase, Phase::Stopped | Phase::Completed) {
            return Err(record.wrong_phase("apply"));
        }
        blocking(move || mark_applied(&result).at("record the apply of", &result)).await
    }

    /// Clears the mark that a stopped task was applied. Call this before the task can gain new
    /// changes.
    pub(super) fn unmark_applied(&self) -> Result<()> {
        let result = self.directory.result();
        unmark_applied(&result).at("forget the apply of", &result)
    }
}
