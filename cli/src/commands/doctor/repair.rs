//! What `--fix` does.

use std::sync::Arc;
use std::time::Instant;

use dynocap_client::{Client, ErrorCode, Failure};
use dynocap_proto::v1;
use dynocap_runtime::{RuntimeError, RuntimeName};

use super::report::{Check, Fix, Outcome, Repair, Report, Status};
use super::{Subject, checks, signing};
use crate::commands::runtime;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::output::progress::Progress;

/// Makes each repair that is still called for when its turn comes.
pub async fn run(subject: &Subject, mut checks: Vec<Check>, context: &Context) -> Result<Report> {
    let mut repairs = Vec::new();
    for &fix in Fix::ALL {
        if checks.iter().any(|check| check.finding.fix == Some(fix)) {
            repairs.push(Mechanic { subject, checks: &checks, context }.make(fix).await?);
            checks = checks::run(subject).await;
        }
    }
    Ok(Report { checks, repairs: Some(repairs) })
}

struct Mechanic<'a> {
    subject: &'a Subject,
    checks: &'a [Check],
    context: &'a Context,
}

/// Why a repair did not happen.
enum Setback {
    /// By the failed check with this id.
    Blocked(&'static str),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Setback {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

fn failure(error: RuntimeError) -> Error {
    Error::new(ErrorCode::OperationFailed, &error, error.recovery())
}

impl Mechanic<'_> {
    async fn make(&self, fix: Fix) -> Result<Repair> {
        let (started, arch) = (Instant::now(), self.subject.runtimes.arch());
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
                signing::repair().map_err(Setback::Failed)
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
                let name = self.subject.runtime.as_ref().expect("only a named runtime is repaired");
                repair.summary = format!("Preparing {name} for {arch}");
                self.prepare(name, &mut repair).await
            }
        };
        (repair.outcome, repair.recovery) = match done {
            Ok(()) => (Outcome::Fixed, None),
            Err(Setback::Blocked(id)) => {
                let command = &self.subject.fix_command;
                (Outcome::Skipped, Some(format!("See to the `{id}` check, then run `{command}`.")))
            }
            Err(Setback::Failed(Error::Failed(Failure { message, recovery, .. }))) => {
                (Outcome::Failed, Some(format!("{message}\n{recovery}")))
            }
            Err(Setback::Failed(exit)) => return Err(exit),
        };
        repair.log = repair.log.filter(|log| log.exists());
        Ok(Repair { took: started.elapsed(), ..repair })
    }

    fn require(&self, ids: &[&str]) -> std::result::Result<(), Setback> {
        let mut failed = self.checks.iter().filter(|check| check.finding.status == Status::Error);
        failed.find(|check| ids.contains(&check.id)).map_or(Ok(()), |c| Err(Setback::Blocked(c.id)))
    }

    async fn restart_daemon(&self, repair: &mut Repair) -> std::result::Result<(), Setback> {
        repair.log = Some(self.subject.home.log());
        // The daemon itself refuses if a sandbox has started since the check.
        Client::stop_daemon(&self.subject.home, true).await?;
        self.context.client().await?;
        Ok(())
    }

    async fn build_images(&self, repair: &mut Repair) -> std::result::Result<(), Setback> {
        let Subject { home, runtimes, backend: (_, backend), .. } = self.subject;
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
            // A template may hold what was read from the damaged files.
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

    /// In this process, so that a setting given to this command counts.
    async fn fetch_kernel(&self) -> Result {
        let (sender, mut steps) = tokio::sync::mpsc::unbounded_channel();
        let fetch = async move {
            let report: dynocap_runtime::Report = Arc::new(move |step| drop(sender.send(step)));
            self.subject.runtimes.kernel(&report).await
        };
        let show = async {
            let mut progress = Progress::new(self.context);
            while let Some(next) = progress.during(steps.recv()).await {
                let dynocap_runtime::Progress { step, done_bytes, total_bytes } = next;
                progress.update(v1::Progress { step, done_bytes, total_bytes });
            }
        };
        tokio::join!(fetch, show).0.map(drop).map_err(failure)
    }

    async fn prepare(
        &self,
        name: &RuntimeName,
        repair: &mut Repair,
    ) -> std::result::Result<(), Setback> {
        self.require(&["home", "backend", "signing", "daemon"])?;
        let log = self.subject.runtimes.build_log(name);
        repair.log = Some(log.clone());
        let request = v1::PrepareRuntimeRequest {
            runtime: Some(v1::RuntimeSpec { name: name.to_string(), ..Default::default() }),
            backend: self.subject.backend.0.into(),
        };
        let client = self.context.client().await?;
        let ready = runtime::prepare(&client, request, Progress::new(self.context)).await?;
        if ready.build_log_path != log.as_os_str().as_encoded_bytes() {
            return Err(Setback::from(Error::new(
                ErrorCode::OperationFailed,
                "The daemon uses another cache than this command.",
                "Set DYNOCAP_CACHE as it was when the daemon started, or run `dynocap daemon --stop`.",
            )));
        }
        Ok(())
    }
}
