//! Applies a result to a directory on this machine, wherever its task ran.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dynocap_layer::Layer;
use dynocap_proto::{ErrorCode, Failure, v1};
use dynocap_workspace::apply::{Applied, ApplyError, apply, listing};
use dynocap_workspace::export::read_sensitive;

use super::blocking;
use super::results::{BASELINE, RESULT, bytes};
use crate::Client;

impl Client {
    pub async fn apply(&self, request: v1::ApplyRequest) -> Result<v1::ApplyResponse, Failure> {
        let Some(remote) = &self.remote else {
            return Ok(self.finishes().apply(request).await?.into_inner());
        };
        let mut task = self.get_sandbox(&request.sandbox).await?;
        let scratch = remote.scratch()?;
        let (copy, review) = if task.phase() == v1::Phase::Completed {
            let copy = self.fetch(remote, &mut task).await?;
            let review = copy.join(RESULT).join("review.txt").display().to_string();
            (copy, review)
        } else {
            let review = format!("`dynocap diff {}`", request.sandbox);
            (self.fetch_stopped(&task.id, scratch.path()).await?, review)
        };
        let path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
        // The task may have come from another machine, and where to write is not the host's choice.
        let source = task.source_path.as_deref().map(path).filter(|it| remote.mark(it).exists());
        let named = Some(&request.directory[..]).filter(|named| !named.is_empty()).map(path);
        let directory = named.or(source).ok_or_else(|| {
            Failure::new(
                ErrorCode::InvalidUsage,
                format!("{} was not cloned from a directory on this machine.", request.sandbox),
                format!("Name one: `dynocap apply {} DIR`.", request.sandbox),
            )
        })?;
        let target = directory.clone();
        let review = Some(review).filter(|_| !request.allow_sensitive);
        let applied = blocking(move || apply_copy(&copy, &target, review)).await?;
        Ok(v1::ApplyResponse {
            directory: bytes(directory),
            changed_paths: applied.changed,
            merged_paths: applied.merged.into_iter().map(|path| Vec::from(path).into()).collect(),
        })
    }
}

/// With `review`, sensitive changes are refused, and the user is told to read that first.
fn apply_copy(copy: &Path, directory: &Path, review: Option<String>) -> Result<Applied, Failure> {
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
    apply(&result, &baseline, directory).map_err(|error| {
        let code = match &error {
            ApplyError::Result(cause) => return damaged(cause),
            ApplyError::Conflicts(_) => ErrorCode::Conflict,
            ApplyError::NoDirectory { .. } => ErrorCode::NotFound,
            _ => ErrorCode::OperationFailed,
        };
        Failure::new(code, &error, error.recovery())
    })
}
