//! Applies a result to a directory on this machine, wherever its task ran.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dynocap_layer::Layer;
use dynocap_proto::{ErrorCode, Failure, v1};
use dynocap_workspace::apply::{
    Applied, ApplyError, ApplyOptions, applied_at, apply_with, listing,
};
use dynocap_workspace::export::read_sensitive;
use tokio_util::sync::CancellationToken;

use super::results::{BASELINE, Download, RESULT, bytes};
use crate::bridge::blocking;
use crate::{Client, Home};

impl Client {
    /// Dropping the call before it ends undoes the apply.
    pub async fn apply(&self, request: v1::ApplyRequest) -> Result<v1::ApplyResponse, Failure> {
        let Some(remote) = &self.remote else {
            return Ok(self.finishes().apply(request).await?.into_inner());
        };
        let mut task = self.get_sandbox(&request.sandbox).await?;
        let named = Some(&request.directory[..]).filter(|named| !named.is_empty()).map(path);
        let directory = named.or_else(|| self.source_directory(&task)).ok_or_else(|| {
            Failure::new(
                ErrorCode::InvalidUsage,
                format!("{} was not cloned from a directory on this machine.", request.sandbox),
                format!("Name one: `dynocap apply {} DIR`.", request.sandbox),
            )
        })?;
        let (scratch, _lock) = (remote.scratch()?, remote.lock_applies().await?);
        let part = v1::DownloadResultRequest {
            sandbox: task.id.clone(),
            directory: bytes(directory.canonicalize().unwrap_or_else(|_| directory.clone())),
            paths: request.paths.clone(),
            again: request.again,
            skip_published: true,
        };
        let (Download { part_id, notes, .. }, copy) = self.fetch_part(part, scratch.path()).await?;
        let (copy, review) = match copy {
            Some(copy) => (copy, format!("`dynocap diff {}`", request.sandbox)),
            None => {
                let copy = self.fetch(remote, &mut task).await?;
                let review = copy.join(RESULT).join("review.txt").display().to_string();
                (copy, review)
            }
        };

        let (target, options) =
            (directory.clone(), ApplyOptions { markers: request.merge, dry_run: request.dry_run });
        let review = Some(review).filter(|_| !request.allow_sensitive && !request.dry_run);
        let (home, dropped) = (remote.home.clone(), CancellationToken::new());
        let _on_drop = dropped.clone().drop_guard();
        let Applied { changed, merged, conflicted, planned } =
            blocking(move || apply_copy(&copy, &target, (review, options), &home, &dropped))
                .await?;
        if !request.dry_run {
            let partial = !request.paths.is_empty() || task.phase() == v1::Phase::Running;
            self.mark_applied(v1::MarkAppliedRequest { sandbox: task.id, part_id, partial }).await;
        }
        Ok(v1::ApplyResponse::new(directory, changed, [merged, conflicted], planned, notes))
    }

    /// The directory on this machine that a task was cloned from.
    pub fn source_directory(&self, task: &v1::Sandbox) -> Option<PathBuf> {
        // The task may have come from another machine, and the host must not choose where to write.
        // So the source path is used only if this machine uploaded that directory.
        let is_own = |it: &PathBuf| {
            self.remote.as_ref().is_none_or(|remote| remote.source_marker(it).exists())
        };
        task.source_path.as_deref().map(path).filter(is_own)
    }

    /// Sets the time at which this machine applied `task`. The host is also told if it has no
    /// record of the apply, which happens when a command is killed or disconnected just after an
    /// apply.
    pub(crate) async fn note_applied(&self, task: &mut v1::Sandbox) {
        let copy = self.remote.as_ref().and_then(|remote| remote.copy_of(task));
        let Some(time) = copy.and_then(|copy| applied_at(&copy.join(RESULT))) else { return };
        if task.applied_at_unix.replace(time).is_none() {
            self.mark_applied(v1::MarkAppliedRequest {
                sandbox: task.id.clone(),
                ..Default::default()
            })
            .await;
        }
    }

    async fn mark_applied(&self, request: v1::MarkAppliedRequest) {
        // A failure here does not undo the apply, and `note_applied` tries again later.
        let _ = self.finishes().mark_applied(request).await;
    }
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Applies a downloaded result. If `review` is set, sensitive changes are refused, and the error
/// tells the user to read `review` first.
fn apply_copy(
    copy: &Path,
    directory: &Path,
    (review, options): (Option<String>, ApplyOptions),
    home: &Home,
    dropped: &CancellationToken,
) -> Result<Applied, Failure> {
    let damaged = |cause: &dyn std::error::Error| {
        Failure::new(
            ErrorCode::OperationFailed,
            format!("The result could not be read, and nothing was changed: {cause}"),
            format!("Delete {}, and it is fetched again.", copy.display()),
        )
    };
    let result = copy.join(RESULT);
    let sensitive = read_sensitive(&result).map_err(|error| damaged(&error))?;
    if let Some(review) = review.filter(|_| !sensitive.is_empty()) {
        let listing = listing(sensitive.iter().map(|each| (&each.path, &each.reason)));
        return Err(Failure::new(
            ErrorCode::ConfirmationRequired,
            format!("These changes can run code on your machine or in CI:{listing}"),
            format!("Read {review}, then add --yes."),
        ));
    }
    let baseline = Layer::open(&copy.join(BASELINE)).map_err(|error| damaged(&error))?;
    let home = (home.path(), Some(home.cache()));
    let applied =
        apply_with(options, &result, &baseline, directory, home, &|| dropped.is_cancelled());
    applied.map_err(|error| match &error {
        ApplyError::Result(cause) => damaged(cause),
        _ => apply_failure(&error),
    })
}

/// Converts the error of a local apply to the `Failure` that the daemon would return for the same
/// error.
pub fn apply_failure(error: &ApplyError) -> Failure {
    let code = match error {
        _ if error.is_conflict() => ErrorCode::Conflict,
        ApplyError::NoDirectory { .. } => ErrorCode::NotFound,
        _ => ErrorCode::OperationFailed,
    };
    Failure::new(code, error, error.recovery())
}
