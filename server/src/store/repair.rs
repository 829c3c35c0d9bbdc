//! Checks and rebuilds the database for `dynocap doctor`, in that command's own process.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use dynocap_proto::Failure;
use rusqlite::{Connection, ErrorCode};

use super::versions::{Stored, Versions};
use super::{copies, database, infer};
use crate::error::{Context, Error, Result};
use crate::home::{self, Home, SandboxDirectory};

/// The suffixes of a database's files, in the order of moving. The write-ahead log is moved before
/// its database, so that the log never lies beside a different database.
const FILES: [&str; 4] = ["-wal", "-shm", "-journal", ""];

pub enum StoreHealth {
    /// The database agrees with the sandbox directories. The value is the number of directories.
    Sound(usize),
    /// A daemon that started on a full disk holds an exclusive lock on the database.
    Locked,
    /// The database is older than the copies of these sandboxes' records. The daemon updates the
    /// database as it starts.
    Behind(Vec<String>),
    /// These sandboxes have a directory, but no record anywhere.
    Incomplete(Vec<String>),
    /// The daemon refuses to start. The value is a sentence that gives the reason.
    Damaged(String),
}

pub struct RebuiltStore {
    pub sandboxes: usize,
    /// The ids of the sandboxes whose records had to be inferred from their files.
    pub inferred: Vec<String>,
    /// The directory that now holds the old database, if there was one.
    pub old_files: Option<PathBuf>,
}

/// Checks the database without changing it. The check works whether or not a daemon is running.
pub fn check_store(home: &Path) -> Result<StoreHealth, Failure> {
    // A running daemon writes a copy after its row, so the copies have to be read first.
    let copies = copies::read_all(SandboxDirectory::all(home)?);
    let rows = match database::inspect(home, !copies.is_empty()) {
        Err(Error::Store(error)) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
            return Ok(StoreHealth::Locked);
        }
        rows => rows?,
    };
    if let Some(problem) = rows.damage {
        let error = Error::DamagedStore { path: database::path(home), problem };
        return Ok(StoreHealth::Damaged(error.to_string()));
    }
    let mut all = Versions::pair(home, rows, copies);
    all.retain(|sandbox| sandbox.directory.path().exists());
    let ids = |wanted: fn(&Versions) -> bool| -> Vec<_> {
        all.iter().filter(|sandbox| wanted(sandbox)).map(|it| it.id.to_string()).collect()
    };
    let (lost, behind) =
        (ids(|it| it.latest_record().is_none()), ids(Versions::database_is_behind));
    Ok(match (lost.is_empty(), behind.is_empty()) {
        (false, _) => StoreHealth::Incomplete(lost),
        (true, false) => StoreHealth::Behind(behind),
        (true, true) => StoreHealth::Sound(all.len()),
    })
}

/// Replaces the database with a new one that has a record for every sandbox directory. No daemon
/// may be running.
///
/// The old database is moved only after the copies hold everything that could be read from it, so
/// an interrupted rebuild can be run again.
pub fn rebuild_store(home: &Path, cache: &Path) -> Result<RebuiltStore, Failure> {
    Ok(rebuild(&Home::lock(home, cache)?)?)
}

fn rebuild(home: &Home) -> Result<RebuiltStore> {
    let root = home.root();
    let copies = copies::read_all(SandboxDirectory::all(root)?);
    let mut all = Versions::pair(root, database::salvage(root)?, copies);
    all.retain(|sandbox| sandbox.copy.is_some());
    all.iter_mut().for_each(Versions::prefer_copies);
    let mut inferred = Vec::new();
    for sandbox in all.iter_mut().filter(|sandbox| sandbox.latest_record().is_none()) {
        sandbox.database.record = Some(infer::record(home, sandbox));
        inferred.push(sandbox.id.to_string());
    }

    let path = database::path(root);
    let draft = path.with_added_extension("new");
    for suffix in FILES {
        let _ = fs::remove_file(database::sidecar(&draft, suffix));
    }
    let mut connection = Connection::open(&draft)?;
    database::migrate(&mut connection)?;
    let all = Versions::with_latest_records(all);
    let sandboxes = all.len();
    for (mut sandbox, record) in all {
        let mut commands = sandbox.latest_commands();
        infer::add_commands(&sandbox.directory, &mut commands);
        sandbox.update_copies(&record, &commands)?;
        // The new database holds nothing about this sandbox yet.
        sandbox.database = Stored::default();
        sandbox.update_database(&connection, &record, &commands)?;
    }
    // Closing would also run a checkpoint, but would not report a failure.
    connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?;
    drop(connection);

    let old_files = set_aside(root, &path)?;
    fs::rename(&draft, &path).at("replace", &path)?;
    home::sync(root)?;
    Ok(RebuiltStore { sandboxes, inferred, old_files })
}

/// Moves a database's files, if any exist, into a new directory.
fn set_aside(root: &Path, path: &Path) -> Result<Option<PathBuf>> {
    let mut files = FILES.map(|suffix| database::sidecar(path, suffix)).to_vec();
    files.retain(|file| file.exists());
    if files.is_empty() {
        return Ok(None);
    }
    let mut number = 1;
    let directory = loop {
        let directory = root.join(format!("damaged-store-{number}"));
        match fs::create_dir(&directory) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            created => break created.at("create", &directory).map(|()| directory)?,
        }
    };
    for file in files {
        let name = file.file_name().expect("it was joined to the home");
        fs::rename(&file, directory.join(name)).at("move", &file)?;
    }
    Ok(Some(directory))
}
