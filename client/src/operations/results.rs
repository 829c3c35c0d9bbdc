//! Keeps a local copy of a remote task's result, for as long as the host keeps the original.
//!
//! A copy is put in place by one rename, and the host's result is not modified. So an interrupted
//! download loses nothing, and the next command starts the download again.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
use dynocap_layer::{GUEST_UID, LayerWriter};
use dynocap_proto::v1::download_result_response::Part;
use dynocap_proto::{ErrorCode, Failure, v1};
use dynocap_workspace::Project;
use dynocap_workspace::export::{UNAPPLIED_FILE, apply_command, patch_to_apply};
use dynocap_workspace::unpack::{Options, unpack};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use crate::Client;
use crate::bridge::blocking;
use crate::remote::{Remote, file_error, is_plain};

const FORMAT_VERSION: u32 = 1;
pub(super) const RESULT: &str = "result";
/// A layer with the imported files that the patch changes.
pub(super) const BASELINE: &str = "baseline";
const METADATA: &str = "facts.json";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CopyMetadata {
    format_version: u32,
    expires_at_unix: Option<i64>,
    project: Project,
}

/// What a download says besides its two archives.
#[derive(Default)]
pub(super) struct Download {
    project: Option<Project>,
    /// Empty unless the result is a part of the task's changes.
    pub part_id: String,
    pub notes: Option<v1::ApplyNotes>,
}

impl Client {
    /// Every live sandbox and retained task, oldest first.
    pub async fn list_sandboxes(&self) -> Result<Vec<v1::Sandbox>, Failure> {
        let mut sandboxes = Vec::new();
        let mut page_token = String::new();
        loop {
            let request = v1::ListSandboxesRequest { page_token };
            let page = self.sandboxes().list_sandboxes(request).await?.into_inner();
            sandboxes.extend(page.sandboxes);
            page_token = page.next_page_token;
            if page_token.is_empty() {
                if let Some(remote) = &self.remote {
                    for sandbox in &mut sandboxes {
                        remote.point_at_copy(sandbox);
                        self.note_applied(sandbox).await;
                    }
                }
                return Ok(sandboxes);
            }
        }
    }

    /// Returns the sandbox. If the sandbox is a finished task on a remote host, its result is
    /// downloaded too.
    pub async fn inspect(&self, name: &str) -> Result<v1::Sandbox, Failure> {
        let mut sandbox = self.get_sandbox(name).await?;
        if let Some(remote) = self.remote.as_ref().filter(|_| is_completed(&sandbox)) {
            self.fetch(remote, &mut sandbox).await?;
        }
        Ok(sandbox)
    }

    /// Downloads a remote task's result, and rewrites the paths and the apply command in `result`
    /// to name the local copy.
    pub(super) async fn download_result(&self, result: &mut v1::TaskResult) -> Result<(), Failure> {
        let (Some(remote), Some(task)) = (&self.remote, &mut result.sandbox) else { return Ok(()) };
        let was_fetched = remote.copy_of(task).is_some_and(|copy| copy.join(RESULT).exists());
        let copy = self.fetch(remote, task).await?;
        if was_fetched {
            self.refresh_unapplied(remote, task, &copy).await?;
        }
        let project =
            read_metadata(&copy).map_err(file_error("read", &copy.join(METADATA)))?.project;
        let patch = copy.join(RESULT).join("changes.patch");
        let (needed, is_empty) = patch_to_apply(&copy.join(RESULT));
        result.apply_command = apply_command(&needed, &project, is_empty);
        result.patch_path = bytes(patch);
        let bundle = copy.join(RESULT).join("commits.bundle");
        result.bundle_path = bundle.exists().then(|| bytes(bundle));
        Ok(())
    }

