//! What a run does when a worker calls: it supplies archives, runs handlers, and takes results.

use std::time::Instant;

use dynobox_runner::archive::ArchiveId;
use dynobox_runner::dyno::HandlerId;
use dynobox_runner::execute::{Answer, rename};
use dynobox_runner::record::Record;
use serde_json::Value;
use tempfile::TempDir;

use super::posting::Posting;
use crate::Result;
use crate::parcel::{self, MAX_ARCHIVE_BYTES, Parcel, check_size, failure};
use crate::queue::OBJECT_AGE;
use crate::wire::{Call, Handled};

pub enum Done {
    Answer(Result<Parcel>),
    /// With whether the worker has files to go with it.
    Finish(Box<Record>, bool),
    Files(Result<TempDir>),
}

pub async fn work(posting: &Posting<'_>, call: Parcel) -> Result<Done> {
    let parcels = &posting.parcels;
    Ok(match parcels.open_json(&call).await? {
        Call::Supply(archive) => Done::Answer(supply(posting, archive).await),
        Call::Handler { handler, input, root, files } => {
            Done::Answer(handle(posting, handler, input, &root, &files).await)
        }
        Call::Finish { record, has_files } => Done::Finish(record, has_files),
        Call::Files(files) => Done::Files(async { parcels.open_directory(&files?).await }.await),
    })
}

/// An archive is uploaded only when a worker lacks it, and then once for all of them.
async fn supply(posting: &Posting<'_>, archive: ArchiveId) -> Result<Parcel> {
    let (fleet, path) = (posting.fleet, posting.context.archives.path(&archive));
    let (name, mut supplied) = (fleet.object(&archive), fleet.supplied.lock().await);
    let is_fresh = supplied.get(&archive).is_some_and(|since| since.elapsed() < OBJECT_AGE / 2);
    if !is_fresh || fleet.queue.objects.info(&name).await.is_err() {
        let file = tokio::fs::File::open(path).await.map_err(failure)?;
        check_size(file.metadata().await.map_err(failure)?.len(), MAX_ARCHIVE_BYTES)
            .map_err(failure)?;
        let started = Instant::now();
        parcel::upload(&fleet.queue, &name, file).await?;
        supplied.insert(archive, started);
    }
    posting.parcels.pack_json(&Parcel::Stored(name)).await
}

async fn handle(
    posting: &Posting<'_>,
    handler: HandlerId,
    mut input: Value,
    root: &str,
    files: &Parcel,
) -> Result<Parcel> {
    let script = posting.context.script.ok_or("the dyno has no handlers")?;
    let parcels = &posting.parcels;
    let copy = parcels.open_directory(files).await?;
    let here = copy.path().to_string_lossy();
    rename(&mut input, root, &here);
    let Answer { mut result, gone, changed } =
        script.call(handler, input, Some(copy.path())).await?;
    rename(&mut result, &here, root);
    let (gone, changed) = (parcels.pack_bytes(gone).await?, parcels.pack_bytes(changed).await?);
    parcels.pack_json(&Handled { result, gone, changed }).await
}
