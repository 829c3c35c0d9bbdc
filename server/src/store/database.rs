//! The schema and statements of `state.db`, and the detection of damage to that file.

use std::collections::BTreeMap;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig::{
    SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, SQLITE_DBCONFIG_WRITABLE_SCHEMA,
};
use rusqlite::types::Type;
use rusqlite::{Connection, OpenFlags, Row, ffi, params};
use serde::de::DeserializeOwned;

use super::encode;
use super::versions::Stored;
use crate::error::{Error, Result, is_database_damage};
use crate::record::{CommandRecord, SandboxId, SandboxRecord};

/// The migrations, in order. SQLite's `user_version` counts how many have been applied. Only append
/// to this list.
const MIGRATIONS: &[&str] = &[include_str!("001_sandboxes.sql")];
/// The file is compacted when most of its pages are unused and those pages exceed this size.
const COMPACT_BYTES: i64 = 16 << 20;

/// Everything that could be read from a database.
#[derive(Default)]
pub struct Rows {
    pub sandboxes: BTreeMap<SandboxId, Stored>,
    /// The id and the `name` column of each sandbox, oldest first. These two columns come first in
    /// a row, so they often survive damage that destroys the record.
    pub names: Vec<(SandboxId, Option<String>)>,
    /// The first damage found, as a phrase that completes the sentence "state.db …".
    pub damage: Option<String>,
}

pub fn path(home: &Path) -> PathBuf {
    home.join("state.db")
}

