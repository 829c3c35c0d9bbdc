//! What `--fix` does.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use dynocap_client::{Client, ErrorCode, Failure};
use dynocap_proto::v1;
use dynocap_runtime::{RuntimeError, RuntimeName};

use super::report::{Check, Fix, Outcome, Repair, Report, Status};
use super::{Installation, checks, signing, store};
use crate::commands::runtime;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::output::progress::Steps;

/// Makes the repairs in order. The checks run again after each repair, so that repairs that are no
/// longer needed are skipped.
pub async fn run(
    installation: &Installation,
    mut checks: Vec<Check>,
    context: &Context,
) -> Result<Report> {
    let mut repairs = Vec::new();
    for &fix in Fix::ALL {
        if checks.iter().any(|check| check.finding.fix == Some(fix)) {
            repairs.push(Repairer { installation, checks: &checks, context }.make(fix).await?);
            checks = checks::run(installation).await;
        }
    }
    Ok(Report { checks, repairs: Some(repairs) })
}

pub struct Repairer<'a> {
    pub installation: &'a Installation,
    pub checks: &'a [Check],
    pub context: &'a Context,
}

/// Why a repair did not happen.
enum RepairError {
    /// The failed check with this id prevents the repair.
    Blocked(&'static str),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for RepairError {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

fn failure(error: RuntimeError) -> Error {
    Error::new(ErrorCode::OperationFailed, &error, error.recovery())
}

impl Repairer<'_> {
    pub async fn make(&self, fix: Fix) -> Result<Repair> {
        let (started, arch) = (Instant::now(), self.installation.runtimes.arch());
        let mut repair = Repair {
            fix,
            outcome: Outcome::Fixed,
            summary: String::new(),
            recovery: None,
            log: None,
            note: None,
            took: Default::default(),
        };
        let done = match fix {
            Fix::SignDaemon => {
                repair.summary = "Signing the daemon".to_owned();
                signing::repair().map_err(RepairError::Failed)
            }
            Fix::RebuildStore => {
                repair.summary = "Rebuilding the database".to_owned();
                self.rebuild_store(&mut repair).await
            }
            Fix::RestartDaemon => {
                repair.summary = "Restarting the daemon".to_owned();
                self.restart_daemon(&mut repair).await
            }
            Fix::BuildImages => {
                repair.summary = format!("Building the guest images for {arch}");
                self.build_images(&mut repair).await
            }
            Fix::PrepareRuntime => {
                let name =
                    self.installation.runtime.as_ref().expect("only a named runtime is repaired");
                repair.summary = match self.installation.is_remote {
                    true => format!("Preparing {name} on the host"),
                    false => format!("Preparing {name} for {arch}"),
                };
                match self.checks.iter().find_map(|check| check.finding.blocked_by) {
                    Some(id) => Err(RepairError::Blocked(id)),
                    None => self.prepare(name, &mut repair).await,
                }
            }
        };
        (repair.outcome, repair.recovery) = match done {
            Ok(()) => (Outcome::Fixed, None),
            Err(RepairError::Blocked(id)) => {
                (Outcome::Skipped, Some(self.installation.blocked_hint(id)))
            }
            Err(RepairError::Failed(Error::Failed(Failure { message, recovery, .. }))) => {
                (Outcome::Failed, Some(format!("{message}\n{recovery}")))
            }
            Err(RepairError::Failed(exit)) => return Err(exit),
        };
        repair.log = repair.log.filter(|log| log.exists());
        Ok(Repair { took: started.elapsed(), ..repair })
    }

    fn require(&self, ids: &[&str]) -> std::result::Result<(), RepairError> {
        let mut failed = self.checks.iter().filter(|check| check.finding.status == Status::Error);
        failed
            .find(|check| ids.contains(&check.id))
            .map_or(Ok(()), |c| Err(RepairError::Blocked(c.id)))
    }

    async fn rebuild_store(&self, repair: &mut Repair) -> std::result::Result<(), RepairError> {
        self.require(&["home"])?;
        repair.note = Some(store::rebuild(&self.installation.home).await?);
        Ok(())
    }

    async fn restart_daemon(&self, repair: &mut Repair) -> std::result::Result<(), RepairError> {
        repair.log = Some(self.installation.home.log());
        // The daemon refuses to stop if a sandbox has started since the check.
        Client::stop_daemon(&self.installation.home, true).await?;
        self.context.client().await?;
        Ok(())
    }

    async fn build_images(&self, repair: &mut Repair) -> std::result::Result<(), RepairError> {
        let Installation { home, runtimes, backend: (_, backend), .. } = self.installation;
        self.require(&["home"])?;
        home.create()?;
        let (damaged, mut deleted) = (runtimes.damaged(), Vec::new());
        if backend.needs_kernel() && runtimes.verify_kernel().is_err() {
            runtimes.discard_kernel().map_err(failure)?;
            deleted.push("the guest kernel".to_owned());
        }
        for name in &damaged {
            runtimes.discard_layer(name).map_err(failure)?;
            deleted.push(name.to_string());
        }
        if !deleted.is_empty() {
            let deleted = deleted.join(" and ");
            repair.note =
                Some(format!("Deleted the damaged copy of {deleted}, and unused templates."));
            // Templates are deleted too, because they may hold data from the damaged files.
            let pruned = dynocap_machine::prune(home.cache());
            pruned.map_err(|cause| Error::io("Cannot delete the templates", cause))?;
        }
        if backend.needs_kernel() {
            repair.log = Some(runtimes.kernel_log());
            self.fetch_kernel().await?;
        }
        for name in &damaged {
            self.prepare(name, repair).await?;
        }
        Ok(())
    }

    /// Fetches the kernel in this process instead of the daemon, so that this command's environment
    /// applies.
    async fn fetch_kernel(&self) -> Result {
        let fetch = |steps: Steps| async move {
            let report: dynocap_runtime::Report = Arc::new(move |progress| {
                let dynocap_runtime::Progress { step, done_bytes, total_bytes } = progress;
                drop(steps.send(v1::Progress { step, done_bytes, total_bytes }));
            });
            self.installation.runtimes.kernel(&report).await
        };
        self.context.progress().follow(fetch).await.map(drop).map_err(failure)
    }

    async fn prepare(
        &self,
        name: &RuntimeName,
        repair: &mut Repair,
    ) -> std::result::Result<(), RepairError> {
        self.require(&["home", "store", "backend", "signing", "daemon"])?;
        repair.log =
            (!self.installation.is_remote).then(|| self.installation.runtimes.build_log(name));
        let request = v1::PrepareRuntimeRequest {
            runtime: Some(v1::RuntimeSpec { name: name.to_string(), ..Default::default() }),
            backend: self.installation.backend.0.into(),
        };
        let client = self.context.client().await?;
        let ready = runtime::prepare(&client, request, self.context.progress()).await?;
        let is_elsewhere = |log: &Path| ready.build_log_path != log.as_os_str().as_encoded_bytes();
        if repair.log.as_deref().is_some_and(is_elsewhere) {
            return Err(RepairError::from(Error::new(
                ErrorCode::OperationFailed,
                "The daemon uses another cache than this command.",
                "Set DYNOCAP_CACHE as it was when the daemon started, or run `dynocap daemon --stop`.",
            )));
        }
        Ok(())
    }
}
