//! Runs a job's setup and notes what it left, or takes both over from an earlier job.

use std::collections::BTreeMap;
use std::time::Instant;

use dynocap_harness::tail;

use super::observation::Links;
use super::{Execution, facts, millis, observation, skills};
use crate::dyno::Check;
use crate::evidence::{Cause, CommandResult, JobError};
use crate::plan::SetupStep;
use crate::replay::LIST_INSTRUCTIONS;
use crate::run::site::capture::run_internal;
use crate::run::site::{Command, FinishedSetup, SiteError};
use crate::text::with_hint;

impl Execution<'_> {
    pub(super) async fn run_setup(&mut self) -> Result<FinishedSetup, JobError> {
        let Self { job, environment, .. } = *self;
        for step in &job.setup {
            self.set_up(step).await?;
        }
        let list_instructions = async {
            if environment.replay_session().is_none() {
                return Ok(String::new());
            }
            let list =
                Command { sees_project: true, ..Command::internal_script(LIST_INSTRUCTIONS, &[]) };
            run_internal(environment, list).await
        };
        let instructions;
        (instructions, self.links, self.evidence.skills) = tokio::try_join!(
            list_instructions,
            observation::prepare(job, environment),
            skills::gather(job, environment),
        )?;
        if let Some(replay_session) = environment.replay_session() {
            replay_session.note_instructions(&instructions)?;
        }
        let baselines =
            job.spec.leaf_checks().filter(|check| matches!(check, Check::ArtifactUnchanged(_)));
        self.evidence.files_before = facts::gather(environment, baselines).await?;
        Ok(FinishedSetup {
            results: self.evidence.setup.clone(),
            instructions,
            links: self.links.0.clone(),
            skills: self.evidence.skills.clone(),
            files: self.evidence.files_before.clone(),
            duration: self.started.elapsed(),
        })
    }

    /// Has the same effects as [`Self::run_setup`], in an environment where `setup` has run.
    pub(super) fn adopt_setup(&mut self, setup: &FinishedSetup) -> Result<(), JobError> {
        let FinishedSetup { results, instructions, links, skills, files, duration: _ } =
            setup.clone();
        self.evidence.setup = results;
        if let Some(replay_session) = self.environment.replay_session() {
            replay_session.note_instructions(&instructions)?;
        }
        (self.links, self.evidence.skills, self.evidence.files_before) =
            (Links(links), skills, files);
        Ok(())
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
                let tar = self.context.archives.open(archive).map_err(SiteError::from)?;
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
}
