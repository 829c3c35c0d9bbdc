//! A guest's /workspace as the exporter reads it: blocking calls, each with a deadline.

use std::path::Path;
use std::time::{Duration, Instant};

use bstr::BString;
use bytes::Bytes;
use dynocap_layer::Layer;
use dynocap_proto::guest::{self as wire, EntryKind};
use dynocap_workspace::export::{Chunk, EditedTree, Export, ExportError};
use dynocap_workspace::export::{Listed, ListedKind, Listing};
use tokio::runtime::Handle;
use tonic::Status;

use crate::error::{Error, Result};
use crate::guest::{self, Agent, GuestError};
use crate::sandbox::Record;

/// Ends an export that a guest keeps alive by answering very slowly.
const DEADLINE: Duration = Duration::from_secs(3600);

/// Builds and verifies the patch in `into`. Blocks.
pub fn export(record: &Record, baseline: &Path, agent: Agent, into: &Path) -> Result<Export> {
    let project = &record.task("export")?.project;
    let mut tree = GuestTree { agent, deadline: Instant::now() + DEADLINE, failure: None };
    let export =
        dynocap_workspace::export::export(&Layer::open(baseline)?, project, &mut tree, into);
    match tree.failure {
        Some(source) => Err(Error::Guest { sandbox: record.label().to_owned(), source }),
        None => Ok(export?),
    }
}

struct GuestTree {
    agent: Agent,
    deadline: Instant,
    failure: Option<GuestError>,
}

impl GuestTree {
    fn wait<T>(&mut self, call: impl Future<Output = Result<T, Status>>) -> Result<T, ExportError> {
        let answer = if Instant::now() < self.deadline {
            Handle::current().block_on(guest::answer(call))
        } else {
            Err(GuestError::Silent)
        };
        answer.map_err(|error| ExportError::Guest(self.failure.insert(error).to_string()))
    }
}

impl EditedTree for GuestTree {
    fn list(
        &mut self,
        directories: &[BString],
        each: &mut dyn FnMut(Listing) -> Result<(), ExportError>,
    ) -> Result<(), ExportError> {
        let request = wire::ListChangesRequest { directories: to_wire(directories) };
        let mut responses = self.wait(self.agent.clone().list_changes(request))?.into_inner();
        while let Some(response) = self.wait(responses.message())? {
            for listing in response.listings {
                each(Listing {
                    directory: listing.directory as usize,
                    complete: listing.complete,
                    entries: listing.entries.into_iter().map(listed).collect(),
                })?;
            }
        }
        Ok(())
    }

    fn read(
        &mut self,
        paths: &[BString],
        each: &mut dyn FnMut(Chunk<'_>) -> Result<(), ExportError>,
    ) -> Result<(), ExportError> {
        let request = wire::ReadFilesRequest { paths: to_wire(paths) };
        let mut responses = self.wait(self.agent.clone().read_files(request))?.into_inner();
        while let Some(response) = self.wait(responses.message())? {
            for wire::FileChunk { file, data, end, gone } in response.chunks {
                each(Chunk { file: file as usize, data: &data, end, gone })?;
            }
        }
        Ok(())
    }
}

fn to_wire(paths: &[BString]) -> Vec<Bytes> {
    paths.iter().map(|path| Bytes::copy_from_slice(path)).collect()
}

fn listed(entry: wire::Entry) -> Listed {
    let kind = match entry.kind() {
        EntryKind::Deleted => ListedKind::Deleted,
        EntryKind::File => ListedKind::File { executable: entry.executable, size: entry.size },
        EntryKind::Directory => ListedKind::Directory,
        EntryKind::Symlink => ListedKind::Symlink { target: entry.link_target[..].into() },
        EntryKind::Unspecified => ListedKind::Other,
    };
    Listed { name: entry.name[..].into(), kind }
}
