//! The tools. The doc comments on the tool methods are the descriptions that the model reads.

use std::ffi::OsString;

use dynocap_proto::v1::{Kind, NetworkMode, Sandbox};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::{tool, tool_router};
use serde_json::{Value, json};

use super::arguments::{self, Machine, Network};
use super::command::{CommandLine, answer};
use super::guest::Guest;
use super::policy::CREATOR;
use super::server::{Answer, Server};
use crate::commands::{clone, finish, ls, rm, run};
use crate::error::{Error, Result};
use crate::output::sandbox;

/// A result can have thousands of sensitive paths. `review.txt` lists them all.
const MAX_SENSITIVE_PATHS: usize = 100;

#[tool_router(vis = "pub")]
impl Server {
    /// Copies a project into /workspace in a new sandbox, called a task. Give projectPath or
    /// repositoryUrl. The first use of a runtime downloads it, which can take a few minutes.
    #[tool(annotations(destructive_hint = false))]
    async fn dynocap_task_start(
        &self,
        Parameters(start): Parameters<arguments::Start>,
    ) -> Result<Answer> {
        let source: OsString = match (start.project_path, start.repository_url) {
            (Some(path), None) => self.policy.project(&path)?.into(),
            (None, Some(url)) => self.policy.repository(url)?.into(),
            _ => {
                let problem = "A task needs projectPath or repositoryUrl, and not both.";
                return Err(Error::usage(
                    problem,
                    "For a sandbox with no project, use dynocap_run.",
                ));
            }
        };
        self.policy.check_include(&start.include)?;
        let line = self.machine(start.machine)?.option("include", start.include);
        let line = line.option("ref", start.reference).option("exclude", start.exclude);
        answer(line.operand(source).parse::<clone::TaskArgs>()?.run(&self.context)).await
    }

    /// Runs a command in a task, and returns its exit code and output. Long output keeps its head
    /// and tail. Files and background processes stay for later commands.
    #[tool]
    async fn dynocap_task_exec(
        &self,
        Parameters(exec): Parameters<arguments::Exec>,
    ) -> Result<Answer> {
        self.guest(&exec.name).await?.exec(exec).await.map(Answer)
    }

    /// Returns a task's changes so far as a Git patch. A long patch keeps its head and tail.
    #[tool(annotations(read_only_hint = true))]
    async fn dynocap_diff(&self, Parameters(diff): Parameters<arguments::Diff>) -> Result<Answer> {
        self.guest(&diff.name).await?.diff().await.map(Answer)
    }

    /// Saves a task's changes as a verified patch, and discards its sandbox. The project is not
    /// changed: tell the user the applyCommand, and any sensitivePaths to read first.
    #[tool(annotations(destructive_hint = false, idempotent_hint = true))]
    async fn dynocap_task_finish(
        &self,
        Parameters(finish): Parameters<arguments::Finish>,
    ) -> Result<Answer> {
        let id = self.guest(&finish.id).await?.id;
        let options =
            CommandLine::default().flag("force", finish.force).option("keep", finish.keep);
        let command: finish::Args = options.operand(id).parse()?;
        let Answer(mut result) = answer(command.run(&self.context)).await?;
        if let Value::Array(paths) = &mut result["sensitivePaths"]
            && paths.len() > MAX_SENSITIVE_PATHS
        {
            let left_out = paths.drain(MAX_SENSITIVE_PATHS..).len();
            result["sensitivePathsLeftOut"] = left_out.into();
        }
        Ok(Answer(result))
    }

    /// Reads a file in a sandbox, 32 KiB at a time. Content that is not text comes as base64.
    #[tool(annotations(read_only_hint = true))]
    async fn dynocap_read_file(
        &self,
        Parameters(read): Parameters<arguments::Read>,
    ) -> Result<Answer> {
        self.guest(&read.name).await?.read(read.path, read.offset).await.map(Answer)
    }

