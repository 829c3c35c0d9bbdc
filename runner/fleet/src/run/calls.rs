//! Serves a worker's calls: supplies archives, runs handlers, and receives results.

use std::time::Instant;

use dynobox_runner::dyno::HandlerId;
use dynobox_runner::evidence::JobEvidence;
use dynobox_runner::plan::ArchiveId;
use dynobox_runner::run::job::{Answer, rename};
use serde_json::Value;
use tempfile::TempDir;

use super::queued_job::QueuedJob;
use crate::error::{RunError, TransferError};
use crate::payload::{self, MAX_ARCHIVE_BYTES, check_size};
use crate::queue::OBJECT_AGE;
use crate::wire::{Call, HandlerResult, Payload};

/// The outcome of one call from a worker.
pub enum CallOutcome {
    Answer(Result<Payload, RunError>),
    /// The job's evidence, and whether the worker can also send the job's files.
    Finish(Box<JobEvidence>, bool),
    Files(Result<TempDir, TransferError>),
}

pub async fn serve(
    queued_job: &QueuedJob<'_>,
    call: Payload,
) -> Result<CallOutcome, TransferError> {
    let payloads = &queued_job.payloads;
    Ok(match payloads.open_json(&call).await? {
        Call::FetchArchive(archive) => {
            CallOutcome::Answer(supply_archive(queued_job, archive).await.map_err(RunError::from))
        }
        Call::Handler { handler, input, root, files } => {
            CallOutcome::Answer(run_handler(queued_job, handler, input, &root, &files).await)
        }
        Call::Finish { evidence, has_files } => CallOutcome::Finish(evidence, has_files),
        Call::Files(files) => {
            CallOutcome::Files(async { payloads.open_directory(&files?).await }.await)
        }
    })
}

/// Makes an archive available in the object store. An archive is uploaded only when a worker asks
/// for it, and that one upload serves all workers.
async fn supply_archive(
    queued_job: &QueuedJob<'_>,
    archive: ArchiveId,
) -> Result<Payload, TransferError> {
    let (fleet, path) = (queued_job.fleet, queued_job.context.archives.path(&archive));
    let (name, mut supplied) = (fleet.object_name(&archive), fleet.supplied.lock().await);
    let is_fresh = supplied.get(&archive).is_some_and(|since| since.elapsed() < OBJECT_AGE / 2);
    if !is_fresh || fleet.queue.objects.info(&name).await.is_err() {
        let file = tokio::fs::File::open(path).await?;
        check_size(file.metadata().await?.len(), MAX_ARCHIVE_BYTES)?;
        let started = Instant::now();
        payload::upload(&fleet.queue, &name, file).await?;
        supplied.insert(archive, started);
    }
    queued_job.payloads.pack_json(&Payload::Stored(name)).await
}

async fn run_handler(
    queued_job: &QueuedJob<'_>,
    handler: HandlerId,
    mut input: Value,
    root: &str,
    files: &Payload,
) -> Result<Payload, RunError> {
    let script = queued_job.context.script.ok_or(RunError::NoHandlers)?;
    let payloads = &queued_job.payloads;
    let copy = payloads.open_directory(files).await?;
    let local_root = copy.path().to_string_lossy();
    rename(&mut input, root, &local_root);
    let Answer { mut result, gone, changed } =
        script.call(handler, input, Some(copy.path())).await?;
    rename(&mut result, &local_root, root);
    let (gone, changed) = (payloads.pack_bytes(gone).await?, payloads.pack_bytes(changed).await?);
    Ok(payloads.pack_json(&HandlerResult { result, gone, changed }).await?)
}
