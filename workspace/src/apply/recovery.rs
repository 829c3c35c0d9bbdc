//! Completes or undoes the applies whose process died.
//!
//! A process holds the home's `apply.lock` while it applies or recovers. So any journal that is
//! found while holding that lock belongs to a dead process.
//!
//! Only a journal in the home starts a recovery, never a file in a project. The recovery writes
//! only in a directory that holds the staging directory with that journal's random name.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use super::commit::{complete, discard, find_edited};
use super::journal::{Header, Journal, State, Steps, is_id};
use super::staging::{PREFIX, Staging};
use super::target::{Found, Target};
use super::undo::{Leftover, undo};
use super::{ApplyError, Cancelled, list_leftovers};

const POLL: Duration = Duration::from_millis(10);
/// The longest that other commands wait for a process that is suspended in the middle of an apply.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// The outcome of recovering an interrupted apply. `Display` gives the message for the user.
#[derive(Debug)]
pub struct Recovered {
    /// The directory that was being changed, or the journal's path if the journal cannot be read.
    pub path: PathBuf,
    pub outcome: Outcome,
}

#[derive(Debug)]
pub enum Outcome {
    Completed,
    Undone(Vec<Leftover>),
    /// Someone deleted the staging directory, which held the old files.
    Abandoned,
    /// The journal stays, and the next command tries again.
    Failed(io::Error),
}

impl fmt::Display for Recovered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "An interrupted apply ({}) ", self.path.display())?;
        match &self.outcome {
            Outcome::Completed => write!(f, "has been completed."),
            Outcome::Undone(left) if left.is_empty() => write!(f, "has been undone."),
            Outcome::Undone(left) => write!(f, "has been undone, {}", list_leftovers(left)),
            Outcome::Abandoned => write!(
                f,
                "cannot be undone, because its {PREFIX}* directory was deleted. Apply the result \
                 again to complete it."
            ),
            Outcome::Failed(error) => write!(
                f,
                "could not be cleaned up: {error}. Remove the cause, and the next command tries \
                 again."
            ),
        }
    }
}

/// Recovers the home's interrupted applies. A running apply is waited for only while it replaces
/// files, so that every directory is all old or all new on return.
pub fn recover(home: &Path) -> Vec<Recovered> {
    let start = Instant::now();
    let is_replacing = |journal: &Journal| journal.state != State::Staging;
    recover_after(home, None, &|journal| is_replacing(journal) && start.elapsed() < MAX_WAIT)
}

/// Like [`recover`], but waits for a running apply to end. The process that requested the apply
/// calls this.
pub fn wait_and_recover(home: &Path) -> Vec<Recovered> {
    recover_after(home, None, &|_| true)
}

/// Makes sure that `directory` holds no half-applied result before the directory is imported.
pub fn recover_before_import(
    home: &Path,
    directory: &Path,
    cancelled: Cancelled<'_>,
) -> Result<Vec<Recovered>, ApplyError> {
    // The import reports a directory that cannot be read.
    let Ok(directory) = directory.canonicalize() else { return Ok(Vec::new()) };
    let overlaps = |other: &Path| other.starts_with(&directory) || directory.starts_with(other);
    let is_in_the_way = |journal: &Journal| match journal.header() {
        Ok(header) => overlaps(header.directory()),
        // The journal has just been renamed, or is still being written.
        Err(_) => true,
    };
    let must_wait = |journal: &Journal| is_in_the_way(journal) && !cancelled();
    let recovered = fail_within(recover_after(home, Some(&directory), &must_wait), overlaps)?;

    let names = fs::read_dir(&directory).into_iter().flatten().flatten();
    let mut names = names.filter_map(|entry| entry.file_name().into_string().ok());
    match names.find(|name| name.strip_prefix(PREFIX).is_some_and(is_id)) {
        Some(name) => Err(ApplyError::HalfApplied { staging: directory.join(name) }),
        None => Ok(recovered),
    }
}

/// Takes the home's lock for an apply to `directory`, and recovers earlier interrupted applies.
pub(super) fn lock_for_apply(
    home: &Path,
    directory: &Path,
    cancelled: Cancelled<'_>,
) -> Result<File, ApplyError> {
    let lock = lock(home, &|| !cancelled()).map_err(ApplyError::Journal)?;
    let lock = lock.ok_or(ApplyError::Cancelled)?;
    fail_within(recover_all(home, Some(directory)), |path| path == directory)?;
    Ok(lock)
}

