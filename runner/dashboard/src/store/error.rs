//! The errors of the dashboard's database.

use dynobox_runner::report::upload::schema::Invalid;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    File(#[from] std::io::Error),
    #[error("{0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("it has format {found}, and this dynobox reads up to {known}; use a newer dynobox")]
    Newer { found: u32, known: u32 },
    #[error("a stored run cannot be read: {0}")]
    Damaged(#[from] Invalid),
}
