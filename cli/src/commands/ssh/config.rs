//! The server's key, and the settings with which OpenSSH reaches sandboxes.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use russh::keys::{Algorithm, PrivateKey, ssh_key::LineEnding};
use tempfile::NamedTempFile;

use crate::context::Context;
use crate::error::{Error, Result};

/// The end of a sandbox's host name. Each further daemon that is set up gets `-2`, `-3` and so on after it.
pub const SUFFIX: &str = ".dynocap";
const EXTENSION: &str = ".ssh_config";

/// The directory `ssh/` in the home.
pub struct Files(PathBuf);

impl Files {
    pub fn create(context: &Context) -> Result<Self> {
        let home = context.home()?;
        home.create()?;
        let directory = home.path().join("ssh");
        fs::create_dir_all(&directory).map_err(failed(&directory))?;
        Ok(Self(directory))
    }

    /// Returns the server's key, and makes one on the first use.
    pub fn host_key(&self) -> Result<PrivateKey> {
        let path = self.0.join("host_key");
        let read = || {
            if !path.exists() {
                let key = PrivateKey::random(&mut rand::rng(), Algorithm::Ed25519)
                    .map_err(io::Error::other)?;
                let text = key.to_openssh(LineEnding::LF).map_err(io::Error::other)?;
                // Another command may have been quicker, and then its key is used.
                let _ = draft(&path, text.as_bytes())?.persist_noclobber(&path);
            }
            PrivateKey::from_openssh(fs::read(&path)?).map_err(io::Error::other)
        };
        read().map_err(failed(&path))
    }

    /// The path of the settings that send the hosts with this suffix to the context's daemon.
    fn config_path(&self, context: &Context, suffix: &str) -> PathBuf {
        let host = context
            .host_name()
            .replace(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c), "+");
        self.0.join(format!("{host}{suffix}{EXTENSION}"))
    }

    /// Writes the settings for OpenSSH, and returns their path.
    pub fn write_config(&self, context: &Context, suffix: &str) -> Result<PathBuf> {
        let (path, known_hosts, key) =
            (self.config_path(context, suffix), self.0.join("known_hosts"), self.host_key()?);
        let home = context.home()?;
        let write = || {
            let (program, host) = (std::env::current_exe()?, context.host_name());
            let words = [
                &*program.to_string_lossy(),
                "--home",
                &home.path().to_string_lossy(),
                "--host",
                &host,
            ]
            .map(String::from);
            let command = shlex::try_join(words.iter().map(String::as_str))
                .map_err(io::Error::other)?
                .replace('%', "%%");
            let text = format!(
                "Host *{suffix}
    ProxyCommand {command} ssh --proxy -- %n
    HostKeyAlias dynocap
    UserKnownHostsFile {}
    StrictHostKeyChecking yes
    IdentityAgent none
    ForwardAgent no
    ForwardX11 no
    ControlPath none
",
                quoted(&known_hosts).replace('%', "%%"),
            );
            let public = key.public_key().to_openssh().map_err(io::Error::other)?;
            draft(&known_hosts, format!("dynocap {public}\n").as_bytes())?.persist(&known_hosts)?;
            draft(&path, text.as_bytes())?.persist(&path)?;
            Ok(())
        };
        write().map_err(failed(&path))?;
        Ok(path)
    }

    /// Makes the user's SSH configuration include the settings for the context's daemon. Returns that
    /// configuration's path, and the daemon's suffix.
    pub fn include(&self, context: &Context) -> Result<(PathBuf, String)> {
        let path = std::env::home_dir().unwrap_or_default().join(".ssh/config");
        // The file may be a link into someone's dotfiles.
        let real = path.canonicalize().unwrap_or(path.clone());
        let old = match fs::read(&real) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read.map_err(failed(&path))?,
        };
        let text = String::from_utf8_lossy(&old);
        let line = |suffix: &str| format!("Include {}", quoted(&self.config_path(context, suffix)));
        let is_included = |suffix: &String| text.lines().any(|it| it.trim() == line(suffix));
        let is_taken = |suffix: &String| {
            let mut files = text
                .lines()
                .filter_map(|it| shlex::split(it.trim().strip_prefix("Include ")?)?.pop());
            files.any(|file| {
                file.ends_with(&format!("{suffix}{EXTENSION}")) && Path::new(&file).exists()
            })
        };
        // Each line takes at most one suffix, so one of these is free.
        let numbered = (2..=text.lines().count() + 1).map(|number| format!("{SUFFIX}-{number}"));
        let suffixes = Vec::from_iter([SUFFIX.to_owned()].into_iter().chain(numbered));
        let suffix = suffixes
            .iter()
            .find(|it| is_included(it))
            .or_else(|| suffixes.iter().find(|it| !is_taken(it)));
        let suffix = suffix.expect("a free suffix");
        self.write_config(context, suffix)?;
        let write = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""))?;
            // The line goes first, because OpenSSH takes the first value that it finds.
            draft(&real, &[line(suffix).as_bytes(), b"\n\n", &old].concat())?.persist(&real)?;
            Ok(())
        };
        if !is_included(suffix) {
            write().map_err(failed(&path))?;
        }
        Ok((path, suffix.clone()))
    }
}

fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.to_string_lossy().replace('\\', r"\\").replace('"', "\\\""))
}

/// A private, flushed file beside `path`.
fn draft(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(path.with_file_name(""))?;
    file.write_all(content).and_then(|()| file.as_file().sync_all()).map(|()| file)
}

fn failed(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::io(format!("Cannot write {}", path.display()), cause)
}
