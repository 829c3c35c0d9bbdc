//! Runs one job in its environment, and gathers the job's evidence.

mod bodies;
mod capture;
mod cli_mocks;
mod error;
mod facts;
mod handler;
mod harness;
mod http;
mod mcp;
mod observation;
mod patch;
pub(super) mod question;
mod skills;
mod system;
mod turn;
mod user;
mod verify;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use dynocap_client::layer::Notify;
use dynocap_harness::tail;

pub use error::HandlerError;
pub(crate) use facts::MAX_TEXT_BYTES;
pub use handler::{Answer, Callback, rename};
pub use harness::Versions;

use crate::dyno::Check;
use crate::evidence::{Cause, CommandResult, JobError, JobEvidence, Phase};
use crate::plan::{Archives, Job, SetupStep};
use crate::replay::LIST_INSTRUCTIONS;
use crate::run::budget::Budget;
use crate::run::site::{Command, JobEnvironment, Site};
use crate::text::with_hint;
use capture::Capture;
use cli_mocks::CliMocks;
use handler::Handlers;
use observation::Links;
use patch::Baseline;

/// The most bytes to keep of each output stream of a setup or verify command.
const MAX_OUTPUT_BYTES: usize = 16 << 20;
const NOT_FOUND: i32 = 127;
/// How long the output that shows a skill's load may trail the harness's next request.
const OUTPUT_LAG: Duration = Duration::from_secs(3);

/// The resources of the run that a job needs: archives, handlers and progress callbacks.
pub struct Context<'a> {
    pub archives: &'a Archives,
    pub script: Option<&'a dyn Callback>,
    pub versions: &'a Versions,
    pub on_phase: &'a (dyn Fn(Phase) + Sync),
    pub notify: Notify<'a>,
    /// `None` if nothing limits the job while it runs.
    pub budget: Option<&'a Budget>,
}

/// Runs a job and returns its evidence. If the job's environment opened, the environment is
/// returned too, and the caller must close it.
pub async fn execute(
    job: &Job,
    site: &dyn Site,
    context: &Context<'_>,
) -> (JobEvidence, Option<Box<dyn JobEnvironment>>) {
    let (mut evidence, started) = (JobEvidence::default(), Instant::now());
    let opened = match site.open(job, context.notify).await {
        Ok(environment) => environment,
        Err(error) => {
            (evidence.error, evidence.timing.setup_ms) = (Some(error), millis(started));
            return (evidence, None);
        }
    };
    let environment = &*opened;
    let handlers = Handlers { job, environment, script: context.script };
    let mocks = CliMocks::new(&handlers);
    let mut execution = Execution {
        job,
        site,
        environment,
        context,
        is_answered: &Cell::new(false),
        handlers: &handlers,
        mocks: &mocks,
        evidence,
        started,
        baseline: None,
        links: Links::default(),
    };
    let limit = Duration::from_secs(job.timeout_seconds.into());
    let transcript = Capture::new(turn::MAX_TRANSCRIPT_BYTES);
    let ended = tokio::time::timeout(limit, execution.run_with_replay(&transcript)).await;

    let phase = execution.evidence.timing.reached;
    if phase == Phase::Harness {
        execution.add_unfinished(&transcript);
    }
    execution.enter(phase);
    execution.keep_patch().await;
    let Execution { mut evidence, links, .. } = execution;
    evidence.mock_calls = mocks.into_calls();
    evidence.audit = environment.audit().await;
    evidence.audit.iter_mut().for_each(|audit| links.add_to(audit));
    evidence.error = ended.unwrap_or_else(|_| Err(timed_out(job, phase, &transcript))).err();
    match environment.unreached().await {
        Ok(hosts) => evidence.unreached = hosts,
        Err(error) => drop(evidence.error.get_or_insert(error.into())),
    }
    if let Some(replay_session) = environment.replay_session() {
        replay_session.finish(&mut evidence).await;
    }
    (evidence, Some(opened))
}

struct Execution<'a> {
    job: &'a Job,
    site: &'a dyn Site,
    environment: &'a dyn JobEnvironment,
    context: &'a Context<'a>,
    /// Whether the harness has loaded the skill at which the job stops.
    is_answered: &'a Cell<bool>,
    handlers: &'a Handlers<'a>,
    mocks: &'a CliMocks<'a>,
    evidence: JobEvidence,
    /// The start of the current phase.
    started: Instant,
    baseline: Option<Baseline>,
    links: Links,
}

impl<'a> Execution<'a> {
    /// Runs the job, and stops as soon as a replay departs from its recording or recording fails.
    async fn run_with_replay(&mut self, transcript: &Capture) -> Result<(), JobError> {
        let Some(replay_session) = self.environment.replay_session() else {
            return self.run(transcript).await;
        };
        let (stops_early, is_answered) = (self.job.spec.stops_at_skill.is_some(), self.is_answered);
        let fault = async {
            let fault = replay_session.fault().await;
            // The recording of a job that stopped early lacks the requests after the skill's load.
            if stops_early {
                tokio::time::sleep(OUTPUT_LAG).await;
            }
            if is_answered.get() { std::future::pending().await } else { fault }
        };
        tokio::select! {
            ended = self.run(transcript) => ended,
            fault = fault => Err(fault),
        }
    }

