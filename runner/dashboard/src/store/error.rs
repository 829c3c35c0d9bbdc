//! The errors of the dashboard's database.

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    File(#[from] std::io::Error),
    #[error("{0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("it has format {found}, and this dynobox reads up to {known}; use a newer dynobox")]
    Newer { found: u32, known: u32 },
    #[error("run {run} cannot be read: {source}. `dynobox dashboard delete {run}` removes it")]
    Damaged { run: i64, source: serde_json::Error },
}
