//! `dynobox run`.

use std::collections::HashMap;
use std::env;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::value_parser;
use dynobox_runner::dyno::{MAX_TIMEOUT_SECONDS, Machine, load};
use dynobox_runner::plan::{MAX_ITERATIONS, Plan, Selection};
use dynobox_runner::report::upload::describe_git;
use dynobox_runner::report::{Detail, validate};
use dynobox_runner::run::executor::Executor;
use dynobox_runner::run::regrade::EvidenceWriter;
use dynobox_runner::run::site::{Host, SandboxOptions, Sandboxes, Site};
use dynobox_runner::run::{RunOptions, run};
use dynobox_runner::text::{note, relative};
use dynocap_client::Home;
use dynocap_harness::{HarnessId, PermissionMode};

use super::files::Search;
use super::fleet::{ALWAYS_SANDBOXED, FOR_WORKERS, FleetArgs, NETWORK_FLAGS};
use super::recording::Recording;
use super::reporting::{Reporting, outcome, output_file};
use super::saving::Saving;
use super::{CommandError, Outcome};
use crate::options::machine::BackendOption;
use crate::options::network::NetworkOptions;
use crate::options::source::git_settings;

pub const NETWORK_HELP: &str =
    "What a job may reach [default: filtered, which is its model, registries and endpoints]";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    search: Search,
    /// Run these harnesses: claude-code, codex, opencode, pi, cursor, antigravity
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    harness: Vec<HarnessId>,
    /// The model for each --harness, by position
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    model: Vec<String>,
    /// `dangerous` lifts each harness's own limits; `default` does not
    #[arg(long, value_name = "MODE")]
    permission_mode: Option<PermissionMode>,
    /// Run only scenarios whose name or id matches; `*` and `?` are wildcards
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    scenario: Vec<String>,
    /// Run each scenario this many times with each harness
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = value_parser!(u32).range(1..=i64::from(MAX_ITERATIONS)))]
    iterations: u32,
    /// Run this many scenarios side by side [default: 1; on a fleet, every job at once]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..))]
    jobs: Option<u16>,
    /// The limit for each job [default: the dyno's, else 1800]
    #[arg(long, value_name = "SECONDS", value_parser = crate::options::seconds(1..=MAX_TIMEOUT_SECONDS))]
    timeout: Option<u32>,
    /// Start no more jobs once one has failed, or a threshold is out of reach
    #[arg(long)]
    fail_fast: bool,
    #[command(flatten)]
    reporting: Reporting,
    /// Keep every job's evidence in this file, for `dynobox regrade`
    #[arg(long, value_name = "FILE", value_parser = output_file)]
    evidence: Option<PathBuf>,
    /// Where jobs run
    #[arg(long, value_name = "PLACE", default_value = "sandbox")]
    isolation: Isolation,
    /// A harness's executable, in place of the one on PATH
    #[arg(long, value_name = "[ID=]PATH")]
    harness_path: Vec<String>,
    /// Upload a summary to the dashboard, or to DYNOBOX_UPLOAD_URL
    #[arg(long)]
    save_run: bool,
    #[command(flatten)]
    recording: Recording,
    #[command(flatten, next_help_heading = "Sandbox options")]
    sandbox: SandboxArgs,
    #[command(flatten)]
    backend: BackendOption,
    #[command(flatten, next_help_heading = "Fleet options")]
    fleet: FleetArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Isolation {
    /// Each in a sandbox of its own
    Sandbox,
    /// In temporary directories on this machine, with your logins and no isolation
    Host,
}

#[derive(Default, PartialEq, clap::Args)]
#[command(mut_arg("network", |arg| arg.help(NETWORK_HELP)))]
struct SandboxArgs {
    /// Run the sandboxes on this saved host or address, or `local` [default: $DYNOCAP_HOST]
    #[arg(long, value_name = "HOST")]
    host: Option<String>,
    /// The runtime [default: the dyno's, else node:24]
    #[arg(long, value_name = "NAME:VERSION")]
    runtime: Option<String>,
    /// Add a conda-forge package to the runtime
    #[arg(long = "with", value_name = "PACKAGE")]
    packages: Vec<String>,
    /// Memory in MiB [default: the dyno's, else 2048]
    #[arg(long, value_name = "MB", value_parser = value_parser!(u32).range(256..=262_144))]
    memory: Option<u32>,
    #[command(flatten)]
    network: NetworkOptions,
    /// A harness's settings file, or a directory of its settings
    #[arg(long, value_name = "[ID=]PATH")]
    harness_config: Vec<String>,
    /// Let the agent read the dyno's project, and so its own assertions
    #[arg(long)]
    share_project: bool,
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        // Git is asked before any report is written, because a report would make the worktree
        // dirty.
        let git = if self.save_run { describe_git().await } else { None };
        self.reporting.begin()?;
        self.check()?;
        let mut saving = if self.save_run { Some(Saving::prepare(git).await?) } else { None };
        let cwd = env::current_dir()?;
        let found = self.search.find()?;
        let paths = [found.files, found.unreadable].concat();
        if paths.is_empty() {
            return Err(self.search.stop("No dyno files were found. `dynobox init` writes one."));
        }
        let files = load(paths, &cwd).await;
        validate::warnings(&files);
        validate::errors("run", &files);
        let config_errors = files.iter().filter(|file| file.dyno.is_err()).count();
        if config_errors == files.len() {
            return self.reporting.nothing_loaded(&files);
        }
        let plan = Plan::new(&files, &self.selection(), &cwd)?;
        let secrets = Vec::from_iter(plan.omitted.secrets.iter().map(|s| relative(s, &cwd)));
        if !secrets.is_empty() {
            note(&format!("Left out of the skill, as possible secrets: {}", secrets.join(", ")));
        }
        let site: Box<dyn Executor> =
            match self.fleet.connect(&plan, self.sandbox.share_project).await? {
                Some(fleet) => Box::new(fleet),
                None => Box::new(self.site(&plan).await?),
            };