/// Returns an error if a recovery failed in a directory for which `concerns` is true.
fn fail_within(
    all: Vec<Recovered>,
    concerns: impl Fn(&Path) -> bool,
) -> Result<Vec<Recovered>, ApplyError> {
    let check = |Recovered { path, outcome }| match outcome {
        Outcome::Failed(source) if concerns(&path) => {
            Err(ApplyError::NotUndone { directory: path, source })
        }
        outcome => Ok(Recovered { path, outcome }),
    };
    all.into_iter().map(check).collect()
}

/// Takes the home's apply lock. Returns `None` if another process holds the lock and
/// `keeps_waiting` returns false.
fn lock(home: &Path, keeps_waiting: &dyn Fn() -> bool) -> io::Result<Option<File>> {
    let file = File::options().create(true).append(true).open(home.join("apply.lock"))?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::WouldBlock) if keeps_waiting() => thread::sleep(POLL),
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

fn recover_after(
    home: &Path,
    moved_to: Option<&Path>,
    must_wait: &dyn Fn(&Journal) -> bool,
) -> Vec<Recovered> {
    if Journal::list(home).is_empty() {
        return Vec::new();
    }
    match lock(home, &|| Journal::list(home).iter().any(must_wait)) {
        Ok(Some(_lock)) => recover_all(home, moved_to),
        Ok(None) => Vec::new(),
        Err(error) => vec![Recovered { path: home.to_owned(), outcome: Outcome::Failed(error) }],
    }
}

/// `moved_to` is one more place to look for a staging directory, in case its project was moved.
fn recover_all(home: &Path, moved_to: Option<&Path>) -> Vec<Recovered> {
    use io::ErrorKind::{InvalidData, UnexpectedEof};
    let recover = |mut journal: Journal| {
        let header = match journal.header() {
            Ok(header) => header,
            Err(error) => {
                // An incomplete journal can be deleted, because the staging directory is made only
                // after the journal is complete.
                let is_cut = matches!(error.kind(), InvalidData | UnexpectedEof);
                if is_cut && journal.state == State::Staging && journal.delete().is_ok() {
                    return None;
                }
                return Some(Recovered { path: journal.path(), outcome: Outcome::Failed(error) });
            }
        };
        // If the directory is missing, the journal is kept, since the disk may only be unmounted.
        let target = locate(&journal, &header, moved_to)?;
        let outcome = recover_one(&mut journal, &header, &target, home);
        Some(Recovered { path: target.path, outcome: outcome.unwrap_or_else(Outcome::Failed) })
    };
    Journal::list(home).into_iter().filter_map(recover).collect()
}

fn locate(journal: &Journal, header: &Header, moved_to: Option<&Path>) -> Option<Target> {
    let has_staging = |target: &Target| Staging::exists(target, &journal.id).unwrap_or(false);
    let is_same = |target: &Target| target.inode().is_ok_and(|inode| inode == header.inode);
    let original = Target::open(header.directory()).ok();
    let original = original.filter(|target| has_staging(target) || is_same(target));
    original.or_else(|| Target::open(moved_to?).ok().filter(has_staging))
}

fn recover_one(
    journal: &mut Journal,
    header: &Header,
    target: &Target,
    home: &Path,
) -> io::Result<Outcome> {
    if journal.state == State::Staging {
        return discard(journal, target).map(|()| Outcome::Undone(Vec::new()));
    }
    let mut steps = journal.steps()?;
    if !Staging::exists(target, &journal.id)? {
        if journal.state == State::Replacing {
            return journal.delete().map(|()| Outcome::Abandoned);
        }
        // The directory has already been cleaned up, so only the home remains.
        steps.entries.clear();
    }
    if journal.state == State::Replacing {
        let staging = Staging::open(target, &journal.id)?;
        if !is_all_new(&steps, target)? || find_edited(&steps, &staging)?.is_some() {
            let leftovers = undo(journal, &steps, &staging)?;
            return discard(journal, target).map(|()| Outcome::Undone(leftovers));
        }
        staging.flush_moves(steps.entries.iter().map(|entry| entry.path.as_slice()))?;
        journal.enter(State::Committed)?;
    }
    complete(journal, header, &steps, target, home).map(|()| Outcome::Completed)
}

/// Whether every path has its new content. That is so if the apply died after its last rename, or
/// if the user completed the changes with Git.
fn is_all_new(steps: &Steps, target: &Target) -> io::Result<bool> {
    for entry in &steps.entries {
        let found = target.find(&entry.path)?;
        let is_removed = entry.new.is_none() && !matches!(found, Found::File(_));
        if !is_removed && !entry.is_new(&found) {
            return Ok(false);
        }
    }
    Ok(true)
}
