//! `dynocap clone` and `dynocap task start`.

use std::ffi::{OsStr, OsString};

use dynocap_client::{Client, Origin, Preview, ProjectSource, Report};
use dynocap_proto::v1::{CreateSandboxRequest, Sandbox};

use crate::context::Context;
use crate::error::Result;
use crate::interrupt::interruptible;
use crate::options::machine::MachineOptions;
use crate::options::new_name;
use crate::options::source::SourceOptions;
use crate::output::sandbox::started;
use crate::output::{count, json, lossy, note, print, safe, warn};

/// Import a directory or a Git URL into a new sandbox
#[derive(clap::Args)]
#[command(after_help = "\
Uncommitted changes come in, and the source is only read. Ignored files stay out, and so do
untracked files that look like secrets, such as .env.

Without --runtime, a directory's files choose: package.json gives node:24; pyproject.toml, uv.lock,
requirements.txt, setup.py or Pipfile python:3.14; go.mod go:1.27; all else, and a URL, shell:1.

Examples:
  dynocap clone . demo
  dynocap clone . demo --network filtered --ttl 3600 --include .env.test
  dynocap clone . --dry-run
  dynocap clone https://git.example.com/team/app.git fix --ref v2 --runtime node:24")]
pub struct Args {
    /// A directory, or an HTTPS or SSH Git URL
    source: OsString,
    /// A name for the sandbox
    #[arg(value_parser = new_name, required_unless_present = "dry_run")]
    name: Option<String>,
    #[command(flatten)]
    options: Options,
}

/// The same as `clone`, with the name optional
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dynocap task start . --json
  dynocap task start ../app --name demo")]
pub struct TaskArgs {
    /// A directory, or an HTTPS or SSH Git URL
    source: OsString,
    /// A name for the sandbox
    #[arg(long, value_parser = new_name)]
    name: Option<String>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    machine: MachineOptions,
    #[command(flatten)]
    import: SourceOptions,
    /// List the files that would come in, and start nothing
    #[arg(long)]
    dry_run: bool,
}

impl TaskArgs {
    pub async fn run(self, context: &Context) -> Result {
        Args { source: self.source, name: self.name, options: self.options }.run(context).await
    }
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        let plan = self.options.plan(&self.source, self.name, context)?;
        let client = context.client().await?;
        if plan.dry_run {
            return interruptible(plan.preview(context, &client)).await;
        }
        let task = interruptible(plan.create(context, &client)).await?;
        context.print(json::Started::new(&task, None), || started(&task))
    }
}

/// A clone whose arguments have passed every check that needs no daemon.
pub struct Plan {
    pub request: CreateSandboxRequest,
    pub project: ProjectSource,
    pub dry_run: bool,
}

impl Options {
    pub fn plan(self, source: &OsStr, name: Option<String>, context: &Context) -> Result<Plan> {
        let Self { machine, import, dry_run } = self;
        let request = machine.request(name, context)?;
        Ok(Plan { request, project: import.project(source)?, dry_run })
    }
}

impl Plan {
    pub async fn create(self, context: &Context, client: &Client) -> Result<Sandbox> {
        let (Self { request, project, .. }, home) = (self, context.home()?);
        let create =
            async |report: Report<'_>| client.create_task(request, project, &home, report).await;
        context.progress().call(create).await
    }

    /// Prints the files that the task would get, and its runtime.
    pub async fn preview(self, context: &Context, client: &Client) -> Result {
        let (Self { request, project, .. }, home) = (self, context.home()?);
        let is_fetched = matches!(project.origin, Origin::Url(_));
        let preview = async |report: Report<'_>| client.preview_task(project, &home, report).await;
        let Preview { paths, warnings, runtime: chosen } = context.progress().call(preview).await?;
        warnings.iter().for_each(|warning| warn(warning));
        let mut runtime = request.runtime.unwrap_or_default().name;
        if runtime.is_empty() {
            runtime = chosen;
        }
        if runtime.is_empty() {
            let has = |name: &str| !is_fetched && paths.iter().any(|path| path == name);
            runtime = dynocap_runtime::detect(has).to_string();
        }

        if context.json {
            let paths = paths.iter().map(|path| lossy(path)).collect();
            return print(json::line(&json::Preview { runtime, paths }));
        }
        if !paths.is_empty() {
            print(paths.iter().map(safe::line).collect::<Vec<_>>().join("\n"))?;
        }
        let files = count(paths.len() as u64, "file");
        note(format!("Would import {files} and use {}.", safe::line(runtime)));
        Ok(())
    }
}
