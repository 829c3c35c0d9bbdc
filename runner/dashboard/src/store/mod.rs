//! Stores people and runs in one SQLite file, which the server and the other `dashboard` commands
//! share.

mod error;
mod people;
mod runs;
mod trends;

use std::fs::{DirBuilder, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use dynobox_runner::blocking;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior};

pub use error::StoreError;
pub use people::{Email, SecretKind, SecretOwner};
pub use runs::{RunSummary, StoredRun};
pub use trends::{Point, Trend};

type Result<T> = std::result::Result<T, StoreError>;

/// The migrations, in order. SQLite's `user_version` counts how many a file has had, so only ever
/// append to this list.
const MIGRATIONS: &[&str] = &[include_str!("001_runs.sql"), include_str!("002_views.sql")];

#[derive(Clone)]
pub struct Store(Arc<Mutex<Connection>>);

impl Store {
    /// Opens or creates the database, and migrates it. Only the owner can read a new file, because
    /// uploads may hold secrets.
    pub fn open(path: &Path) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
        OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        let mut db = Connection::open(path)?;
        db.pragma_update(None, "foreign_keys", true)?;
        db.pragma_update(None, "secure_delete", true)?;
        let upgrade = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let found: u32 = upgrade.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let known = MIGRATIONS.len() as u32;
        let pending = MIGRATIONS.get(found as usize..).ok_or(StoreError::Newer { found, known })?;
        pending.iter().try_for_each(|migration| upgrade.execute_batch(migration))?;
        if !pending.is_empty() {
            runs::add_missing_views(&upgrade)?;
        }
        upgrade.pragma_update(None, "user_version", known)?;
        upgrade.commit()?;
        Ok(Self(Arc::new(Mutex::new(db))))
    }

    /// The URL at which the dashboard was last served. Other commands use it to build sign-in
    /// links.
    pub async fn url(&self) -> Result<Option<String>> {
        let sql = "SELECT value FROM settings WHERE name = 'url'";
        self.transaction(|db| db.query_row(sql, [], |row| row.get(0)).optional()).await
    }

    pub async fn set_url(&self, url: String) -> Result<()> {
        self.transaction(|db| {
            db.execute("REPLACE INTO settings VALUES ('url', ?1)", [url]).map(drop)
        })
        .await
    }

    /// Runs `work` in one transaction, on a blocking thread.
    async fn transaction<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.0.clone();
        blocking(move || {
            let mut db = shared.lock().unwrap_or_else(PoisonError::into_inner);
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let outcome = work(&transaction)?;
            transaction.commit()?;
            Ok(outcome)
        })
        .await
    }
}

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

fn time(row: &Row, column: &str) -> rusqlite::Result<Timestamp> {
    Ok(Timestamp::from_millisecond(row.get(column)?).unwrap_or_default())
}
