//! Makes a daemon on another machine work like the local one.
//!
//! A `host` is an address and a `credential`, and the `link` is the connection to it. The two
//! machines share no disk, so a `project` is imported here and uploaded, and `results` are brought
//! home. Each of those calls does the right thing for a local daemon too.

mod connection;
mod credential;
mod host;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use dynocap_proto::{ErrorCode, Failure};
use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};

pub use self::host::Host;
pub(crate) use self::host::is_plain;
use crate::Home;

/// Scratch space that is this old was left by a command that was killed.
const MAX_SCRATCH_AGE: Duration = Duration::from_secs(86_400);

/// What a client of a remote host keeps beside its connection.
#[derive(Debug)]
pub(crate) struct Remote {
    pub host: Host,
    pub home: Home,
    /// For what belongs to this host, by whichever name or address it is reached.
    pub directory: PathBuf,
}

impl Remote {
    /// Connects to `host` with the HTTP/2 settings in `endpoint`.
    pub async fn connect(
        home: &Home,
        host: &Host,
        endpoint: Endpoint,
    ) -> Result<(Self, Channel), Failure> {
        let credential = credential::Credential::read(&host.credential)?;
        let directory = home.path().join("fetched").join(credential.authority_id());
        let channel = connection::connect(endpoint, host.clone(), credential).await?;
        Ok((Self { host: host.clone(), home: home.clone(), directory }, channel))
    }

    /// Not the home's own, which a local daemon empties when it starts.
    pub fn tmp(&self) -> Result<PathBuf, Failure> {
        self.home.create()?;
        let tmp = self.directory.join("tmp");
        fs::create_dir_all(&tmp).map_err(file_error("create", &tmp))?;
        for entry in fs::read_dir(&tmp).into_iter().flatten().flatten() {
            let modified = entry.metadata().and_then(|metadata| metadata.modified());
            if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MAX_SCRATCH_AGE)) {
                // The next command tries again.
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        Ok(tmp)
    }

    pub fn scratch(&self) -> Result<TempDir, Failure> {
        let tmp = self.tmp()?;
        TempDir::new_in(&tmp).map_err(file_error("create a directory in", &tmp))
    }
}

/// A failure of this machine's own files.
pub(crate) fn file_error(
    action: &'static str,
    path: &Path,
) -> impl FnOnce(io::Error) -> Failure + use<> {
    let path = path.to_owned();
    move |cause| {
        let (code, recovery) = match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                (ErrorCode::DiskFull, "Free some space on this machine, and run the command again.")
            }
            _ => (ErrorCode::OperationFailed, "Remove the cause, and run the command again."),
        };
        Failure::new(code, format!("Cannot {action} {}: {cause}.", path.display()), recovery)
    }
}
