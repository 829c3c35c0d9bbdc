//! The CLI token, and the file that keeps it.

use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::{env, fs};

use serde_json::{Value, json};

/// As messages name it.
pub const FILE: &str = "~/.dynobox/config.json";
pub const VARIABLE: &str = "DYNOBOX_TOKEN";

/// The environment's, else the saved one. A damaged file holds none.
pub fn find() -> Option<String> {
    from_environment().or_else(|| {
        let text = fs::read_to_string(file().ok()?).ok()?;
        let config: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
        Some(config["token"].as_str()?.trim().to_owned()).filter(|token| !token.is_empty())
    })
}

pub fn from_environment() -> Option<String> {
    super::variable(VARIABLE)
}

/// Replaces the file in one step, with one that only its owner can read.
pub fn save(token: &str) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(directory()?)?;
    let mut new = tempfile::NamedTempFile::new_in(directory()?)?;
    writeln!(new, "{:#}", json!({"token": token}))?;
    new.persist(file()?)?;
    Ok(())
}

/// Whether there was a file.
pub fn remove() -> io::Result<bool> {
    match fs::remove_file(file()?) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true),
    }
}

/// `~/.dynobox`.
pub fn directory() -> io::Result<PathBuf> {
    Ok(env::home_dir().ok_or(io::Error::other("HOME is not set"))?.join(".dynobox"))
}

fn file() -> io::Result<PathBuf> {
    Ok(directory()?.join("config.json"))
}
