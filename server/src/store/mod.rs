//! The records of sandboxes and their commands.
//!
//! Records are stored in one SQLite file (`database`). Each sandbox's directory also holds a copy
//! of the sandbox's own records (`copies`), so that losing the database loses nothing. A write goes
//! to the database first and to the copy second. At startup, the daemon compares the two
//! (`versions`) and updates whichever is older. The daemon refuses a damaged database. `dynocap
//! doctor --fix` replaces such a database (`repair`), and infers any record that has no copy from
//! the sandbox's files (`infer`).

mod copies;
mod database;
mod infer;
mod repair;
mod versions;

use std::path::Path;
use std::sync::{Arc, Mutex};

use rusqlite::Connection;

pub use self::repair::{RebuiltStore, StoreHealth, check_store, rebuild_store};
use self::versions::Versions;
use crate::error::{Result, blocking};
use crate::home::SandboxDirectory;
use crate::record::{CommandRecord, SandboxId, SandboxRecord};

#[derive(Clone)]
pub struct Store {
    connection: Arc<Mutex<Connection>>,
    home: Arc<Path>,
}

/// The kind of failure that a completed write survives.
#[derive(Clone, Copy)]
pub enum Durability {
    /// The write survives a crash of the daemon. No disk flush is needed.
    Crash,
    PowerCut,
}

impl Store {
    /// Opens the store of a locked home. Also returns every sandbox's record and command count,
    /// oldest first. This function blocks.
    pub fn open(home: &Path) -> Result<(Self, Vec<(SandboxRecord, u32)>)> {
        let directories = SandboxDirectory::all(home)?;
        let (connection, rows) = database::open(home, !directories.is_empty())?;
        let versions = Versions::pair(home, rows, copies::read_all(directories));
        let mut sandboxes = Vec::new();
        for (versions, record) in Versions::with_latest_records(versions) {
            let commands = versions.latest_commands();
            // A full disk must not keep the daemon from starting. The next start tries again.
            let updated = (versions.update_database(&connection, &record, &commands))
                .and_then(|()| versions.update_copies(&record, &commands));
            if let Err(error) = updated {
                tracing::warn!(sandbox = %record.id, %error, "could not update a stored record");
            }
            sandboxes.push((record, commands.keys().last().map_or(0, |last| last + 1)));
        }
        Ok((Self { connection: Arc::new(Mutex::new(connection)), home: home.into() }, sandboxes))
    }

    pub async fn save(&self, record: &SandboxRecord, durability: Durability) -> Result<()> {
        let (record, directory) = (record.clone(), SandboxDirectory::of(&self.home, &record.id));
        self.write(durability, move |db| {
            database::save(db, &record)?;
            // A new sandbox is recorded before its directory is put in place.
            if directory.path().exists() {
                warn_of_failed_copy(copies::write_record(&directory, &record));
                // The database already holds the change, so the caller need not wait for the flush.
                tokio::task::spawn_blocking(move || copies::flush(&directory));
            }
            Ok(())
        })
        .await
    }

    pub async fn delete(&self, id: &SandboxId) -> Result<()> {
        let id = id.clone();
        self.write(Durability::Crash, move |db| database::delete(db, &id)).await
    }

    pub async fn commands(&self, id: &SandboxId) -> Result<Vec<CommandRecord>> {
        let id = id.clone();
        self.with_connection(move |db| database::commands(db, &id)).await
    }

    pub async fn save_command(&self, id: &SandboxId, command: &CommandRecord) -> Result<()> {
        let directory = SandboxDirectory::of(&self.home, id);
        let (id, command) = (id.clone(), command.clone());
        self.write(Durability::Crash, move |db| {
            database::save_command(db, &id, &command)?;
            warn_of_failed_copy(copies::append_command(&directory, command));
            Ok(())
        })
        .await
    }

    async fn with_connection<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.connection.clone();
        blocking(move || Ok(work(&connection.lock().unwrap())?)).await
    }

    async fn write(
        &self,
        durability: Durability,
        change: impl FnOnce(&Connection) -> rusqlite::Result<()> + Send + 'static,
    ) -> Result<()> {
        let level = match durability {
            Durability::Crash => "NORMAL",
            Durability::PowerCut => "FULL",
        };
        self.with_connection(move |db| {
            db.pragma_update(None, "synchronous", level)?;
            change(db)
        })
        .await
    }
}

/// An upper bound on the space that this record takes in the database and the copy together.
pub fn stored_size(record: &impl serde::Serialize) -> u64 {
    /// Covers the row's keys, and the fields that are filled in later.
    const OVERHEAD: u64 = 512;
    2 * (encode(record).len() as u64 + OVERHEAD)
}

fn encode(record: &impl serde::Serialize) -> String {
    serde_json::to_string(record).expect("a record is plain data")
}

/// Logs a failure to write a copy. The failure is harmless, because the database holds the change
/// and the daemon's next start rewrites the copy.
fn warn_of_failed_copy(written: Result<()>) {
    if let Err(error) = written {
        tracing::warn!(%error, "could not update the copy of a record");
    }
}
