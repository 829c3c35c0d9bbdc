//! Executes a plan under a journal, and undoes the plan if any step fails.
//!
//! 1. The journal is written and flushed.
//! 2. The new files are written, hashed and flushed in the staging directory. A full disk fails
//!    here.
//! 3. The journal enters `Replacing`, and each new file is exchanged with the old file.
//! 4. The directories are flushed, and the old files are checked for edits made during the apply.
//! 5. The journal enters `Committed`, and only then are the old files deleted.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use bstr::BString;
use rustix::fs::{self, FileType};

use super::journal::{Entry, Header, Journal, State, Steps};
use super::plan::{NewFile, Plan};
use super::staging::{BASES, Staging, slots};
use super::target::{self, Found, Target};
use super::undo::{MAX_MERGE_BYTES, undo};
use super::{ApplyError, Cancelled, ConflictReason, crash_point, flush, receipt};
use crate::export::Mode;
use crate::export::spool::{self, Spool};
use crate::names;

/// Executes `plan`. `result` is relative to `home`, and the caller must hold the home's apply lock.
pub fn commit(
    plan: &Plan,
    target: &Target,
    spool: &Spool,
    (home, result): (&Path, BString),
    cache: Option<&Path>,
    cancelled: Cancelled<'_>,
) -> Result<(), ApplyError> {
    if plan.writes.is_empty() && plan.removals.is_empty() {
        return receipt::write_within(home, &result).map_err(ApplyError::Journal);
    }
    let steps = steps(plan, target, home, cache)?;
    let header = Header::new(target, result).map_err(ApplyError::at(b"."))?;
    ApplyError::unless(cancelled)?;
    let mut journal = Journal::create(home, &header, &steps).map_err(ApplyError::Journal)?;
    let staging = Staging::create(target, &journal.id).map_err(ApplyError::at(b"."));
    let outcome = staging.and_then(|staging| {
        let transaction = Transaction { plan, steps: &steps, staging, cancelled };
        transaction.stage(spool)?;
        transaction.replace(&mut journal).map_err(|cause| transaction.undo(&mut journal, cause))
    });
    // A failed cleanup does not change the outcome. The journal stays, so the next command cleans
    // up.
    let _ = match (&outcome, journal.state) {
        (Ok(()), _) => complete(&journal, &header, &steps, target, home),
        (Err(_), State::Staging) => discard(&journal, target),
        (Err(_), _) => Ok(()),
    };
    outcome
}

/// Cleans up after an apply that is committed.
pub fn complete(
    journal: &Journal,
    header: &Header,
    steps: &Steps,
    target: &Target,
    home: &Path,
) -> io::Result<()> {
    // Remove the directories that became empty, as Git does. Stop at the first directory that is
    // not empty.
    for entry in steps.entries.iter().filter(|entry| entry.new.is_none()) {
        let _ = names::ancestors(&entry.path).try_for_each(|above| target.remove_directory(above));
    }
    crash_point();
    let recorded = receipt::write_within(home, &header.result);
    Staging::remove(target, &journal.id)?;
    recorded.and_then(|()| journal.delete())
}

/// Cleans up after an apply that replaced nothing, or that was undone.
pub fn discard(journal: &Journal, target: &Target) -> io::Result<()> {
    Staging::remove(target, &journal.id)?;
    journal.delete()
}

/// Finds the first entry whose file in the staging directory has an edit that would be lost. A
/// program that had the file open can still write to the file after the move.
pub fn find_edited<'a>(steps: &'a Steps, staging: &Staging<'_>) -> io::Result<Option<&'a Entry>> {
    for (index, entry) in steps.entries.iter().enumerate() {
        for slot in slots(index) {
            match staging.inspect(&slot)? {
                Found::Nothing => {}
                Found::Directory if staging.holds_no_file(&slot)? => {}
                found if entry.is_old(&found) || entry.is_new(&found) => {}
                _ => return Ok(Some(entry)),
            }
        }
    }
    Ok(None)
}

fn steps(
    plan: &Plan,
    target: &Target,
    home: &Path,
    cache: Option<&Path>,
) -> Result<Steps, ApplyError> {
    let removals = plan.removals.keys().filter(|path| !plan.writes.contains_key(*path));
    let mut bases_size = 0;
    let entry = |path: &BString| {
        let old = plan.removals.get(path).map(|present| present.fingerprint);
        let new = plan.writes.get(path).map(|file| file.version.fingerprint);
        let base = new.filter(|new| old.is_some() && new.size <= MAX_MERGE_BYTES);
        let base_offset = base.map(|_| bases_size);
        bases_size += base.map_or(0, |base| base.size);
        Entry { path: path.clone(), old, new, base_offset }
    };
    let entries: Vec<_> = removals.chain(plan.writes.keys()).map(entry).collect();

    // The home and the cache can lie inside the project. A result must not write in them, because
    // it could plant a journal, or a runtime for later sandboxes.
    let home = fs::stat(home).map_err(|error| ApplyError::Journal(error.into()))?;
    let mut protected = vec![(target::identity(&home), ConflictReason::Home)];
    let cache = cache.and_then(|cache| fs::stat(cache).ok());
    protected.extend(cache.map(|cache| (target::identity(&cache), ConflictReason::Cache)));
    let above = entries.iter().flat_map(|entry| names::ancestors(&entry.path));
    let mut directories = Vec::new();
    for path in above.chain([b".".as_slice()]).collect::<BTreeSet<_>>() {
        let Some(found) = target.directory(path).map_err(ApplyError::at(path))? else {
            directories.push(path.into());
            continue;
        };
        let found = fs::fstat(&found).map_err(io::Error::from).map_err(ApplyError::at(path))?;
        if let Some((_, reason)) = protected.iter().find(|(it, _)| *it == target::identity(&found))
        {
            return Err(ApplyError::conflict(path, *reason));
        }
    }
    Ok(Steps { entries, directories })
}

