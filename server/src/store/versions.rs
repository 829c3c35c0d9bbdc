//! Compares a sandbox's records in the database with the copies in its directory.
//!
//! A copy is out of date if the daemon died, or the disk filled, between the write to the database
//! and the write to the copy. The database is out of date if a power cut lost its last writes, or
//! if the database or its write-ahead log was replaced with an older version. Each change to a
//! record increases the record's revision, which distinguishes the two cases.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use rusqlite::Connection;

use super::database::{self, Rows};
use super::{copies, encode};
use crate::error::Result;
use crate::home::SandboxDirectory;
use crate::record::{CommandRecord, SandboxId, SandboxRecord};

/// A sandbox's command records, keyed by index.
pub type Commands = BTreeMap<u32, CommandRecord>;

/// The records of one sandbox, from either the database or the copy.
#[derive(Default)]
pub struct Stored {
    pub record: Option<SandboxRecord>,
    pub commands: Commands,
}

pub struct Versions {
    pub id: SandboxId,
    pub directory: SandboxDirectory,
    pub database: Stored,
    /// The database's `name` column.
    pub qualified_name: Option<String>,
    /// `None` if the sandbox has no directory.
    pub copy: Option<Stored>,
}

impl Versions {
    /// Returns the versions of each sandbox that has a row or a directory, in the order of the
    /// rows.
    pub fn pair(home: &Path, mut rows: Rows, mut copies: BTreeMap<SandboxId, Stored>) -> Vec<Self> {
        let listed: HashSet<_> = rows.names.iter().map(|(id, _)| id.clone()).collect();
        let unlisted = copies.keys().filter(|id| !listed.contains(id));
        rows.names.extend(unlisted.map(|id| (id.clone(), None)));
        let pair = |(id, qualified_name)| Self {
            directory: SandboxDirectory::of(home, &id),
            database: rows.sandboxes.remove(&id).unwrap_or_default(),
            copy: copies.remove(&id),
            qualified_name,
            id,
        };
        rows.names.into_iter().map(pair).collect()
    }

    pub fn copied_record(&self) -> Option<&SandboxRecord> {
        self.copy.as_ref()?.record.as_ref()
    }

    pub fn database_is_behind(&self) -> bool {
        let revision = |record: Option<&SandboxRecord>| record.map(|record| record.revision);
        revision(self.copied_record()) > revision(self.database.record.as_ref())
    }

    pub fn latest_record(&self) -> Option<&SandboxRecord> {
        if self.database_is_behind() { self.copied_record() } else { self.database.record.as_ref() }
    }

    /// Drops each row whose copy is at least as recent, because a damaged row may still look valid.
    pub fn prefer_copies(&mut self) {
        let Some(copy) = &self.copy else { return };
        let revision = copy.record.as_ref().map(|record| record.revision);
        self.database.record.take_if(|row| Some(row.revision) <= revision);
        self.database.commands.retain(|_, row| lacks(&copy.commands, row));
    }

    /// Pairs each sandbox with its latest record, oldest first, and omits sandboxes without a
    /// record. If two sandboxes have the same name, only the newer sandbox keeps the name.
    pub fn with_latest_records(all: Vec<Self>) -> Vec<(Self, SandboxRecord)> {
        let latest = |versions: Self| versions.latest_record().cloned().map(|it| (versions, it));
        let mut all: Vec<_> = all.into_iter().filter_map(latest).collect();
        all.sort_by_key(|(_, record)| record.created_at);
        let mut taken = HashSet::new();
        for (_, record) in all.iter_mut().rev().filter(|(versions, _)| versions.copy.is_some()) {
            let name = record.name.as_ref().map(|name| record.qualify(name.as_str()));
            if name.is_some_and(|name| !taken.insert(name)) {
                record.name = None;
                record.revision += 1;
            }
        }
        all
    }

    pub fn latest_commands(&self) -> Commands {
        let mut latest = self.database.commands.clone();
        for command in self.copy.iter().flat_map(|copy| copy.commands.values()) {
            if lacks(&latest, command) {
                latest.insert(command.index, command.clone());
            }
        }
        latest
    }

    pub fn update_database(
        &self,
        db: &Connection,
        record: &SandboxRecord,
        commands: &Commands,
    ) -> Result<()> {
        if self.database.record.as_ref().is_none_or(|row| row.revision != record.revision) {
            database::save(db, record)?;
        }
        let transaction = db.unchecked_transaction()?;
        for command in commands.values().filter(|it| lacks(&self.database.commands, it)) {
            database::save_command(db, &self.id, command)?;
        }
        Ok(transaction.commit()?)
    }

    /// Rewrites the copies that are out of date. This also creates the copies for a sandbox made by
    /// an older version of the daemon, which wrote no copies.
    pub fn update_copies(&self, record: &SandboxRecord, commands: &Commands) -> Result<()> {
        let Some(copy) = &self.copy else { return Ok(()) };
        if copy.record.as_ref().map(encode) != Some(encode(record)) {
            copies::write_record(&self.directory, record)?;
            copies::flush(&self.directory);
        }
        let differs = |command: &CommandRecord| copy.commands.get(&command.index) != Some(command);
        if commands.values().any(differs) {
            copies::write_commands(&self.directory, commands)?;
        }
        Ok(())
    }
}

/// Whether `command` is missing from `commands`, or has ended but is still running in `commands`.
fn lacks(commands: &Commands, command: &CommandRecord) -> bool {
    let known = commands.get(&command.index);
    known.is_none_or(|known| known.ended_at.is_none() && command.ended_at.is_some())
}