    /// Writes a whole file in a sandbox, and makes its directory if need be.
    #[tool(annotations(idempotent_hint = true))]
    async fn dynocap_write_file(
        &self,
        Parameters(write): Parameters<arguments::Write>,
    ) -> Result<Answer> {
        self.guest(&write.name).await?.write(write).await.map(Answer)
    }

    /// Lists the tasks, raw sandboxes and kept results that these tools may use.
    #[tool(annotations(read_only_hint = true))]
    async fn dynocap_ls(&self) -> Result<Answer> {
        self.list(|_| true).await
    }

    /// Lists the raw sandboxes that these tools may use.
    #[tool(annotations(read_only_hint = true))]
    async fn dynocap_ps(&self) -> Result<Answer> {
        self.list(|it| it.kind() == Kind::Raw).await
    }

    /// Removes a sandbox and releases its name. A finished task's result stays unless it is purged.
    #[tool]
    async fn dynocap_rm(
        &self,
        Parameters(remove): Parameters<arguments::Remove>,
    ) -> Result<Answer> {
        self.remove(remove.target, remove.purge).await
    }

    /// Starts a raw sandbox, which has no project and gives no patch. Its runtime is shell:1 unless
    /// another is named.
    #[tool(annotations(destructive_hint = false))]
    async fn dynocap_run(&self, Parameters(machine): Parameters<Machine>) -> Result<Answer> {
        answer(self.machine(machine)?.parse::<run::Args>()?.run(&self.context)).await
    }

    /// The same as dynocap_task_exec, for a raw sandbox.
    #[tool]
    async fn dynocap_exec(&self, exec: Parameters<arguments::Exec>) -> Result<Answer> {
        self.dynocap_task_exec(exec).await
    }

    /// Removes a raw sandbox. One that runs needs force.
    #[tool]
    async fn dynocap_destroy(
        &self,
        Parameters(target): Parameters<arguments::Target>,
    ) -> Result<Answer> {
        self.remove(target, false).await
    }
}

impl Server {
    /// Looks up a sandbox and checks the policy. Every tool gets its sandbox here, so no tool can
    /// skip the check.
    async fn guest(&self, name: &str) -> Result<Guest> {
        let client = self.context.client().await?;
        let found = client.get_sandbox(name).await?;
        self.policy.check_sandbox(&found)?;
        Ok(Guest { client, id: found.id })
    }

    fn machine(&self, machine: Machine) -> Result<CommandLine> {
        let network = match machine.network {
            None | Some(Network::None) => NetworkMode::None,
            Some(Network::Filtered) => NetworkMode::Filtered,
            Some(Network::Nat) => NetworkMode::Nat,
        };
        self.policy.check_network(network)?;
        let listed = machine.runtimes.into_iter().map(|it| format!("{}:{}", it.name, it.version));
        Ok(CommandLine::default()
            .option("creator", [CREATOR])
            .option("name", machine.name)
            .option("runtime", machine.runtime.into_iter().chain(listed))
            .option("network", sandbox::network_mode(network))
            .option("ttl", machine.ttl_seconds)
            .option("cpus", machine.cpus)
            .option("memory", machine.memory_mib)
            .option("backend", [sandbox::backend_name(self.policy.backend).unwrap_or_default()]))
    }

    async fn list(&self, is_wanted: impl Fn(&Sandbox) -> bool) -> Result<Answer> {
        let all = self.context.client().await?.list_sandboxes().await?;
        let listed = all.iter().filter(|it| is_wanted(it) && self.policy.check_sandbox(it).is_ok());
        Ok(Answer(json!({"sandboxes": listed.map(ls::to_json).collect::<Value>()})))
    }

    async fn remove(&self, target: arguments::Target, purge: bool) -> Result<Answer> {
        let id = self.guest(&target.name).await?.id;
        let line =
            CommandLine::default().flag("force", target.force).flag("purge", purge).operand(id);
        answer(line.parse::<rm::Args>()?.run(&self.context)).await
    }
}