        let detail = self.search.detail();
        let mut reporters = self.reporting.reporters(detail, found.config, &files);
        if let Some(path) = &self.evidence {
            reporters.0.push(Box::new(EvidenceWriter::new(
                path,
                &files,
                self.selection(),
                &plan,
                &cwd,
            )?));
        }
        reporters.0.extend(saving.as_mut().map(|to| to.reporter(&self.search.path, &files)));
        let options = RunOptions {
            scenarios_at_once: self.jobs.unwrap_or(1).into(),
            backlog: self.fleet.backlog(self.fail_fast).filter(|_| self.jobs.is_none()),
            debug: detail == Detail::Debug,
            fail_fast: self.fail_fast,
            config_errors,
        };
        let reported = run(&plan, &*site, &options, &mut reporters).await;
        if let Some(saving) = saving {
            saving.finish().await;
        }
        outcome(reported)
    }

    fn check(&self) -> Result<(), CommandError> {
        let models = &self.model;
        if (!models.is_empty() && models.len() != self.harness.len())
            || models.iter().any(|m| m.trim().is_empty())
        {
            return Err("--model takes one model for each --harness, in the same order.".into());
        }
        if self.isolation == Isolation::Host && self.sandbox != SandboxArgs::default() {
            return Err("--isolation host uses no sandbox, so it takes no sandbox options.".into());
        }
        if self.isolation == Isolation::Host && self.recording.is_chosen() {
            return Err("--record and --replay need a sandbox, which sees every request. Leave out --isolation host.".into());
        }
        self.fleet.refuse(&[
            (
                self.recording.is_chosen(),
                "--record or --replay",
                "A worker cannot reach the recordings.",
            ),
            (self.isolation == Isolation::Host, "--isolation host", ALWAYS_SANDBOXED),
            (!self.harness_path.is_empty(), "--harness-path", FOR_WORKERS),
            (!self.sandbox.harness_config.is_empty(), "--harness-config", FOR_WORKERS),
            (self.sandbox.network != NetworkOptions::default(), NETWORK_FLAGS, FOR_WORKERS),
            (self.backend.is_from_flag(), "--backend", FOR_WORKERS),
            (self.sandbox.host.is_some(), "--host", "A worker uses the daemon beside it."),
        ])
    }

    fn selection(&self) -> Selection {
        let SandboxArgs { runtime, packages, memory, share_project, .. } = &self.sandbox;
        Selection {
            harnesses: self.harness.clone(),
            models: self.model.iter().map(|model| model.trim().into()).collect(),
            permission_mode: self.permission_mode,
            patterns: self.scenario.clone(),
            iterations: self.iterations,
            timeout_seconds: self.timeout,
            threshold: self.reporting.threshold,
            machine: Machine {
                runtime: runtime.clone(),
                packages: packages.clone(),
                memory_mib: *memory,
                root: None,
                sudo: None,
            },
            share_project: *share_project,
            wants_patch: self.reporting.wants_patch() || self.evidence.is_some(),
            secrets: self.sandbox.network.secret_values(),
        }
    }

    async fn site(&self, plan: &Plan) -> Result<Box<dyn Site>, CommandError> {
        let jobs = plan.jobs.iter().map(|job| &**job);
        let harness_paths = per_harness("--harness-path", &self.harness_path, plan)?;
        if self.isolation == Isolation::Host {
            return Ok(Box::new(Host::new(jobs, &harness_paths)?));
        }
        let home = Home::locate(None)?;
        let network = self.recording.network(&self.sandbox.network)?;
        let options = SandboxOptions {
            host: dynocap_client::Host::choose(self.sandbox.host.as_deref(), &home)?,
            backend: self.backend.chosen(),
            network,
            git_settings: git_settings(&env::current_dir()?),
            share_project: self.sandbox.share_project,
            harness_paths,
            harness_configs: per_harness("--harness-config", &self.sandbox.harness_config, plan)?,
            dynobox: env::current_exe().ok(),
            recordings: self.recording.open(plan)?.map(Into::into),
            use_logins: true,
        };
        let notify = |step: &str| {
            if io::stderr().is_terminal() {
                note(step);
            }
        };
        Ok(Box::new(Sandboxes::new(jobs, options, &home, &notify).await?))
    }
}

/// Reads `ID=PATH`, or a bare `PATH` where the run has one harness.
fn per_harness(
    flag: &str,
    values: &[String],
    plan: &Plan,
) -> Result<HashMap<HarnessId, PathBuf>, CommandError> {
    let first = plan.jobs[0].harness.id;
    let read = |value: &String| match value
        .split_once('=')
        .and_then(|(id, path)| Some((id.parse().ok()?, path)))
    {
        Some((id, path)) => Ok((id, path.into())),
        None if plan.jobs.iter().all(|job| job.harness.id == first) => Ok((first, value.into())),
        None => Err(format!("This run has several harnesses, so write {flag} ID=PATH.").into()),
    };
    values.iter().map(read).collect()
}
