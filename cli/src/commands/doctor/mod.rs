//! `dynocap doctor`.
//!
//! The checks and repairs of the host are in `dynocap_server::doctor`. This module adds those that
//! call the daemon, and prints the report.

mod checks;
mod remote;
mod repair;
mod report;
mod start;

use std::path::{Path, PathBuf};
use std::{fs, io};

use dynocap_client::{Home, Host};
use dynocap_machine::BackendKind;
use dynocap_proto::v1;
use dynocap_runtime::{Arch, RuntimeError, RuntimeName, Runtimes};
use dynocap_server::doctor::{Installation, quoted};

use self::report::{Check, Report};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::interrupt::interruptible;
use crate::options::machine::BackendOption;

/// Check that this host can run sandboxes, and say what to do where it cannot
#[derive(clap::Args)]
#[command(after_help = "\
The last check starts a sandbox. Without --fix nothing is repaired or downloaded. The exit code is 1
if a check fails.

Examples:
  dynocap doctor
  dynocap doctor --fix
  dynocap doctor --runtime python:3.14 --json")]
pub struct Args {
    /// The project whose runtime to check [default: the current directory, if it is a project]
    project: Option<PathBuf>,
    /// Repair what can be repaired, then check again. Running sandboxes are never stopped
    #[arg(long)]
    fix: bool,
    /// Check this runtime instead of the project's
    #[arg(long, value_name = "NAME:VERSION")]
    runtime: Option<String>,
    #[command(flatten)]
    backend: BackendOption,
}

/// The installation that doctor checks, and how to reach its daemon.
struct Target {
    installation: Installation,
    home: Home,
    is_remote: bool,
    /// The backend as it was requested, which may be unspecified.
    backend: v1::Backend,
}

impl Target {
    /// The hint for a repair that is blocked by the failed check `id`.
    fn blocked_hint(&self, id: &str) -> String {
        format!("See to the `{id}` check, then run `{}`.", self.installation.fix_command)
    }
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        let host = context.host()?;
        let target = self.target(context, host.as_ref())?;
        if let Some(host) = &host {
            return remote::run(&target, host, self.fix, context).await;
        }
        let mut report = Report { checks: checks::run(&target).await, repairs: None };
        if self.fix {
            report = interruptible(repair::run(&target, report.checks, context)).await?;
        }
        if report.is_ok() {
            let finding = start::check(&target, context).await?;
            report.checks.push(Check { id: start::ID, finding, blocked_by: None });
        }
        context.print(report.to_json(&target), || report.describe())?;
        if report.is_ok() { Ok(()) } else { Err(Error::Exit(1)) }
    }

    fn target(&self, context: &Context, host: Option<&Host>) -> Result<Target> {
        let home = context.home()?;
        let runtimes = Runtimes::new(home.cache(), Arch::host());
        let usage = |error: RuntimeError| Error::usage(&error, error.recovery());
        let of_project = runtime_of(self.project.as_deref())?;
        let runtime = self.runtime.as_deref().map(str::parse).transpose();
        let runtime = runtime.map_err(RuntimeError::MalformedName).map_err(usage)?;
        let runtime: Option<RuntimeName> = runtime.or(of_project);
        if let Some(name) = runtime.as_ref().filter(|_| host.is_none()) {
            runtimes.find(&name.clone().into()).map_err(usage)?;
        }
        let chosen = self.backend.chosen();
        let kind = match chosen {
            v1::Backend::Unspecified => BackendKind::host_default(),
            v1::Backend::Qemu => BackendKind::Qemu,
            v1::Backend::Vz => BackendKind::Vz,
            v1::Backend::Namespace => BackendKind::Namespace,
        };
        let mut fix_command = self.fix_command(&home, kind);
        if let Some(host) = host {
            fix_command += &format!(" --host {}", quoted(host.name.as_ref()));
        }
        let installation = Installation {
            home: home.path().into(),
            cache: home.cache().into(),
            runtimes,
            backend: kind,
            runtime,
            fix_command,
        };
        Ok(Target { installation, home, is_remote: host.is_some(), backend: chosen })
    }

    fn fix_command(&self, home: &Home, backend: BackendKind) -> String {
        let mut words = vec!["dynocap".to_owned(), "doctor".into(), "--fix".into()];
        if let Some(runtime) = &self.runtime {
            words.push(format!("--runtime {runtime}"));
        }
        if backend != BackendKind::host_default() {
            words.push(format!("--backend {backend}"));
        }
        if Home::locate(None).ok().as_ref() != Some(home) {
            words.push(format!("--home {}", quoted(home.path())));
        }
        if let Some(project) = &self.project {
            words.push(quoted(&std::path::absolute(project).unwrap_or(project.clone())));
        }
        words.join(" ")
    }
}

/// Detects the project's runtime. The current directory counts as a project if it has a language's
/// files or lies in a checkout.
fn runtime_of(project: Option<&Path>) -> Result<Option<RuntimeName>> {
    let directory = project.unwrap_or(Path::new("."));
    let unreadable =
        |cause: io::Error| Error::io(format!("Cannot read {}", directory.display()), cause);
    if project.is_some() {
        fs::read_dir(directory).map_err(unreadable)?;
    }
    let has = |name: &str| directory.join(name).symlink_metadata().is_ok_and(|file| !file.is_dir());
    let runtime = dynocap_runtime::detect(has);
    let in_checkout = || {
        let path = directory.canonicalize().unwrap_or_default();
        path.ancestors().any(|ancestor| ancestor.join(".git").exists())
    };
    Ok((project.is_some() || runtime != RuntimeName::default() || in_checkout()).then_some(runtime))
}
