//! The records of sandboxes and their commands, in one SQLite file.

use std::path::Path;
use std::sync::{Arc, Mutex};

use rusqlite::types::Type;
use rusqlite::{Connection, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result, blocking};
use crate::sandbox::{CommandRecord, Record, SandboxId};

/// Applied in order. SQLite's `user_version` counts those that a file has had. Append only.
const MIGRATIONS: &[&str] = &[include_str!("001_sandboxes.sql")];

#[derive(Clone)]
pub struct Store(Arc<Mutex<Connection>>);

/// What a write survives once it returns.
#[derive(Clone, Copy)]
pub enum Survives {
    /// The daemon's death. This costs no disk flush.
    Crash,
    PowerCut,
}

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        let mut connection = Connection::open(path)?;
        let found: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let known = MIGRATIONS.len() as u32;
        if found > known {
            return Err(Error::NewerStore { path: path.to_owned(), found, known });
        }
        connection.pragma_update(None, "journal_mode", "WAL")?;
        connection.pragma_update(None, "foreign_keys", true)?;
        for (version, migration) in (1u32..).zip(MIGRATIONS).skip(found as usize) {
            let transaction = connection.transaction()?;
            transaction.execute_batch(migration)?;
            transaction.pragma_update(None, "user_version", version)?;
            transaction.commit()?;
        }
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    /// Every sandbox, oldest first, with the count of its commands.
    pub async fn sandboxes(&self) -> Result<Vec<(Record, u32)>> {
        let sql = "SELECT record, (SELECT coalesce(max(position) + 1, 0) FROM commands
                                   WHERE sandbox_id = id)
                   FROM sandboxes ORDER BY rowid";
        self.read(move |db| {
            db.prepare(sql)?.query_map([], |row| Ok((decode(row)?, row.get(1)?)))?.collect()
        })
        .await
    }

    pub async fn save(&self, record: &Record, survives: Survives) -> Result<()> {
        let sql = "INSERT INTO sandboxes (id, name, record) VALUES (?1, ?2, ?3)
                   ON CONFLICT (id) DO UPDATE SET name = ?2, record = ?3";
        let name = record.name.as_ref().map(|name| record.qualify(name.as_str()));
        let row = (record.id.to_string(), name, encode(record)?);
        self.write(survives, move |db| db.execute(sql, row)).await
    }

    pub async fn delete(&self, id: &SandboxId) -> Result<()> {
        let id = id.to_string();
        self.write(Survives::Crash, |db| db.execute("DELETE FROM sandboxes WHERE id = ?1", [id]))
            .await
    }

    pub async fn commands(&self, id: &SandboxId) -> Result<Vec<CommandRecord>> {
        let sql = "SELECT record FROM commands WHERE sandbox_id = ?1 ORDER BY position";
        let id = id.to_string();
        self.read(move |db| db.prepare(sql)?.query_map([id], decode)?.collect()).await
    }

    pub async fn save_command(&self, id: &SandboxId, command: &CommandRecord) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO commands VALUES (?1, ?2, ?3)";
        let (id, index, json) = (id.to_string(), command.index, encode(command)?);
        self.write(Survives::Crash, move |db| db.execute(sql, params![id, index, json])).await
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.0.clone();
        blocking(move || Ok(query(&connection.lock().unwrap())?)).await
    }

    async fn write(
        &self,
        survives: Survives,
        statement: impl FnOnce(&Connection) -> rusqlite::Result<usize> + Send + 'static,
    ) -> Result<()> {
        let level = match survives {
            Survives::Crash => "NORMAL",
            Survives::PowerCut => "FULL",
        };
        self.read(move |db| {
            db.pragma_update(None, "synchronous", level)?;
            statement(db).map(drop)
        })
        .await
    }
}

fn encode(record: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(record).map_err(|e| rusqlite::Error::ToSqlConversionFailure(e.into()))
}

fn decode<T: DeserializeOwned>(row: &Row) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(0)?.as_str()?)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_from_a_newer_build_is_refused_untouched() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("state.db");
        Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
        let before = std::fs::read(&path).unwrap();
        assert!(matches!(Store::open(&path), Err(Error::NewerStore { found: 99, .. })));
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }
}
