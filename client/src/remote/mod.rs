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

use dynocap_proto::{ErrorCode, Failure, v1};
use tempfile::TempDir;

pub use self::host::Host;
use crate::{Client, Home};

/// Scratch space that is this old was left by a command that was killed.
const ABANDONED: Duration = Duration::from_secs(86_400);

/// Hears how far a transfer has come.
pub type Report<'a> = &'a (dyn Fn(v1::Progress) + Sync);

/// What a client of a remote host keeps beside its connection.
#[derive(Debug)]
pub(crate) struct Remote {
    host: Host,
    home: Home,
    /// For what belongs to this host, by whichever name or address it is reached.
    directory: PathBuf,
}

impl Client {
    /// Connects to `host`, or without one to the home's own daemon, which this starts if need be.
    pub async fn reach(home: &Home, host: Option<&Host>) -> Result<Self, Failure> {
        let Some(host) = host else { return Self::connect_or_start(home).await };
        let credential = credential::Credential::read(&host.credential)?;
        let directory = home.path().join("fetched").join(credential.authority_id());
        let channel = connection::connect(host.clone(), credential).await?;
        let remote = Remote { host: host.clone(), home: home.clone(), directory };
        Ok(Self { channel, remote: Some(remote.into()) })
    }

    /// `None` for the daemon on this machine.
    pub fn host(&self) -> Option<&Host> {
        self.remote.as_ref().map(|remote| &remote.host)
    }

    /// Where to put temporary files that are on their way to the daemon.
    pub fn scratch(&self, home: &Home) -> Result<PathBuf, Failure> {
        self.remote.as_ref().map_or_else(|| Ok(home.tmp()), |remote| remote.tmp())
    }
}

impl Remote {
    /// Not the home's own, which a local daemon empties when it starts.
    fn tmp(&self) -> Result<PathBuf, Failure> {
        self.home.create()?;
        let tmp = self.directory.join("tmp");
        fs::create_dir_all(&tmp).map_err(cannot("create", &tmp))?;
        for entry in fs::read_dir(&tmp).into_iter().flatten().flatten() {
            let modified = entry.metadata().and_then(|metadata| metadata.modified());
            if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED)) {
                // The next command tries again.
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        Ok(tmp)
    }

    fn scratch(&self) -> Result<TempDir, Failure> {
        let tmp = self.tmp()?;
        TempDir::new_in(&tmp).map_err(cannot("create a directory in", &tmp))
    }
}

/// A failure of this machine's own files.
fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Failure + use<> {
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

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("the work does not panic")
}
