//! The last check, which proves that a sandbox starts by starting one.

use std::time::Instant;

use dynocap_client::{Client, ExecEvent, Report};
use dynocap_proto::v1;
use dynocap_server::doctor::Finding;

use super::Target;
use crate::context::Context;
use crate::error::{Error, Result};

pub const ID: &str = "start";

/// Uses the home's daemon if that is running. Otherwise starts a daemon in a temporary home with the
/// same cache, so that the user's home stays as it is.
pub async fn check(target: &Target, context: &Context) -> Result<Finding> {
    let installation = &target.installation;
    let prepared = installation.runtimes.list().into_iter().map(|runtime| runtime.manifest.name);
    let Some(runtime) = installation.runtime.clone().or(prepared.min_by_key(|it| it.to_string()))
    else {
        let recovery = format!("Run `{} --runtime shell:1`.", installation.fix_command);
        return Ok(Finding::warning(
            "No sandbox was started, because that needs a runtime",
            recovery,
        ));
    };
    let request = v1::CreateSandboxRequest {
        runtime: Some(v1::RuntimeSpec { name: runtime.to_string(), ..Default::default() }),
        backend: target.backend.into(),
        ..Default::default()
    };
    let started = Instant::now();
    let outcome = match Client::connect(&target.home).await? {
        Some(client) => run_a_command(&client, request, context).await,
        None => {
            let directory = tempfile::tempdir();
            let directory =
                directory.map_err(|cause| Error::io("Cannot make a temporary home", cause))?;
            let home = target.home.with_same_cache(directory.path());
            let run = async {
                run_a_command(&Client::connect_or_start(&home).await?, request, context).await
            };
            let outcome = crate::interrupt::interruptible(run).await;
            Client::stop_daemon(&home, false).await?;
            outcome
        }
    };
    match outcome {
        Ok(()) => {
            let seconds = started.elapsed().as_secs_f64();
            Ok(Finding::ok(format!("A sandbox with {runtime} ran a command after {seconds:.1} s")))
        }
        Err(Error::Failed(failure)) => Ok(failure.into()),
        Err(exit) => Err(exit),
    }
}

async fn run_a_command(
    client: &Client,
    request: v1::CreateSandboxRequest,
    context: &Context,
) -> Result {
    let create = async |report: Report<'_>| client.create_sandbox(request, report).await;
    let sandbox = context.progress().call(create).await?.id;
    let _lease = client.lease_sandbox(&sandbox).await?;
    let argv = ["sh", "-c", "true"].map(Into::into).into();
    let start = v1::ExecStart { sandbox: sandbox.clone(), argv, ..Default::default() };
    let mut exec = client.exec(start, Default::default()).await?;
    let exit = loop {
        if let ExecEvent::Exit(exit) = exec.next().await? {
            break exit;
        }
    };
    client.discard(&sandbox).await?;
    if exit.code == 0 {
        return Ok(());
    }
    let problem =
        format!("A sandbox started, but its shell exited with {}. {}", exit.code, exit.note);
    let recovery = "Remove the runtime with `dynocap runtime rm`, and prepare it again.";
    Err(Error::new(dynocap_proto::ErrorCode::OperationFailed, problem.trim_end(), recovery))
}