    async fn run(&mut self, transcript: &Capture) -> Result<(), JobError> {
        let (job, environment) = (self.job, self.environment);
        self.enter(Phase::Setup);
        for step in &job.setup {
            self.set_up(step).await?;
        }
        if let Some(replay_session) = environment.replay_session() {
            let list =
                Command { sees_project: true, ..Command::internal_script(LIST_INSTRUCTIONS, &[]) };
            replay_session.note_instructions(&capture::run_internal(environment, list).await?)?;
        }
        self.links = observation::prepare(job, environment).await?;
        self.evidence.skills = skills::gather(job, environment).await?;
        let baselines =
            job.spec.leaf_checks().filter(|check| matches!(check, Check::ArtifactUnchanged(_)));
        self.evidence.files_before = facts::gather(environment, baselines).await?;
        let system = self.note_system().await?;
        if job.wants_patch {
            self.baseline = Some(Baseline::take(environment).await);
        }

        self.enter(Phase::Harness);
        self.run_harness(transcript).await?;

        self.enter(Phase::Assertions);
        self.gather_results(system).await
    }

    /// Collects the agent's changes once. This is called before the verify commands, which could
    /// add changes, and again at the end of a job.
    async fn keep_patch(&mut self) {
        if let (Some(baseline), None) = (&self.baseline, &self.evidence.patch) {
            self.evidence.patch = Some(baseline.patch(self.environment).await);
        }
    }

    fn enter(&mut self, phase: Phase) {
        let timing = &mut self.evidence.timing;
        *match timing.reached {
            Phase::Starting | Phase::Setup => &mut timing.setup_ms,
            Phase::Harness => &mut timing.harness_ms,
            Phase::Assertions => &mut timing.assertions_ms,
        } += millis(self.started);
        (timing.reached, self.started) = (phase, Instant::now());
        (self.context.on_phase)(phase);
    }

    async fn set_up(&mut self, step: &SetupStep) -> Result<(), JobError> {
        let result = match step {
            SetupStep::Run(command) => self.shell(command, &BTreeMap::new()).await?.0,
            SetupStep::Unreadable { label, reason } => CommandResult {
                command: label.clone(),
                exit_code: 1,
                stderr: reason.clone(),
                ..CommandResult::default()
            },
            SetupStep::Copy { label, archive } => {
                let started = Instant::now();
                let tar = self
                    .context
                    .archives
                    .open(archive)
                    .map_err(crate::run::site::SiteError::from)?;
                let failure =
                    self.environment.unpack(tar, &self.environment.layout().work_dir).await.err();
                CommandResult {
                    command: label.clone(),
                    exit_code: failure.is_some().into(),
                    stderr: failure.map(with_hint).unwrap_or_default(),
                    duration_ms: millis(started),
                    ..CommandResult::default()
                }
            }
        };
        self.evidence.setup.push(result.clone());
        if result.exit_code == 0 {
            return Ok(());
        }
        let output = if result.stderr.trim().is_empty() { &result.stdout } else { &result.stderr };
        let summary =
            format!("Setup command exited with code {}: {}", result.exit_code, result.command);
        let diagnostics = [summary, tail(output)].into_iter().chain(self.missing_tool(&result));
        Err(JobError {
            cause: Cause::Setup,
            diagnostics: diagnostics.filter(|d| !d.is_empty()).collect(),
        })
    }

    /// Runs a setup or verify command. Also returns whether all of the command's output was kept.
    async fn shell(
        &self,
        script: &str,
        mock_env: &BTreeMap<String, String>,
    ) -> Result<(CommandResult, bool), JobError> {
        let env = self.job.spec.env.clone().into_iter().chain(mock_env.clone()).collect();
        let command = Command { env, sees_project: true, ..Command::shell(script) };
        let (started, capture) = (Instant::now(), Capture::new(MAX_OUTPUT_BYTES));
        let exit = capture.run_to_end(self.environment, command).await?;
        let chomp = |text: String| {
            let line = text.strip_suffix('\n').map(|line| line.strip_suffix('\r').unwrap_or(line));
            line.unwrap_or(&text).to_owned()
        };
        let result = CommandResult {
            command: script.to_owned(),
            exit_code: exit.code,
            stdout: chomp(capture.stdout()),
            stderr: chomp(capture.stderr() + &exit.note),
            duration_ms: millis(started),
        };
        Ok((result, capture.is_whole()))
    }

    fn missing_tool(&self, result: &CommandResult) -> Option<String> {
        let named = result.stderr.lines().rev().find_map(|line| {
            let ends = [": command not found", ": not found", ": No such file or directory"];
            ends.iter().find_map(|end| line.strip_suffix(end))?.rsplit(": ").next()
        });
        let tool = named.map_or("A program".into(), |name| {
            format!("`{}`", name.trim_matches(['\'', '‘', '’']))
        });
        let advice = self.environment.layout().missing_tool_advice;
        (result.exit_code == NOT_FOUND).then(|| format!("{tool} was not found. {advice}"))
    }
}

fn timed_out(job: &Job, phase: Phase, transcript: &Capture) -> JobError {
    let during = match phase {
        Phase::Starting | Phase::Setup => "setup",
        Phase::Harness => "the harness's run",
        Phase::Assertions => "verification",
    };
    let limit = job.timeout_seconds;
    let reason = format!("Timed out after {limit} s, during {during}. --timeout sets the limit.");
    match phase {
        Phase::Harness => turn::timed_out(job, transcript, reason),
        _ => JobError::new(Cause::Timeout, reason),
    }
}

fn millis(since: Instant) -> u64 {
    since.elapsed().as_millis() as u64
}
