//! Applies a task's changes to a directory on this host, or prepares them for a client that does.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::BString;
use dynocap_layer::Layer;
use dynocap_workspace::apply::{
    Applied, ApplyOptions, apply_with, listing, mark_applied, unmark_applied,
};
use dynocap_workspace::export::{Given, Part, UNAPPLIED_FILE, WrittenPart, base_of, read_changed};
use tokio_util::sync::CancellationToken;

use super::Sandbox;
use super::changes::Changes;
use super::since::ProjectState;
use crate::error::{Context, Error, Result, blocking};
use crate::home::Scratch;
use crate::record::Phase;
use crate::result::{AppliedRecords, PublishedResult, Summary};

/// Which of a task's changes to take.
#[derive(Clone, Default)]
pub struct Selection {
    /// Files and directories, from the project's root. Empty for all.
    pub paths: Vec<BString>,
    /// Whether to leave out what has been applied.
    pub unapplied: bool,
    /// The state to start from, in place of the baseline.
    pub since: Option<ProjectState>,
}

/// Changes that are ready to be applied.
pub struct ReadyResult {
    pub result: PublishedResult,
    /// Holds the result, unless that is the task's published one.
    pub scratch: Option<Scratch>,
    /// The id with which to record the apply, if the result is a part of the task's changes.
    pub part_id: Option<String>,
}

/// What the user must know about the changes that an apply leaves out.
pub struct ApplyNotes {
    /// The summary of the whole task, which names the ignored paths.
    pub summary: Summary,
    /// The old and the new path of each rename of which only one path was selected.
    pub split_renames: Vec<(BString, BString)>,
}

impl Sandbox {
    /// Applies the task's changes, and also returns the target directory. The default target is the
    /// directory that was imported. The apply is undone if `disconnected` is cancelled before the
    /// apply commits.
    pub async fn apply(
        self: &Arc<Self>,
        directory: Option<PathBuf>,
        (selection, options): (Selection, ApplyOptions),
        allow_sensitive: bool,
        disconnected: CancellationToken,
    ) -> Result<(PathBuf, Applied, ApplyNotes)> {
        let record = self.record();
        let source = record.task("apply")?.source_path.as_ref();
        let directory = directory.or_else(|| source.map(|path| OsStr::from_bytes(path).into()));
        let directory = directory.ok_or_else(|| {
            Error::usage(
                format!("{} was not cloned from a directory on this host.", record.label()),
                format!("Name one: `dynocap apply {} DIR`.", record.label()),
            )
        })?;
        let key = record_key(directory.as_os_str().as_bytes());
        let is_whole = selection.paths.is_empty()
            && (self.is_stopped_or_expired() || record.phase == Phase::Completed);
        // Each apply must start from the record that the one before it leaves.
        let _one_apply = self.apply_lock.lock().await;
        let (ready, notes) = self.part_to_apply("apply", &key, selection).await?;
        // The lock keeps the result from being purged during the apply.
        let locked = self.lock_lifecycle().await?;
        blocking(move || {
            let ReadyResult { result, scratch: _scratch, part_id } = ready;
            let is_allowed = allow_sensitive || options.dry_run;
            let sensitive = if is_allowed { Vec::new() } else { result.sensitive()? };
            if !sensitive.is_empty() {
                let listing = listing(sensitive.iter().map(|each| (&each.path, &each.reason)));
                let review = match part_id {
                    Some(_) => format!("`dynocap diff {}`", record.label()),
                    None => result.0.join("review.txt").display().to_string(),
                };
                return Err(Error::Unconfirmed { listing, review });
            }
            let base = base_of(&result.0, &locked.directory.baseline())?;
            let (home, cancelled) =
                ((locked.home.root(), Some(locked.home.cache())), || disconnected.is_cancelled());
            let applied = apply_with(options, &result.0, &base, &directory, home, &cancelled)?;
            // A stopped task may have run again between the export and the apply.
            let is_whole = is_whole && locked.record().expires_at == record.expires_at;
            if let Some(id) = part_id.filter(|_| !options.dry_run)
                && let Err(error) = locked.record_apply(&id, is_whole)
            {
                tracing::warn!(sandbox = %locked.id, %error, "could not record the apply");
            }
            Ok((directory, applied, notes))
        })
        .await
    }