struct Transaction<'a> {
    plan: &'a Plan,
    steps: &'a Steps,
    staging: Staging<'a>,
    cancelled: Cancelled<'a>,
}

impl Transaction<'_> {
    fn stage(&self, spool: &Spool) -> Result<(), ApplyError> {
        let staging = &self.staging;
        let bases = staging.create_file(BASES, Mode::Regular).map_err(ApplyError::at(b"."))?;
        let (mut bases, mut written) = (BufWriter::new(bases), vec![BASES.to_owned()]);
        for (index, entry) in self.steps.entries.iter().enumerate() {
            let Some(file) = self.plan.writes.get(&entry.path) else { continue };
            ApplyError::unless(self.cancelled)?;
            let [slot, _] = slots(index);
            self.stage_file(&slot, file, spool).map_err(ApplyError::at(&entry.path))?;
            if entry.base_offset.is_some() {
                let copied = spool::copy(spool.open(&file.version), &mut bases);
                copied.map_err(ApplyError::at(&entry.path))?;
            }
            // A link is flushed with its directory.
            written.extend(file.version.link_target().is_none().then_some(slot));
        }
        let open = |name: &String| Ok(Some(staging.open_file(name)?.into()));
        let flushed = bases.flush().and_then(|()| flush::all(&written, open, staging));
        flushed.map_err(ApplyError::at(b"."))
    }

    fn stage_file(&self, slot: &str, file: &NewFile, spool: &Spool) -> io::Result<()> {
        let (version, staging) = (&file.version, &self.staging);
        if let Some(link) = version.link_target() {
            fs::symlinkat(link.as_slice(), staging, slot)?;
        } else {
            staging.write(slot, spool.open(version), version.fingerprint.mode, file.predecessor)?;
        }
        match staging.inspect(slot)? {
            Found::File(written) if written.fingerprint.sha256 == version.fingerprint.sha256 => {
                Ok(())
            }
            _ => Err(io::Error::other("what was written has the wrong hash")),
        }
    }

    fn replace(&self, journal: &mut Journal) -> Result<(), ApplyError> {
        use io::ErrorKind::{AlreadyExists, NotFound};
        let changed = |path| ApplyError::conflict(path, ConflictReason::ChangedMeanwhile);
        journal.enter(State::Replacing).map_err(ApplyError::Journal)?;
        for (index, entry) in self.steps.entries.iter().enumerate() {
            ApplyError::unless(self.cancelled)?;
            match self.replace_entry(index, entry) {
                Ok(true) => {}
                Err(error) if !matches!(error.kind(), AlreadyExists | NotFound) => {
                    return Err(ApplyError::at(&entry.path)(error));
                }
                _ => return Err(changed(&entry.path)),
            }
        }
        let paths = self.steps.entries.iter().map(|entry| entry.path.as_slice());
        let flushed = self.staging.flush_moves(paths);
        let edited = flushed.and_then(|()| find_edited(self.steps, &self.staging));
        if let Some(entry) = edited.map_err(ApplyError::at(b"."))? {
            return Err(changed(&entry.path));
        }
        ApplyError::unless(self.cancelled)?;
        journal.enter(State::Committed).map_err(ApplyError::Journal)
    }

    /// Replaces one path. Returns false if the path changed since planning. The old file is checked
    /// after its move, when no program can open the file by name any more.
    fn replace_entry(&self, index: usize, entry: &Entry) -> io::Result<bool> {
        let (staging, path, [new, spare]) = (&self.staging, &entry.path, slots(index));
        let Some(planned) = self.plan.removals.get(path) else {
            let (parent, name) = staging.target.make_parent(path)?;
            return match target::stat(parent, name)?.as_ref().map(target::kind) {
                Some(FileType::Directory) => {
                    staging.holds_no_file(staging.swap([&new, &spare], path)?)
                }
                _ => staging.put(&new, path).map(|()| true),
            };
        };
        let old = match entry.new {
            Some(_) => staging.swap([&new, &spare], path)?,
            None => staging.take(path, &spare).map(|()| spare.as_str())?,
        };
        Ok(staging.stat(old)?.is_some_and(|moved| target::is_untouched(&planned.stat, &moved)))
    }

    fn undo(&self, journal: &mut Journal, cause: ApplyError) -> ApplyError {
        let reopened = match journal.state {
            State::Staging => return cause,
            State::Replacing => Ok(()),
            // The journal was renamed to `Committed`, but flushing the rename failed.
            State::Committed => journal.enter(State::Replacing),
        };
        match reopened.and_then(|()| undo(journal, self.steps, &self.staging)) {
            Ok(leftovers) if leftovers.is_empty() => cause,
            Ok(leftovers) => ApplyError::UndoneAroundEdits { cause: cause.into(), leftovers },
            Err(source) => {
                ApplyError::NotUndone { directory: self.staging.target.path.clone(), source }
            }
        }
    }
}
