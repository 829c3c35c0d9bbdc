//! The list of checks, and those of them that `--fix` can repair. None changes anything.

use std::time::Duration;

use dynocap_client::{Client, Failure};
use dynocap_proto::v1::{GetDaemonRequest, GetDaemonResponse};
use dynocap_runtime::RuntimeName;

use super::report::{Check, Finding, Fix};
use super::{Subject, host, signing, store};
use crate::output::count;

const DAEMON_PATIENCE: Duration = Duration::from_secs(10);

/// If a daemon is running: whether it is the installed build, and what it says about itself.
type DaemonAnswer = Result<Option<(bool, GetDaemonResponse)>, Failure>;

pub async fn run(subject: &Subject) -> Vec<Check> {
    let damaged = subject.runtimes.damaged();
    let mut findings =
        vec![("platform", host::platform(subject)), ("backend", host::backend(subject))];
    if cfg!(target_os = "macos") {
        findings.push(("signing", signing::check(subject)));
    }
    let answer = ask_daemon(subject).await;
    let running = match &answer {
        Some(Ok(Some((_, daemon)))) => daemon.running_sandboxes,
        _ => 0,
    };
    findings.extend([
        ("home", host::home(&subject.home)),
        ("store", store::check(subject, running)),
        ("images", images(subject, &damaged)),
        ("runtime", runtime(subject, &damaged)),
        ("daemon", daemon(subject, answer)),
    ]);
    Check::list(findings, subject)
}

fn names<'a>(runtimes: impl IntoIterator<Item = &'a RuntimeName>) -> String {
    runtimes.into_iter().map(RuntimeName::as_str).collect::<Vec<_>>().join(", ")
}

fn images(subject: &Subject, damaged: &[RuntimeName]) -> Finding {
    let Subject { runtimes, fix_command, backend: (_, backend), .. } = subject;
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

fn runtime(subject: &Subject, damaged: &[RuntimeName]) -> Finding {
    let Subject { runtimes, fix_command, .. } = subject;
    let arch = runtimes.arch();
    let prepared = runtimes.list().into_iter().map(|runtime| runtime.manifest.name);
    let prepared: Vec<_> = prepared.filter(|name| !damaged.contains(name)).collect();
    let Some(name) = &subject.runtime else {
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

async fn ask_daemon(subject: &Subject) -> Option<DaemonAnswer> {
    let ask = async {
        let installed = dynocap_client::build_id()?;
        let Some(client) = Client::connect(&subject.home).await? else { return Ok(None) };
        let daemon = client.daemon().get_daemon(GetDaemonRequest {}).await?.into_inner();
        Ok::<_, Failure>(Some((daemon.build_id == installed, daemon)))
    };
    tokio::time::timeout(DAEMON_PATIENCE, ask).await.ok()
}

/// `answer` is `None` if the daemon took too long.
fn daemon(subject: &Subject, answer: Option<DaemonAnswer>) -> Finding {
    let (is_current, daemon) = match answer {
        Some(Ok(Some(answer))) => answer,
        Some(Ok(None)) if !subject.home.is_held() => {
            return Finding::ok("The daemon is not running. It starts when a command needs it");
        }
        Some(Err(failure)) => return Finding::error(failure.message, failure.recovery),
        Some(Ok(None)) | None => {
            let log = subject.home.log();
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
        (format!("The daemon (pid {pid}, {version})"), &subject.fix_command);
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
