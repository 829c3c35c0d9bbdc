//! Runs all checks of a local installation, and defines the check of its daemon.

use std::time::Duration;

use dynocap_client::{Client, Failure, daemon_program};
use dynocap_proto::v1::GetDaemonResponse;
use dynocap_server::doctor::{Finding, Fix, host, images, signing, store};

use super::Target;
use super::report::Check;
use crate::output::count;

const DAEMON_TIMEOUT: Duration = Duration::from_secs(10);

/// For a running daemon: whether it is the installed build, and its reply to `GetDaemon`.
type DaemonAnswer = Result<Option<(bool, GetDaemonResponse)>, Failure>;

pub async fn run(target: &Target) -> Vec<Check> {
    let installation = &target.installation;
    let damaged = installation.runtimes.damaged();
    let mut findings = vec![
        ("platform", host::platform(installation)),
        ("roots", host::certificates()),
        ("backend", host::backend(installation)),
    ];
    if cfg!(target_os = "macos") {
        let signing = daemon_program().map(|program| signing::check(installation, &program));
        findings.push(("signing", signing.unwrap_or_else(Finding::from)));
    }
    let answer = ask_daemon(target).await;
    let running = match &answer {
        Some(Ok(Some((_, daemon)))) => daemon.running_sandboxes,
        _ => 0,
    };
    findings.extend([
        (
            "home",
            target.home.check().map_or_else(Finding::from, |()| host::directories(installation)),
        ),
        ("store", store::check(installation, running)),
        ("images", images::check(installation, &damaged)),
        ("runtime", images::check_runtime(installation, &damaged)),
        ("daemon", daemon(target, answer)),
    ]);
    Check::list(findings, target)
}

async fn ask_daemon(target: &Target) -> Option<DaemonAnswer> {
    let ask = async {
        let installed = dynocap_client::build_id()?;
        let Some(client) = Client::connect(&target.home).await? else { return Ok(None) };
        let daemon = client.get_daemon().await?;
        Ok::<_, Failure>(Some((daemon.build_id == installed, daemon)))
    };
    tokio::time::timeout(DAEMON_TIMEOUT, ask).await.ok()
}

/// `answer` is `None` if the daemon took too long.
fn daemon(target: &Target, answer: Option<DaemonAnswer>) -> Finding {
    let (is_current, daemon) = match answer {
        Some(Ok(Some(answer))) => answer,
        Some(Ok(None)) if !target.home.is_held() => {
            return Finding::ok("The daemon is not running. It starts when a command needs it");
        }
        Some(Err(failure)) => return failure.into(),
        Some(Ok(None)) | None => {
            let log = target.home.log();
            return Finding::error(
                "A daemon holds the home, but does not answer",
                format!(
                    "It may be starting or stopping; see {}. If this lasts, kill `dynocapd`, which \
                     loses no work.",
                    log.display()
                ),
            );
        }
    };
    let GetDaemonResponse { version, pid, running_sandboxes: running, .. } = daemon;
    let (daemon, fix_command) =
        (format!("The daemon (pid {pid}, {version})"), &target.installation.fix_command);
    let machines = count(running.into(), "running machine");
    match (is_current, running) {
        (true, _) => Finding::ok(format!("{daemon} answers, with {machines}")),
        (false, 0) => Finding::error(
            format!("{daemon} is from an older build"),
            format!("Run `{fix_command}` to restart it."),
        )
        .fixed_by(Fix::RestartDaemon),
        (false, _) => Finding::error(
            format!("{daemon} is from an older build, and has {machines}"),
            format!("Finish or remove the sandboxes in `dynocap ls`, then run `{fix_command}`."),
        ),
    }
}
