//! Runs the harness for a job.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use dynocap_harness::turn::{self, End, Refusal, TurnFailure};
use dynocap_harness::{HarnessId, LaunchRequest, ToolKind, version_in};

use super::capture::Capture;
use super::{Execution, NOT_FOUND, http, millis};
use crate::evidence::{Cause, HarnessRun, JobError, Phase, Warning, WarningKind};
use crate::plan::Job;
use crate::run::site::{Command, Exit, JobEnvironment, SiteError};

pub const MAX_TRANSCRIPT_BYTES: usize = 64 << 20;
/// The time limit of a probe is long, because an emulated guest starts a large program slowly.
const PROBE_LIMIT: Duration = Duration::from_secs(120);

/// Caches each harness's version, so that a run asks for the version once.
#[derive(Default)]
pub struct Versions(Mutex<HashMap<HarnessId, Option<String>>>);

pub(super) async fn run(
    execution: &mut Execution<'_>,
    transcript: &Capture,
) -> Result<(), JobError> {
    let Execution { job, environment, context, handlers, mocks, .. } = *execution;
    let (harness, layout) = (job.harness.id.harness(), environment.layout());
    if job.spec.cli_mocks.contains_key(harness.executable) {
        let message =
            format!("`{}` is the harness itself, and cannot be mocked.", harness.executable);
        return Err(JobError::new(Cause::Mock, message));
    }
    let mock_env = mocks.install(Phase::Harness).await?;
    let mut base = Command { argv: vec![layout.harness_program.clone()], ..Command::default() };
    base.env.extend([&layout.harness_env, &job.spec.env].into_iter().flat_map(Clone::clone));
    let known = context.versions.0.lock().unwrap().get(&job.harness.id).cloned();
    let version = match known {
        Some(version) => version,
        None => version_in(&probe(environment, &base, &["--version"]).await?),
    };
    context.versions.0.lock().unwrap().insert(job.harness.id, version.clone());
    let launch = harness.launch(&LaunchRequest {
        config: &job.harness,
        version: version.as_deref(),
        prompt: &job.spec.prompt,
        work_dir: &layout.work_dir,
        timeout_seconds: job.timeout_seconds,
        mock_env: &mock_env,
    });
    base.env.extend(launch.env.into_iter().chain(job.spec.env.clone()));

    let watch = http::start(job, environment).await?;
    let mut command = Command { stdin: launch.stdin.into(), is_agent: true, ..base.clone() };
    command.argv.extend(launch.arguments.into_iter().chain(layout.harness_arguments.clone()));
    command.argv.extend(super::skills::arguments(job));
    command
        .env
        .extend(mock_env.into_iter().chain(watch.iter().flat_map(|watch| watch.env.clone())));
    let started = Instant::now();
    let supervised =
        async { (supervise(job, environment, command, transcript).await, millis(started)) };
    let (served, capture, mut faults) =
        http::serve(watch, handlers, mocks.serve(Phase::Harness, supervised)).await?;
    let ((end, duration_ms), cli_faults) = served?;
    let end = end?;
    faults.extend(cli_faults);

    let stdout = transcript.stdout();
    let mut conversation = harness.parse(&stdout, "");
    let has_unknown = conversation.tool_events.iter().any(|event| event.kind == ToolKind::Unknown);
    if let Some(arguments) = harness.print_settings.filter(|_| has_unknown) {
        let settings = probe(environment, &base, &arguments(version.as_deref())).await?;
        conversation = harness.parse(&stdout, &settings);
    }
    let evidence = &mut execution.evidence;
    evidence.http = capture;
    let run = HarnessRun {
        version,
        exit_code: end.exit_code(),
        duration_ms,
        transcript: stdout,
        stderr: transcript.stderr(),
        conversation,
    };
    evidence.harness = Some(run);
    if end == End::Settled {
        let message = "The harness did not exit after its last event, and was ended.";
        evidence.warnings.push(Warning::new(WarningKind::HarnessOutput, message));
    }
    if !faults.is_empty() {
        return Err(JobError { cause: Cause::Mock, diagnostics: faults });
    }
    let Some(mut failure) = TurnFailure::find(job.harness.id, &end, transcript) else {
        return Ok(());
    };
    if end.exit_code() == Some(NOT_FOUND) {
        failure.details.push(layout.missing_tool_advice.into());
    }
    let is_limited = failure.refusal == Some(Refusal::RateLimit);
    let cause = if is_limited { Cause::RateLimit } else { Cause::Harness };
    Err(JobError { cause, diagnostics: diagnostics(failure) })
}

/// The error of a job whose time ran out during the harness's run. It says what the harness was
/// waiting for.
pub fn timed_out(job: &Job, transcript: &Capture, reason: String) -> JobError {
    let failure = TurnFailure::find(job.harness.id, &End::CutShort(reason), transcript);
    JobError { cause: Cause::Timeout, diagnostics: failure.map(diagnostics).unwrap_or_default() }
}

fn diagnostics(failure: TurnFailure) -> Vec<String> {
    let advice = failure.refusal.map(|refusal| refusal.advice(", or with fewer --jobs"));
    advice.into_iter().chain(failure.details).collect()
}

/// The partial transcript of a harness that timed out or was stopped. `None` if the harness printed
/// nothing.
pub fn unfinished(job: &Job, transcript: &Capture, duration_ms: u64) -> Option<HarnessRun> {
    let (stdout, stderr) = (transcript.stdout(), transcript.stderr());
    let conversation = job.harness.id.harness().parse(&stdout, "");
    let run = HarnessRun {
        duration_ms,
        transcript: stdout,
        stderr,
        conversation,
        ..HarnessRun::default()
    };
    Some(run).filter(|run| !run.transcript.is_empty() || !run.stderr.is_empty())
}

/// Runs the harness with `arguments` and returns its stdout. The result is empty if the harness
/// fails or times out.
async fn probe(
    environment: &dyn JobEnvironment,
    base: &Command,
    arguments: &[&str],
) -> Result<String, SiteError> {
    let (mut command, capture) = (base.clone(), Capture::new(1 << 20));
    command.argv.extend(arguments.iter().map(|&argument| argument.to_owned()));
    let exit = tokio::time::timeout(PROBE_LIMIT, capture.run(environment, command))
        .await
        .unwrap_or(Ok(None))?;
    Ok(exit.filter(|exit| exit.code == 0).map(|_| capture.stdout()).unwrap_or_default())
}

async fn supervise(
    job: &Job,
    environment: &dyn JobEnvironment,
    command: Command,
    transcript: &Capture,
) -> Result<End, SiteError> {
    let (id, limit) = (job.harness.id, MAX_TRANSCRIPT_BYTES >> 20);
    let run = async {
        Ok(match transcript.run(environment, command).await? {
            Some(Exit { code, note }) => End::Exited { code, note },
            None => End::CutShort(format!("{id} wrote over {limit} MiB, and was ended.")),
        })
    };
    turn::watch(id, transcript, run).await
}
