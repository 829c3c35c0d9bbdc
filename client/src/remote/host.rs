//! Chooses the host that a command talks to, and stores the saved hosts.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use dynocap_proto::{ErrorCode, Failure};
use rustls::pki_types::ServerName;
use serde::{Deserialize, Serialize};

use super::credential::Credential;
use super::file_error;
use crate::Home;

const DEFAULT_PORT: u16 = 7443;
/// The name of the daemon on this machine, so that `--host local` can override `DYNOCAP_HOST`.
const LOCAL: &str = "local";
const FORMAT_VERSION: u32 = 1;
const SETTINGS: &str = "host.json";
const CREDENTIAL: &str = "credential.pem";

/// A daemon on another machine.
#[derive(Clone, Debug)]
pub struct Host {
    /// The saved name or the address, as the user typed it.
    pub name: String,
    pub(super) server: ServerName<'static>,
    pub(super) port: u16,
    pub(super) credential: PathBuf,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Settings {
    format_version: u32,
    address: String,
}

impl Host {
    /// Returns the host that `flag` names, else the host in `DYNOCAP_HOST`. `None` means the daemon
    /// on this machine.
    pub fn choose(flag: Option<&str>, home: &Home) -> Result<Option<Self>, Failure> {
        let variable = env::var_os("DYNOCAP_HOST").unwrap_or_default();
        let variable = variable.to_string_lossy();
        let name = flag.unwrap_or(&variable).trim();
        if name == LOCAL || (name.is_empty() && flag.is_none()) {
            return Ok(None);
        }
        if let Some(saved) = Self::load(name, home)? {
            return Ok(Some(saved));
        }
        let credential = env::var_os("DYNOCAP_CREDENTIAL").unwrap_or_default();
        let host = Self::at(name, credential.as_ref())?;
        if credential.is_empty() {
            return Err(Failure::new(
                ErrorCode::InvalidUsage,
                format!("No host is saved as {name}, and DYNOCAP_CREDENTIAL is not set."),
                "Save one with `dynocap host add NAME ADDRESS --credential FILE`, or put the \
                 credential's path in that variable.",
            ));
        }
        Ok(Some(host))
    }

    /// `address` is a name or an IP address, with an optional port.
    pub fn at(address: &str, credential: &Path) -> Result<Self, Failure> {
        let (server, port) = parse(address).ok_or_else(|| {
            Failure::new(
                ErrorCode::InvalidUsage,
                format!("{address:?} is not the address of a host."),
                "Write it as build.example.com, 192.0.2.1:7443 or [2001:db8::1]:7443.",
            )
        })?;
        Ok(Self { name: address.to_owned(), server, port, credential: credential.to_owned() })
    }

    pub fn credential(&self) -> &Path {
        &self.credential
    }

    pub fn address(&self) -> String {
        match self.server.to_str() {
            v6 if v6.contains(':') => format!("[{v6}]:{}", self.port),
            server => format!("{server}:{}", self.port),
        }
    }

    /// Saves the address and a copy of the credential under `name`, replacing any host of that
    /// name.
    pub fn save(&self, name: &str, home: &Home) -> Result<(), Failure> {
        let directory = directory(name, home).ok_or_else(|| {
            Failure::new(
                ErrorCode::InvalidUsage,
                format!("A host cannot be saved as {name:?}."),
                "Use up to 63 letters, digits, `.`, `_` or `-`, beginning with a letter or digit. \
                 `local` is reserved.",
            )
        })?;
        let credential = Credential::read(&self.credential)?;
        let settings = Settings { format_version: FORMAT_VERSION, address: self.address() };
        home.create()?;
        let write = || {
            fs::create_dir_all(&directory)?;
            replace(&directory.join(CREDENTIAL), &credential.pem)?;
            replace(&directory.join(SETTINGS), &serde_json::to_string_pretty(&settings)?)
        };
        write().map_err(file_error("write to", &directory))
    }

    /// Deletes a saved host and its credential. Results downloaded from the host are kept.
    pub fn forget(name: &str, home: &Home) -> Result<(), Failure> {
        let directory = directory(name, home).filter(|path| path.exists()).ok_or_else(|| {
            let message = format!("No host is saved as {name:?}.");
            Failure::new(ErrorCode::NotFound, message, "`dynocap host ls` lists the names.")
        })?;
        fs::remove_dir_all(&directory).map_err(file_error("delete", &directory))
    }

    /// Lists the saved hosts, sorted by name.
    pub fn saved(home: &Home) -> Result<Vec<Self>, Failure> {
        let entries = fs::read_dir(home.path().join("hosts")).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.filter_map(|it| it.file_name().into_string().ok()).collect();
        names.sort();
        names.iter().filter_map(|name| Self::load(name, home).transpose()).collect()
    }

    fn load(name: &str, home: &Home) -> Result<Option<Self>, Failure> {
        let Some(directory) = directory(name, home) else { return Ok(None) };
        let path = directory.join(SETTINGS);
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(file_error("read", &path))?,
        };
        let unusable = |why: String| {
            let message = format!("Cannot use {}: {why}.", path.display());
            Failure::new(
                ErrorCode::OperationFailed,
                message,
                "Save it again with `dynocap host add`.",
            )
        };
        let settings: Settings = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| unusable(error.to_string()))?;
        if settings.format_version > FORMAT_VERSION {
            return Err(unusable("a newer dynocap wrote it".into()));
        }
        let host = Self::at(&settings.address, &directory.join(CREDENTIAL))?;
        Ok(Some(Self { name: name.to_owned(), ..host }))
    }
}

/// The directory of a saved host. Returns `None` if `name` is not a valid name for a host.
fn directory(name: &str, home: &Home) -> Option<PathBuf> {
    (name != LOCAL && is_plain(name)).then(|| home.path().join("hosts").join(name))
}

/// Whether `name` is safe as the name of a file.
pub(crate) fn is_plain(name: &str) -> bool {
    name.len() <= 63
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file =
        fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    io::Write::write_all(&mut file, text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)
}

fn parse(address: &str) -> Option<(ServerName<'static>, u16)> {
    if let Ok(socket) = address.parse::<SocketAddr>() {
        return Some((socket.ip().into(), socket.port()));
    }
    if let Ok(ip) = address.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
        return Some((ip.into(), DEFAULT_PORT));
    }
    let (name, port) = match address.split_once(':') {
        Some((name, port)) => (name, port.parse().ok()?),
        None => (address, DEFAULT_PORT),
    };
    Some((name.to_owned().try_into().ok()?, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_name_or_an_ip_with_an_optional_port() {
        let address = |text| Host::at(text, "".as_ref()).ok().map(|host| host.address());
        for (text, expected) in [
            ("build", "build:7443"),
            ("build.test:1", "build.test:1"),
            ("192.0.2.1", "192.0.2.1:7443"),
            ("2001:db8::1", "[2001:db8::1]:7443"),
            ("[2001:db8::1]", "[2001:db8::1]:7443"),
            ("[::1]:9", "[::1]:9"),
        ] {
            assert_eq!(address(text).as_deref(), Some(expected));
        }
        for text in ["", "a:", "a:65536", "https://a", "me@a", "a/b", "a b", "../a"] {
            assert_eq!(address(text), None, "{text}");
        }
    }
}
