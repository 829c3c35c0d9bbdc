//! `dynocap clone` and `dynocap task start`.

mod checkout;

use std::ffi::{OsStr, OsString};

use dynocap_client::{Client, Preview};
use dynocap_proto::ErrorCode;
use dynocap_proto::v1::{CreateSandboxRequest, Sandbox, Source};
use dynocap_workspace::import::strip_userinfo;
use serde_json::json;

use self::checkout::Checkout;
use super::run::create;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::interrupt::interruptible;
use crate::options::machine::MachineOptions;
use crate::options::new_name;
use crate::options::source::{Origin, SourceOptions};
use crate::output::progress::Progress;
use crate::output::sandbox::{started, started_json};
use crate::output::{count, lossy, note, print, safe};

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
        match interruptible(plan.execute(context, &client)).await? {
            Some(task) => context.print(started_json(&task, None), || started(&task)),
            None => Ok(()),
        }
    }
}

/// A clone whose arguments have passed every check that needs no daemon.
pub struct Plan {
    pub request: CreateSandboxRequest,
    pub origin: Origin,
    pub dry_run: bool,
    import: SourceOptions,
}

impl Options {
    pub fn plan(self, source: &OsStr, name: Option<String>, context: &Context) -> Result<Plan> {
        let Self { machine, import, dry_run } = self;
        let request = machine.request(name, context)?;
        Ok(Plan { request, origin: import.origin(source)?, dry_run, import })
    }
}

impl Plan {
    /// Creates the task. A dry run prints the list of files instead, and returns `None`.
    pub async fn execute(self, context: &Context, client: &Client) -> Result<Option<Sandbox>> {
        let Self { request, origin, dry_run, import } = self;
        let mut progress = context.progress();
        let is_slow = matches!(origin, Origin::Url(_)) || client.host().is_some();
        if is_slow && !dry_run {
            refuse_taken(client, &request.name).await?;
        }
        let checkout;
        let source = match &origin {
            Origin::Directory(directory) => import.source(directory, None),
            Origin::Url(remote) => {
                // A spinner would draw over Git's prompt for a passphrase.
                progress.announce(format!("Fetching {}", strip_userinfo(&remote.url)));
                checkout = Checkout::fetch(remote, &client.scratch(&context.home()?)?).await?;
                import.source(checkout.path(), Some(remote))
            }
        };
        if dry_run {
            let runtime = request.runtime.unwrap_or_default().name;
            return preview(context, client, source, runtime, progress).await.map(|()| None);
        }
        let request = CreateSandboxRequest { source: Some(source), ..request };
        create(client, request, progress).await.map(Some)
    }
}

/// Fails early if the name is taken. The daemon would refuse the name too, but only after a fetch
/// or an upload that can take minutes.
async fn refuse_taken(client: &Client, name: &str) -> Result {
    if client.get_sandbox(name).await.is_ok() {
        return Err(Error::new(
            ErrorCode::AlreadyExists,
            format!("The name {name} is taken."),
            format!("Choose another name, or release this one with `dynocap rm {name}`."),
        ));
    }
    Ok(())
}

async fn preview(
    context: &Context,
    client: &Client,
    source: Source,
    mut runtime: String,
    mut progress: Progress,
) -> Result {
    let is_fetched = !source.fetched_from.is_empty();
    let Preview { paths, warnings, runtime: chosen } = client.preview(source).await?;
    warnings.into_iter().for_each(|warning| progress.warn(warning));
    if runtime.is_empty() {
        runtime = chosen;
    }
    if runtime.is_empty() {
        let has = |name: &str| !is_fetched && paths.iter().any(|path| path == name);
        runtime = dynocap_runtime::detect(has).to_string();
    }
    progress.finish();

    if context.json {
        let paths: Vec<_> = paths.iter().map(|path| lossy(path)).collect();
        return print(json!({"runtime": runtime, "paths": paths}));
    }
    if !paths.is_empty() {
        print(paths.iter().map(safe::line).collect::<Vec<_>>().join("\n"))?;
    }
    let files = count(paths.len() as u64, "file");
    note(format!("Would import {files} and use {}.", safe::line(runtime)));
    Ok(())
}
