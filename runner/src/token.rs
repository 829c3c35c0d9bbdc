//! The CLI token, the address that it belongs to, and the file that keeps both.

use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::{env, fs};

use serde_json::{Value, json};
use url::Url;

use crate::address::{origin, web_url};

/// As messages name it.
pub const FILE: &str = "~/.dynobox/config.json";
pub const VARIABLE: &str = "DYNOBOX_TOKEN";
const PREFIX: &str = "dyno_token_";

/// What `dynobox login` saved.
pub struct Login {
    pub token: String,
    /// The dashboard that accepted the token. Release 0.2.0 did not save this.
    pub url: Option<Url>,
}

/// A token that names the dashboard that issued it, so that it can be kept from any other address.
pub fn issue(dashboard: &Url, random: &[u8]) -> String {
    format!("{PREFIX}{}_{}", hex::encode(origin(dashboard)), hex::encode(random))
}

/// The dashboard that a token names. Another server's tokens name none.
pub fn issuer(token: &str) -> Option<Url> {
    let (address, _) = token.strip_prefix(PREFIX)?.split_once('_')?;
    web_url(&String::from_utf8(hex::decode(address).ok()?).ok()?)
}

/// A damaged file holds no login.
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

/// Replaces the file in one step, with one that only its owner can read.
pub fn save(token: &str, dashboard: &Url) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(directory()?)?;
    let mut new = tempfile::NamedTempFile::new_in(directory()?)?;
    writeln!(new, "{:#}", json!({"token": token, "url": dashboard}))?;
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

/// A variable's value without the space around it, unless that leaves nothing.
pub(crate) fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}