    /// Downloads the unapplied part of a result again, because each apply of some paths changes it.
    async fn refresh_unapplied(
        &self,
        remote: &Remote,
        task: &v1::Sandbox,
        copy: &Path,
    ) -> Result<(), Failure> {
        let request =
            v1::ReadResultRequest { sandbox: task.id.clone(), path: UNAPPLIED_FILE.into() };
        let mut parts = match self.finishes().read_result(request).await.map_err(Failure::from) {
            Err(failure) if failure.code == ErrorCode::NotFound => return Ok(()),
            parts => parts?.into_inner(),
        };
        let (scratch, path) = (remote.scratch()?, copy.join(RESULT).join(UNAPPLIED_FILE));
        let draft = scratch.path().join(UNAPPLIED_FILE);
        let mut file = File::create(&draft).map_err(file_error("create", &draft))?;
        while let Some(part) = parts.message().await? {
            file.write_all(&part.data).map_err(file_error("write", &draft))?;
        }
        fs::rename(draft, &path).map_err(file_error("write", &path))
    }

    /// Removes a sandbox. A purge also deletes the local copy of the sandbox's result.
    pub async fn remove(&self, request: v1::RemoveSandboxRequest) -> Result<(), Failure> {
        let mut copy = None;
        if let Some(remote) = self.remote.as_ref().filter(|_| request.purge) {
            copy = remote.copy_of(&self.get_sandbox(&request.sandbox).await?);
        }
        self.sandboxes().remove_sandbox(request).await?;
        match copy.filter(|copy| copy.exists()) {
            Some(copy) => fs::remove_dir_all(&copy).map_err(file_error("delete", &copy)),
            None => Ok(()),
        }
    }

    /// Returns the directory of the result's local copy, and downloads the copy first if it is
    /// missing.
    pub(super) async fn fetch(
        &self,
        remote: &Remote,
        task: &mut v1::Sandbox,
    ) -> Result<PathBuf, Failure> {
        let copy = remote.copy_of(task).ok_or_else(unreadable_reply)?;
        // A user may have moved the result away, or deleted it.
        if !copy.join(RESULT).exists() {
            let scratch = remote.scratch()?;
            let request =
                v1::DownloadResultRequest { sandbox: task.id.clone(), ..Default::default() };
            let download =
                self.download(request, scratch.path()).await.map_err(|mut failure| {
                    if failure.code == ErrorCode::DaemonUnavailable {
                        let name = task.name.as_ref().unwrap_or(&task.id);
                        failure.recovery = format!(
                            "The result is safe on the host. `dynocap finish {name}` fetches it."
                        );
                    }
                    failure
                })?;
            let project = download.project.ok_or_else(unreadable_reply)?;
            let expires_at_unix = task.result_expires_at_unix;
            let facts = CopyMetadata { format_version: FORMAT_VERSION, expires_at_unix, project };
            let (from, to) = (scratch.path().to_owned(), copy.clone());
            blocking(move || publish(&from, &facts, &to))
                .await
                .map_err(file_error("write", &copy))?;
        }
        remote.point_at_copy(task);
        Ok(copy)
    }

    /// Downloads a part of a task's changes into `scratch`. Also returns the directory of the copy,
    /// which is not kept, or `None` if the part is all of the published result.
    pub(super) async fn fetch_part(
        &self,
        request: v1::DownloadResultRequest,
        scratch: &Path,
    ) -> Result<(Download, Option<PathBuf>), Failure> {
        let has_paths = !request.paths.is_empty();
        let mut download = self.download(request, scratch).await?;
        if download.part_id.is_empty() {
            // An older host ignores the paths, and sends every change.
            return if has_paths { Err(unreadable_reply()) } else { Ok((download, None)) };
        }
        let project = download.project.take().ok_or_else(unreadable_reply)?;
        let facts = CopyMetadata { format_version: FORMAT_VERSION, expires_at_unix: None, project };
        let copy = scratch.join("copy");
        let (from, to) = (scratch.to_owned(), copy.clone());
        blocking(move || publish(&from, &facts, &to)).await.map_err(file_error("write", &copy))?;
        Ok((download, Some(copy)))
    }

