//! The options that name a fleet's queue, and `dynobox run --fleet`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::value_parser;
use dynobox_fleet::{Access, Fleet, FleetOptions, Queue};
use dynobox_runner::plan::{Job, Plan};
use dynocap_client::archive::Member;
use dynocap_client::{Failure, Home, apply_failure, import_failure};
use dynocap_workspace::import::{GitSettings, History, ImportOptions, Selection};

use super::CommandError;

/// How many jobs for each harness a run keeps on the queue, so that no worker waits for its next
/// job.
const BACKLOG: usize = 8;

pub const ALWAYS_SANDBOXED: &str = "A worker runs every job in a sandbox.";
pub const FOR_WORKERS: &str = "That is each worker's own choice: pass it to `dynobox worker`.";
pub const NETWORK_FLAGS: &str = "--network, --allow, --secret, --resolve or --ca-cert";

#[derive(clap::Args)]
pub struct QueueArgs {
    /// The fleet's NATS server, as nats://HOST:PORT or tls://HOST:PORT
    #[arg(long, value_name = "URL", env = "DYNOBOX_FLEET", hide_env_values = true)]
    fleet: Option<String>,
    /// A NATS .creds file, or a file with an NKey seed
    #[arg(long, value_name = "FILE", requires = "fleet")]
    fleet_credentials: Option<PathBuf>,
    /// Require TLS, and trust these PEM certificates in place of the system's
    #[arg(long, value_name = "FILE", requires = "fleet")]
    fleet_ca: Option<PathBuf>,
    /// A PEM certificate to show the server
    #[arg(long, value_name = "FILE", requires = "fleet")]
    fleet_cert: Option<PathBuf>,
    /// That certificate's key, if it is not in the same file
    #[arg(long, value_name = "FILE", requires = "fleet_cert")]
    fleet_key: Option<PathBuf>,
}

impl QueueArgs {
    /// How to connect to the queue. Returns `None` if no fleet is named. An empty variable counts
    /// as unset.
    pub fn access(&self) -> Option<Access> {
        Some(Access {
            urls: self.fleet.clone().filter(|urls| !urls.is_empty())?,
            credentials: self.fleet_credentials.clone(),
            ca: self.fleet_ca.clone(),
            certificate: self.fleet_cert.clone(),
            key: self.fleet_key.clone(),
        })
    }
}

#[derive(clap::Args)]
pub struct FleetArgs {
    #[command(flatten)]
    queue: QueueArgs,
    /// How long a worker may be silent before its job runs elsewhere [default: 20]
    #[arg(long, value_name = "SECONDS", requires = "fleet", value_parser = value_parser!(u16).range(5..=3600))]
    fleet_lease: Option<u16>,
}

impl FleetArgs {
    /// Fails if an option cannot be used with a fleet. Each row has whether the option was given,
    /// its name, and the reason.
    pub fn refuse(&self, options: &[(bool, &str, &str)]) -> Result<(), CommandError> {
        match options.iter().find(|(is_given, ..)| *is_given && self.is_on()) {
            Some((_, flag, why)) => {
                Err(format!("A run with --fleet cannot take {flag}. {why}").into())
            }
            None => Ok(()),
        }
    }

    fn is_on(&self) -> bool {
        self.queue.access().is_some()
    }

    /// The value for `RunOptions::backlog`. Every queued job will run, so a run that `may_stop` early
    /// queues few jobs.
    pub fn backlog(&self, may_stop: bool) -> Option<usize> {
        self.is_on().then_some(if may_stop { 1 } else { BACKLOG })
    }

    pub(super) async fn connect(
        &self,
        plan: &Plan,
        jobs: &[&Job],
        share_project: bool,
    ) -> Result<Option<Fleet>, CommandError> {
        let Some(access) = self.queue.access() else { return Ok(None) };
        let (queue, home) = (Queue::connect(&access, |_| ()).await?, Home::locate(None)?);
        let options = FleetOptions {
            lease_seconds: self.fleet_lease.unwrap_or(20),
            share_project,
            project_files: &|root| project_files(root, &home),
        };
        Ok(Some(Fleet::new(queue, plan, jobs, options).await?))
    }
}

/// Lists the files that `dynocap clone` would import. The list is computed here, because a fleet's
/// client has no daemon.
fn project_files(root: &Path, home: &Home) -> Result<Vec<Member>, Failure> {
    let options = ImportOptions {
        history: History::None,
        git: GitSettings::of_user(root),
        private: vec![home.path().into(), home.cache().into()],
        ..ImportOptions::default()
    };
    dynocap_workspace::apply::recover_before_import(home.path(), root, &|| false)
        .map_err(|error| apply_failure(&error))?;
    let selection = Selection::of(root, &options).map_err(|error| import_failure(&error))?;
    let names = selection.paths().map(|path| PathBuf::from(OsStr::from_bytes(path)));
    Ok(names.map(|name| Member { source: root.join(&name), name }).collect())
}
