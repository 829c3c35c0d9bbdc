//! The dashboard token, the address that the token belongs to, and the file that stores both.

use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::{env, fs};

use serde_json::{Value, json};
use url::Url;

use crate::address::{origin, web_url};

/// The file's path as messages show it.
pub const FILE: &str = "~/.dynobox/config.json";
pub const VARIABLE: &str = "DYNOBOX_TOKEN";
const PREFIX: &str = "dyno_token_";

/// What `dynobox login` saved.
pub struct Login {
    pub token: String,
    /// The dashboard that accepted the token. Release 0.2.0 did not save this.
    pub url: Option<Url>,
}

/// Creates a token that names the issuing dashboard, so that clients never send the token to
/// another address.
pub fn issue(dashboard: &Url, random: &[u8]) -> String {
    format!("{PREFIX}{}_{}", hex::encode(origin(dashboard)), hex::encode(random))
}

/// Returns the dashboard that a token names, or `None` for a token from another kind of server.
pub fn issuer(token: &str) -> Option<Url> {
    let (address, _) = token.strip_prefix(PREFIX)?.split_once('_')?;
    web_url(&String::from_utf8(hex::decode(address).ok()?).ok()?)
}

/// Reads the saved login. Returns `None` if the file is missing or damaged.
pub fn saved() -> Option<Login> {
    let text = fs::read_to_string(file().ok()?).ok()?;
    let config: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    let token = config["token"].as_str()?.trim().to_owned();
    let url = config["url"].as_str().and_then(web_url);
    (!token.is_empty()).then_some(Login { token, url })
}

pub fn from_environment() -> Option<String> {
    variable(VARIABLE)
}

/// Saves the login atomically, in a file that only its owner can read.
pub fn save(token: &str, dashboard: &Url) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(directory()?)?;
    let mut new = tempfile::NamedTempFile::new_in(directory()?)?;
    writeln!(new, "{:#}", json!({"token": token, "url": dashboard}))?;
    new.persist(file()?)?;
    Ok(())
}

/// Deletes the saved login, and returns whether the file existed.
pub fn remove() -> io::Result<bool> {
    match fs::remove_file(file()?) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true),
    }
}

/// Returns the path of `~/.dynobox`.
pub fn directory() -> io::Result<PathBuf> {
    Ok(env::home_dir().ok_or(io::Error::other("HOME is not set"))?.join(".dynobox"))
}

fn file() -> io::Result<PathBuf> {
    Ok(directory()?.join("config.json"))
}

/// Returns a variable's trimmed value, or `None` if the variable is unset or blank.
pub(crate) fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}