    async fn download(
        &self,
        request: v1::DownloadResultRequest,
        into: &Path,
    ) -> Result<Download, Failure> {
        let create = |name| tokio::fs::File::create(into.join(name).with_extension("tar"));
        let mut result = create(RESULT).await.map_err(file_error("write to", into))?;
        let mut baseline = create(BASELINE).await.map_err(file_error("write to", into))?;
        let mut parts = self.finishes().download_result(request).await?.into_inner();
        let mut download = Download::default();
        while let Some(message) = parts.message().await? {
            let (file, data) = match message.part {
                Some(Part::ResultTar(data)) => (&mut result, data),
                Some(Part::BaselineTar(data)) => (&mut baseline, data),
                Some(Part::Facts(json)) => {
                    download.project = serde_json::from_slice(&json).ok();
                    continue;
                }
                Some(Part::PartId(id)) => {
                    download.part_id = id;
                    continue;
                }
                Some(Part::Notes(notes)) => {
                    download.notes = Some(notes);
                    continue;
                }
                None => continue,
            };
            file.write_all(&data).await.map_err(file_error("write to", into))?;
        }
        result.flush().await.and(baseline.flush().await).map_err(file_error("write to", into))?;
        Ok(download)
    }
}

impl Remote {
    /// Sets the task's result directory to the local copy, or to `None` if there is no copy.
    fn point_at_copy(&self, task: &mut v1::Sandbox) {
        let result = self.copy_of(task).map(|copy| copy.join(RESULT));
        task.result_directory =
            result.filter(|path| is_completed(task) && path.exists()).map(bytes);
    }

    /// The directory of a task's local copy. Its name includes the creation time, because a host
    /// may reuse an id after a purge.
    pub(super) fn copy_of(&self, task: &v1::Sandbox) -> Option<PathBuf> {
        let name = format!("{}-{:x}", task.id, task.created_at_unix);
        is_plain(&name).then(|| self.directory.join("tasks").join(name))
    }
}

fn is_completed(task: &v1::Sandbox) -> bool {
    task.phase() == v1::Phase::Completed
}

pub(super) fn bytes(path: PathBuf) -> Bytes {
    path.into_os_string().into_vec().into()
}

fn unreadable_reply() -> Failure {
    Failure::new(
        ErrorCode::IncompatibleDaemon,
        "The host's answer cannot be read.",
        "Use the same version of dynocap as the host.",
    )
}

fn read_metadata(copy: &Path) -> io::Result<CopyMetadata> {
    let facts: CopyMetadata = serde_json::from_slice(&fs::read(copy.join(METADATA))?)?;
    let is_known = facts.format_version <= FORMAT_VERSION;
    is_known.then_some(facts).ok_or_else(|| io::Error::other("a newer dynocap wrote it"))
}

fn publish(scratch: &Path, facts: &CopyMetadata, copy: &Path) -> io::Result<()> {
    let open = |name| File::open(scratch.join(name).with_extension("tar")).map(BufReader::new);
    let draft = scratch.join("draft");
    fs::create_dir(&draft)?;
    unpack(open(RESULT)?, &draft.join(RESULT), Options::RESULT)?;
    let mut baseline = LayerWriter::create(&draft.join(BASELINE)).map_err(io::Error::other)?;
    baseline.add_tar(open(BASELINE)?, GUEST_UID).map_err(io::Error::other)?;
    baseline.finish().map_err(io::Error::other)?;
    fs::write(draft.join(METADATA), serde_json::to_vec(facts)?)?;
    for name in [BASELINE, METADATA, "result/changes.patch", "result/changes.json"] {
        File::open(draft.join(name))?.sync_all()?;
    }
    let tasks = copy.parent().expect("a copy lies in the host's directory");
    fs::create_dir_all(tasks)?;
    delete_expired(tasks);
    if copy.exists() && !copy.join(RESULT).exists() {
        fs::remove_dir_all(copy)?;
    }
    // Another command may have published the same copy first.
    fs::rename(draft, copy).or_else(|error| copy.join(RESULT).exists().then_some(()).ok_or(error))
}

fn delete_expired(tasks: &Path) {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
    for copy in fs::read_dir(tasks).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if read_metadata(&copy)
            .is_ok_and(|facts| facts.expires_at_unix.is_some_and(|end| end < now))
        {
            // If deleting fails, the next download tries again.
            let _ = fs::remove_dir_all(copy);
        }
    }
}