    /// Returns the selected changes, for an apply to `directory`.
    pub async fn part_to_apply(
        self: &Arc<Self>,
        action: &'static str,
        directory: &[u8],
        selection: Selection,
    ) -> Result<(ReadyResult, ApplyNotes)> {
        let (changes, stashed) = self.settled_changes(action).await?;
        let records = AppliedRecords::of(&self.directory);
        let mut notes = ApplyNotes { summary: changes.summary()?, split_renames: Vec::new() };
        if let Changes::Published(result) = &changes
            && selection.paths.is_empty()
            && records.latest()?.is_none()
        {
            let result = PublishedResult(result.0.clone());
            return Ok((ReadyResult { result, scratch: None, part_id: None }, notes));
        }
        let given = Given::Record(records.for_directory(directory));
        let (id, draft) = records.draft(directory)?;
        let (part, written) =
            self.write_part(changes.directory(), given, selection, Some(draft)).await?;
        notes.split_renames = written.split_renames;
        // A stash also takes away the user's uncommitted edits and the work that was applied earlier.
        if !stashed.is_empty()
            && let Some(changed) =
                read_changed(&part.result.0)?.into_iter().find(|it| stashed.contains(&it.path))
        {
            return Err(Error::usage(
                format!(
                    "Cannot {action} {}: it has stashed work on {:?}, which would be removed from your files too.",
                    self.record().label(),
                    changed.path
                ),
                "Run `git stash pop` or `git stash drop` in the sandbox, or give other paths after `--`.",
            ));
        }
        Ok((ReadyResult { part_id: Some(id), ..part }, notes))
    }

    /// If a part of a finished task has been applied to its source directory, puts the rest of the
    /// patch in its result.
    pub async fn write_unapplied(&self) -> Result<()> {
        let (record, whole) = (self.record(), self.published("finish")?.0);
        let task = record.task("finish")?;
        let key = task.source_path.as_ref().map(|path| record_key(path));
        let key = key.or_else(|| task.client_path.clone());
        let file = key.map(|key| AppliedRecords::of(&self.directory).for_directory(&key));
        let Some(file) = file.filter(|path| path.exists()) else { return Ok(()) };
        let selection = Selection { unapplied: true, ..Selection::default() };
        let (rest, _) =
            self.write_part(whole.clone(), Given::Record(file), selection, None).await?;
        std::fs::rename(rest.result.patch(), whole.join(UNAPPLIED_FILE)).at("write to", &whole)
    }

    /// Writes a part of the changes in the directory `whole`.
    pub(super) async fn write_part(
        &self,
        whole: PathBuf,
        given: Given,
        Selection { paths, unapplied, since }: Selection,
        next_applied: Option<PathBuf>,
    ) -> Result<(ReadyResult, WrittenPart)> {
        let (record, baseline) = (self.record(), self.directory.baseline());
        let budget = self.disk_quota.reservation().budget();
        // An apply writes files beside the result, so the result gets its own parent directory.
        let scratch = self.home.scratch()?.with_budget(budget.clone());
        blocking(move || {
            let unapplied = unapplied || since.is_some();
            let (part, result) =
                (Part { given, unapplied, paths: &paths }, scratch.path().join("result"));
            let imported = (&Layer::open(&baseline)?, &record.task("apply")?.project);
            let written =
                part.write(&whole, imported, (&result, next_applied.as_deref()), budget)?;
            Ok((
                ReadyResult {
                    result: PublishedResult(result),
                    scratch: Some(scratch),
                    part_id: None,
                },
                written,
            ))
        })
        .await
    }

    /// Records an apply that a client made on its own machine. `part_id` may be empty.
    pub async fn mark_applied(self: Arc<Self>, part_id: String, is_whole: bool) -> Result<()> {
        let record = self.record();
        record.task("apply")?;
        let is_final = matches!(record.phase, Phase::Stopped | Phase::Completed);
        if !is_final && part_id.is_empty() {
            return Err(record.wrong_phase("apply"));
        }
        blocking(move || self.record_apply(&part_id, is_whole && is_final)).await
    }

    fn record_apply(&self, part_id: &str, is_whole: bool) -> Result<()> {
        if !part_id.is_empty() {
            AppliedRecords::of(&self.directory).confirm(part_id)?;
        }
        let result = self.directory.result();
        if is_whole { mark_applied(&result).at("record the apply of", &result) } else { Ok(()) }
    }

    /// Clears the mark that a stopped task was applied. Call this before the task can gain new
    /// changes.
    pub(super) fn unmark_applied(&self) -> Result<()> {
        let result = self.directory.result();
        unmark_applied(&result).at("forget the apply of", &result)
    }
}

/// The name under which applies to a directory on this host are recorded, which is the same for each
/// path that leads there.
fn record_key(directory: &[u8]) -> BString {
    // A missing directory is reported by the apply itself.
    let real = Path::new(OsStr::from_bytes(directory)).canonicalize();
    real.as_ref().map_or(directory, |real| real.as_os_str().as_bytes()).into()
}
