//! Runs the harness for a job, turn by turn, while the job's mocks answer.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use dynocap_harness::{HarnessId, Launch, LaunchRequest, version_in};

use super::mcp::McpMocks;
use super::turn::Session;
use super::{Execution, http, skills};
use crate::evidence::{Cause, JobError, Phase};
use crate::run::site::capture::Capture;
use crate::run::site::{Command, SiteError};

/// The time limit of a probe is long, because an emulated guest starts a large program slowly.
const PROBE_LIMIT: Duration = Duration::from_secs(120);

/// Caches each harness's version, so that a run asks for the version once.
#[derive(Default)]
pub struct Versions(Mutex<HashMap<HarnessId, Option<String>>>);

impl Execution<'_> {
    pub(super) async fn run_harness(&mut self, transcript: &Capture) -> Result<(), JobError> {
        let Self { job, environment, handlers, mocks, traffic, .. } = *self;
        let (id, harness, layout) =
            (job.harness.id, job.harness.id.harness(), environment.layout());
        if job.spec.cli_mocks.contains_key(harness.executable) {
            let message =
                format!("`{}` is the harness itself, and cannot be mocked.", harness.executable);
            return Err(JobError::new(Cause::Mock, message));
        }
        let mut base = Command { argv: vec![layout.harness_program.clone()], ..Command::default() };
        base.env.extend([&layout.harness_env, &job.spec.env].into_iter().flat_map(Clone::clone));
        let (mock_env, version) =
            tokio::try_join!(mocks.install(Phase::Harness), self.version(&base))?;
        let mut launch = harness.launch(&LaunchRequest {
            config: &job.harness,
            version: version.as_deref(),
            prompt: &job.prompt(),
            work_dir: &layout.work_dir,
            timeout_seconds: job.timeout_seconds,
            mock_env: &mock_env,
        });
        if job.question.is_some() {
            id.remove_tools(&mut launch);
        }
        let sessions = format!("{}/sessions", layout.scratch_dir);
        if job.spec.user.is_some() && !id.keep_session(&sessions, &mut launch) {
            let message =
                format!("{id} cannot take a `user`. Use claude-code, codex, opencode or pi.");
            return Err(JobError::new(Cause::Harness, message));
        }
        let mcp = McpMocks::start(job, environment).await?;
        if let Some(mcp) = &mcp {
            mcp.connect(job, environment, &mut launch).await?;
        }
        let Launch { arguments, env, stdin } = launch;
        base.env.extend(env.into_iter().chain(job.spec.env.clone()));

        let watch = http::start(job, environment).await?;
        let mut command = Command { stdin: stdin.into(), is_agent: true, ..base.clone() };
        command
            .argv
            .extend([arguments, layout.harness_arguments.clone(), skills::arguments(job)].concat());
        command.env.extend(mock_env.into_iter().chain(watch.iter().flat_map(|it| it.env.clone())));
        let servers = mcp.as_ref().map(|mcp| mcp.servers.clone()).unwrap_or_default();
        self.mcp = mcp;
        let session = Session { version, base, servers, transcript };
        let turns = mocks.serve(Phase::Harness, self.converse(&session, command));
        let (served, mut faults) = http::serve(watch, handlers, traffic, turns).await?;
        let (ended, cli_faults) = served?;
        faults.extend(cli_faults);
        if let Some(mcp) = self.mcp.take() {
            let run = self.evidence.harness.as_ref().filter(|_| ended.is_ok());
            let (log, mcp_faults) = mcp.finish(run.map(|run| &run.conversation));
            self.evidence.mcp = Some(log);
            faults.extend(mcp_faults);
        }
        match ended {
            Err(error) if error.cause == Cause::Infrastructure => Err(error),
            _ if !faults.is_empty() => Err(JobError { cause: Cause::Mock, diagnostics: faults }),
            ended => ended,
        }
    }

    /// Runs the turn for the prompt, and then a turn for each message of the scenario's `user`.
    async fn converse(&mut self, session: &Session<'_>, first: Command) -> Result<(), JobError> {
        let id = self.job.harness.id;
        self.turn(session, first.clone(), self.job.prompt()).await?;
        while !self.mocks.has_failed()
            && let Some(message) = self.next_message().await?
        {
            self.check_budget()?;
            let run = self.evidence.harness.as_ref();
            let resume =
                run.and_then(|run| id.resume_arguments(&run.transcript)).ok_or_else(|| {
                    JobError::new(
                        Cause::Harness,
                        format!("{id} named no session for the next turn."),
                    )
                })?;
            let argv = [first.argv.clone(), resume].concat();
            let command = Command { argv, stdin: message.clone().into(), ..first.clone() };
            self.turn(session, command, message).await?;
        }
        Ok(())
    }

    async fn version(&self, base: &Command) -> Result<Option<String>, SiteError> {
        let (id, versions) = (self.job.harness.id, &self.context.versions.0);
        let known = versions.lock().unwrap().get(&id).cloned();
        let version = match known {
            Some(version) => version,
            None => version_in(&self.probe(base, &["--version"]).await?),
        };
        versions.lock().unwrap().insert(id, version.clone());
        Ok(version)
    }

    /// Runs the harness with `arguments` and returns its stdout. The result is empty if the harness
    /// fails or times out.
    pub(super) async fn probe(
        &self,
        base: &Command,
        arguments: &[&str],
    ) -> Result<String, SiteError> {
        let (mut command, capture) = (base.clone(), Capture::new(1 << 20));
        command.argv.extend(arguments.iter().map(|&argument| argument.to_owned()));
        let exit = tokio::time::timeout(PROBE_LIMIT, capture.run(self.environment, command))
            .await
            .unwrap_or(Ok(None))?;
        Ok(exit.filter(|exit| exit.code == 0).map(|_| capture.stdout()).unwrap_or_default())
    }
}
