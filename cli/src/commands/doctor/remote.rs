//! `dynocap doctor` for a remote host, which can be checked only through the API.

use dynocap_client::{Client, Failure, Host};
use dynocap_proto::v1;
use dynocap_server::doctor::{Finding, Fix};
use serde_json::{Value, json};

use super::Target;
use super::repair::Repairer;
use super::report::{Check, Report};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::interrupt::interruptible;

pub async fn run(target: &Target, host: &Host, fix: bool, context: &Context) -> Result {
    let (mut checks, mut arch) = examine(target, host).await;
    let mut repairs = Vec::new();
    if let Some(repair) = checks.iter().find_map(|check| check.finding.fix).filter(|_| fix) {
        let repairer = Repairer { target, checks: &checks, context };
        repairs.push(interruptible(repairer.make(repair)).await?);
        (checks, arch) = examine(target, host).await;
    }
    let report = Report { checks, repairs: fix.then_some(repairs) };
    let mut json = report.to_json(target);
    (json["host"], json["socket"], json["arch"]) =
        (json!(host.address()), Value::Null, json!(arch));
    context.print(json, || report.describe())?;
    if report.is_ok() { Ok(()) } else { Err(Error::Exit(1)) }
}

/// Runs the checks. Also returns the architecture of the host's guests, if the host answers.
async fn examine(target: &Target, host: &Host) -> (Vec<Check>, Option<String>) {
    let ask = async {
        let client = Client::reach(&target.home, Some(host)).await?;
        Ok::<_, Failure>((client.get_daemon().await?, client.list_runtimes().await?))
    };
    let (daemon, runtimes) = match ask.await {
        Ok(answers) => answers,
        Err(failure) => return (Check::list(vec![("daemon", failure.into())], target), None),
    };
    let access = daemon.remote.unwrap_or_default();
    let (address, version, client) = (host.address(), daemon.version, &access.client);
    let answers = format!("The daemon at {address} ({version}) knows this client as {client}");
    let mut findings = vec![
        ("daemon", Finding::ok(answers)),
        ("backend", backend(target, &access)),
        ("quota", quota(&access)),
    ];
    findings.extend(target.installation.runtime.iter().map(|name| {
        let finding = if runtimes.iter().any(|runtime| runtime.name == name.as_str()) {
            Finding::ok(format!("Runtime {name} is prepared on the host"))
        } else {
            let recovery = format!("Run `{}` to prepare it.", target.installation.fix_command);
            Finding::error(format!("Runtime {name} is not prepared on the host yet"), recovery)
                .fixed_by(Fix::PrepareRuntime)
        };
        ("runtime", finding)
    }));
    (Check::list(findings, target), Some(daemon.guest_arch))
}

fn backend(target: &Target, access: &v1::RemoteAccess) -> Finding {
    let allows_namespace = access.permissions.iter().any(|name| name == "namespace");
    match (target.backend, access.backend_problem.as_str()) {
        (v1::Backend::Namespace, _) if allows_namespace => {
            Finding::ok("The host allows the namespace backend, which is not a VM")
        }
        (v1::Backend::Namespace, _) => Finding::error(
            "The host does not allow the namespace backend",
            "Leave out --backend and DYNOCAP_BACKEND.",
        ),
        (_, "") => Finding::ok("The host can run virtual machines"),
        (_, problem) => Finding::error(problem, "Have `dynocap doctor` run on the host."),
    }
}

fn quota(access: &v1::RemoteAccess) -> Finding {
    let (used, quota) = (access.used.unwrap_or_default(), access.quota.unwrap_or_default());
    let allowed = Some(access.permissions.join(", ")).filter(|list| !list.is_empty());
    Finding::ok(format!(
        "In use: {} of {} sandboxes, {} of {} CPUs, {} of {} MiB of memory, {} of {} GiB of disk.\n\
         Allowed beyond the default: {}",
        used.sandboxes,
        quota.sandboxes,
        used.cpus,
        quota.cpus,
        used.memory_mib,
        quota.memory_mib,
        used.disk_bytes.div_ceil(1 << 30),
        quota.disk_bytes >> 30,
        allowed.as_deref().unwrap_or("nothing"),
    ))
}
