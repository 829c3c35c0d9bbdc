//! Runs all checks, and defines the checks that `--fix` can repair. No check changes anything.

use std::time::Duration;

use dynocap_client::{Client, Failure};
use dynocap_proto::v1::{GetDaemonRequest, GetDaemonResponse};
use dynocap_runtime::RuntimeName;

use super::report::{Check, Finding, Fix};
use super::{Installation, host, signing, store};
use crate::output::count;

const DAEMON_TIMEOUT: Duration = Duration::from_secs(10);

/// For a running daemon: whether it is the installed build, and its reply to `GetDaemon`.
type DaemonAnswer = Result<Option<(bool, GetDaemonResponse)>, Failure>;

pub async fn run(installation: &Installation) -> Vec<Check> {
    let damaged = installation.runtimes.damaged();
    let mut findings =
        vec![("platform", host::platform(installation)), ("backend", host::backend(installation))];
    if cfg!(target_os = "macos") {
        findings.push(("signing", signing::check(installation)));
    }
    let answer = ask_daemon(installation).await;
    let running = match &answer {
        Some(Ok(Some((_, daemon)))) => daemon.running_sandboxes,
        _ => 0,
    };
    findings.extend([
        ("home", host::home(&installation.home)),
        ("store", store::check(installation, running)),
        ("images", images(installation, &damaged)),
        ("runtime", runtime(installation, &damaged)),
        ("daemon", daemon(installation, answer)),
    ]);
    Check::list(findings, installation)
}

fn names<'a>(runtimes: impl IntoIterator<Item = &'a RuntimeName>) -> String {
    runtimes.into_iter().map(RuntimeName::as_str).collect::<Vec<_>>().join(", ")
}

fn images(installation: &Installation, damaged: &[RuntimeName]) -> Finding {
    let Installation { runtimes, fix_command, backend: (_, backend), .. } = installation;
    let broken = |message: String, action: &str| {
        Finding::error(message, format!("Run `{fix_command}` to {action}."))
            .fixed_by(Fix::BuildImages)
    };
    if !damaged.is_empty() {
        return broken(format!("A runtime's image is damaged: {}", names(damaged)), "rebuild it");
    }
    if !backend.needs_kernel() {
        return Finding::ok(format!("No image is damaged, and {backend} needs no guest kernel"));
    }
    match (runtimes.verify_kernel(), runtimes.kernel_obstacle()) {
        (Ok(Some(_)), _) => {
            Finding::ok("The guest kernel and all runtime images match their hashes")
        }
        (Err(error), None) => broken(error.to_string(), "fetch it again"),
        (Err(error), Some(obstacle)) => Finding::error(error, obstacle.recovery()),
        (Ok(None), Some(obstacle)) => Finding::error(&obstacle, obstacle.recovery()),
        (Ok(None), None) => {
            broken(format!("There is no guest kernel for {} yet", runtimes.arch()), "fetch it now")
        }
    }
}

fn runtime(installation: &Installation, damaged: &[RuntimeName]) -> Finding {
    let Installation { runtimes, fix_command, .. } = installation;
    let arch = runtimes.arch();
    let prepared = runtimes.list().into_iter().map(|runtime| runtime.manifest.name);
    let prepared: Vec<_> = prepared.filter(|name| !damaged.contains(name)).collect();
    let Some(name) = &installation.runtime else {
        if prepared.is_empty() {
            return Finding::warning(
                format!("There is no project here, and no runtime is prepared for {arch}"),
                "Run `dynocap runtime prepare --runtime NAME:VERSION`, or let `dynocap clone` do so.",
            );
        }
        return Finding::ok(format!("There is no project here. Prepared: {}", names(&prepared)));
    };
    let message = match (prepared.contains(name), damaged.contains(name)) {
        (true, _) => return Finding::ok(format!("Runtime {name} is prepared for {arch}")),
        (false, true) => format!("Runtime {name} is damaged"),
        (false, false) => format!("Runtime {name} is not prepared for {arch} yet"),
    };
    let recovery = format!("Run `{fix_command}` to prepare {name} from verified downloads.");
    Finding::error(message, recovery).fixed_by(Fix::PrepareRuntime)
}

async fn ask_daemon(installation: &Installation) -> Option<DaemonAnswer> {
    let ask = async {
        let installed = dynocap_client::build_id()?;
        let Some(client) = Client::connect(&installation.home).await? else { return Ok(None) };
        let daemon = client.daemon().get_daemon(GetDaemonRequest {}).await?.into_inner();
        Ok::<_, Failure>(Some((daemon.build_id == installed, daemon)))
    };
    tokio::time::timeout(DAEMON_TIMEOUT, ask).await.ok()
}

/// `answer` is `None` if the daemon took too long.
fn daemon(installation: &Installation, answer: Option<DaemonAnswer>) -> Finding {
    let (is_current, daemon) = match answer {
        Some(Ok(Some(answer))) => answer,
        Some(Ok(None)) if !installation.home.is_held() => {
            return Finding::ok("The daemon is not running. It starts when a command needs it");
        }
        Some(Err(failure)) => return Finding::error(failure.message, failure.recovery),
        Some(Ok(None)) | None => {
            let log = installation.home.log();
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
        (format!("The daemon (pid {pid}, {version})"), &installation.fix_command);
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