/// The path of the file that SQLite keeps beside a database with this suffix, such as `-wal`.
pub fn sidecar(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Opens the database for the daemon. A missing database is created only if the home has no
/// sandboxes. A damaged or newer database is refused and left unchanged.
pub fn open(home: &Path, has_sandboxes: bool) -> Result<(Connection, Rows)> {
    let path = path(home);
    let damaged = |problem| Error::DamagedStore { path: path.clone(), problem };
    if let Some(problem) = missing_or_empty(&path).filter(|_| has_sandboxes) {
        return Err(damaged(problem));
    }
    let connect = |locking_mode: &str| {
        let connection = Connection::open(&path)?;
        // Closing would otherwise merge the write-ahead log into a file that may be damaged.
        connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.pragma_update(None, "locking_mode", locking_mode)?;
        read(&connection, &path, has_sandboxes).map(|rows| (connection, rows))
    };
    let (mut connection, rows) = match connect("NORMAL") {
        // The disk has no room for the index of the write-ahead log. With an exclusive lock,
        // SQLite keeps that index in memory.
        Err(Error::Store(error))
            if error.sqlite_extended_error_code() == Some(ffi::SQLITE_IOERR_SHMSIZE) =>
        {
            connect("EXCLUSIVE")
        }
        connected => connected,
    }?;
    if let Some(problem) = rows.damage {
        return Err(damaged(problem));
    }
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    migrate(&mut connection)?;
    Ok((connection, rows))
}

/// Reads the database without changing it. This works even while a daemon has the database open.
pub fn inspect(home: &Path, has_sandboxes: bool) -> Result<Rows> {
    let path = path(home);
    if let Some(problem) = missing_or_empty(&path) {
        return Ok(Rows { damage: has_sandboxes.then_some(problem), ..Rows::default() });
    }
    let mut connection = connect_read_only(&path)?;
    let snapshot = connection.transaction()?;
    read(&snapshot, &path, has_sandboxes)
}

/// Reads as many rows as possible from a damaged database.
pub fn salvage(home: &Path) -> Result<Rows> {
    let path = path(home);
    if missing_or_empty(&path).is_some() {
        return Ok(Rows::default());
    }
    let connection = connect_read_only(&path)?;
    // With this setting, SQLite reads a file that is shorter than its header says.
    connection.set_db_config(SQLITE_DBCONFIG_WRITABLE_SCHEMA, true)?;
    read(&connection, &path, true)
}

/// Describes a missing or empty file. SQLite would treat either as a new database, and would delete
/// the write-ahead log.
fn missing_or_empty(path: &Path) -> Option<String> {
    match path.metadata() {
        Ok(file) if file.len() == 0 => Some("is empty".into()),
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Some("is missing".into()),
        _ => None,
    }
}

fn connect_read_only(path: &Path) -> rusqlite::Result<Connection> {
    // Even a reader creates a write-ahead log if there is none, unless the file is `immutable`.
    let options = if sidecar(path, "-wal").exists() { "" } else { "?immutable=1" };
    let escape = |&byte: &u8| if byte == b'/' { "/".into() } else { format!("%{byte:02X}") };
    let escaped: String = path.as_os_str().as_bytes().iter().map(escape).collect();
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let connection = Connection::open_with_flags(format!("file:{escaped}{options}"), flags)?;
    connection.busy_timeout(Duration::from_secs(1))?;
    Ok(connection)
}

pub fn migrate(connection: &mut Connection) -> rusqlite::Result<()> {
    let found = version(connection)?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.pragma_update(None, "journal_size_limit", COMPACT_BYTES)?;
    connection.pragma_update(None, "foreign_keys", true)?;
    for (version, migration) in (1u32..).zip(MIGRATIONS).skip(found as usize) {
        let transaction = connection.transaction()?;
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", version)?;
        transaction.commit()?;
    }
    Ok(())
}

fn version(connection: &Connection) -> rusqlite::Result<u32> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

/// Reads every row, and continues past damage. Any other error is returned.
fn read(db: &Connection, path: &Path, has_sandboxes: bool) -> Result<Rows> {
    let mut rows = Rows::default();
    let Some(found) = rows.unless_damaged(version(db))? else { return Ok(rows) };
    let known = MIGRATIONS.len() as u32;
    if found > known {
        return Err(Error::NewerStore { path: path.to_owned(), found, known });
    }
    if found == 0 {
        let tables = db.query_row("SELECT count(*) FROM sqlite_schema", [], |row| row.get(0));
        if rows.unless_damaged(tables)? == Some(0) && !has_sandboxes {
            return Ok(rows);
        }
        rows.damage.get_or_insert_with(|| "is damaged: it has no format number".into());
    }
    let verdict = db.query_row("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0));
    if let Some(verdict) = rows.unless_damaged(verdict)?.filter(|verdict| verdict != "ok") {
        let fault = verdict.lines().last().unwrap_or_default();
        rows.damage.get_or_insert_with(|| format!("is damaged: {fault}"));
    }

    // Each record is fetched by a statement of its own, because an error ends a statement.
    let sql = "SELECT rowid, id, name FROM sandboxes ORDER BY rowid";
    for (rowid, id, name) in rows.keys::<Option<String>>(db, sql)? {
        let record = rows.unless_damaged(record_at::<SandboxRecord>(db, "sandboxes", rowid))?;
        if record.as_ref().is_some_and(|record| record.id != id) {
            rows.damage.get_or_insert_with(|| format!("is damaged: {id} has another's record"));
        } else {
            rows.sandboxes.entry(id.clone()).or_default().record = record;
        }
        rows.names.push((id, name));
    }
    let sql = "SELECT rowid, sandbox_id, position FROM commands NOT INDEXED";
    for (rowid, id, position) in rows.keys::<u32>(db, sql)? {
        if let Some(command) = rows.unless_damaged(record_at(db, "commands", rowid))? {
            rows.sandboxes.entry(id).or_default().commands.insert(position, command);
        }
    }
    Ok(rows)
}

fn record_at<T: DeserializeOwned>(db: &Connection, table: &str, rowid: i64) -> rusqlite::Result<T> {
    let mut query = db.prepare_cached(&format!("SELECT record FROM {table} WHERE rowid = ?1"))?;
    query.query_row([rowid], decode)
}

impl Rows {
    /// Records an error that indicates damage, and returns `None` in place of that error.
    fn unless_damaged<T>(&mut self, outcome: rusqlite::Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if is_database_damage(&error) => {
                let fault = match error {
                    rusqlite::Error::FromSqlConversionFailure(.., cause) => {
                        format!("a row cannot be read ({cause})")
                    }
                    error => error.to_string(),
                };
                self.damage.get_or_insert_with(|| format!("is damaged: {fault}"));
                Ok(None)
            }
            outcome => Ok(Some(outcome?)),
        }
    }

    /// Runs a query for a rowid, a sandbox's id and one more column.
    fn keys<T: rusqlite::types::FromSql>(
        &mut self,
        db: &Connection,
        sql: &str,
    ) -> Result<Vec<(i64, SandboxId, T)>> {
        let Some(mut query) = self.unless_damaged(db.prepare(sql))? else { return Ok(Vec::new()) };
        let key = |row: &Row| {
            let id = SandboxId::parse(row.get_ref(1)?.as_str()?);
            let id = id.ok_or_else(|| unreadable("it has no valid id".into()))?;
            Ok((row.get(0)?, id, row.get(2)?))
        };
        let mut keys = Vec::new();
        for key in query.query_map([], key)? {
            keys.extend(self.unless_damaged(key)?);
        }
        Ok(keys)
    }
}

pub fn save(db: &Connection, record: &SandboxRecord) -> rusqlite::Result<()> {
    let name = record.name.as_ref().map(|name| record.qualify(name.as_str()));
    let (id, transaction) = (record.id.as_str(), db.unchecked_transaction()?);
    // A sandbox that was removed while the disk was full may have left its row, with this name.
    db.execute("UPDATE sandboxes SET name = NULL WHERE name = ?2 AND id != ?1", (id, &name))?;
    let sql = "INSERT INTO sandboxes (id, name, record) VALUES (?1, ?2, ?3)
               ON CONFLICT (id) DO UPDATE SET name = ?2, record = ?3";
    db.execute(sql, (id, &name, encode(record)))?;
    transaction.commit()
}

/// Deletes a sandbox's rows, and compacts the file if much of it is unused.
pub fn delete(db: &Connection, id: &SandboxId) -> rusqlite::Result<()> {
    db.execute("DELETE FROM sandboxes WHERE id = ?1", [id.as_str()])?;
    let number = |pragma| db.pragma_query_value(None, pragma, |row| row.get::<_, i64>(0));
    let unused = number("freelist_count")?;
    if unused * number("page_size")? > COMPACT_BYTES && 2 * unused > number("page_count")? {
        db.execute_batch("VACUUM")?;
        db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?;
    }
    Ok(())
}

pub fn commands(db: &Connection, id: &SandboxId) -> rusqlite::Result<Vec<CommandRecord>> {
    let sql = "SELECT record FROM commands WHERE sandbox_id = ?1 ORDER BY position";
    db.prepare(sql)?.query_map([id.as_str()], decode)?.collect()
}

pub fn save_command(
    db: &Connection,
    id: &SandboxId,
    command: &CommandRecord,
) -> rusqlite::Result<()> {
    let sql = "INSERT OR REPLACE INTO commands VALUES (?1, ?2, ?3)";
    db.execute(sql, params![id.as_str(), command.index, encode(command)]).map(drop)
}

fn decode<T: DeserializeOwned>(row: &Row) -> rusqlite::Result<T> {
    serde_json::from_slice(row.get_ref(0)?.as_bytes()?).map_err(|error| unreadable(error.into()))
}

fn unreadable(cause: Box<dyn std::error::Error + Send + Sync>) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(0, Type::Text, cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_from_a_newer_build_is_refused_untouched() {
        let home = tempfile::tempdir().unwrap();
        let path = path(home.path());
        Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
        let before = std::fs::read(&path).unwrap();
        assert!(matches!(open(home.path(), true), Err(Error::NewerStore { found: 99, .. })));
        assert!(matches!(salvage(home.path()), Err(Error::NewerStore { found: 99, .. })));
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }
}
