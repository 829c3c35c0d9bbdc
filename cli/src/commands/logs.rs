//! `dynocap logs`.

use console::style;
use dynocap_client::LogEvent;
use dynocap_proto::v1::{ExecRecord, ReadLogRequest};
use indicatif::HumanBytes;

use crate::context::Context;
use crate::error::Result;
use crate::output::safe::{self, Controls};
use crate::output::streams::{GuestStream, Stream};
use crate::output::table::table;
use crate::output::{note, print, time};

/// Long commands are truncated, so that a script given as an argument does not fill the table.
const MAX_COMMAND_WIDTH: usize = 200;

/// Replay the output of a sandbox's commands
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dynocap logs demo             The most recent command's output
  dynocap logs demo --list      Every command, with its exit code
  dynocap logs demo --exec 0    The first command's output")]
pub struct Args {
    /// The sandbox's name or id
    name: String,
    /// List the commands instead
    #[arg(long, conflicts_with_all = ["exec", "follow"])]
    list: bool,
    /// Which command to replay, counting from 0 [default: the most recent]
    #[arg(long, value_name = "ID")]
    exec: Option<u32>,
    /// Keep printing until the command ends
    #[arg(short, long)]
    follow: bool,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        context.refuse_json("logs")?;
        let client = context.client().await?;
        if self.list {
            return list(&client.list_execs(&self.name).await?);
        }
        let request = ReadLogRequest { sandbox: self.name, index: self.exec, follow: self.follow };
        let mut log = client.read_log(request).await?;
        let mut stdout = GuestStream::new(Stream::Stdout, Controls::Drop);
        let mut stderr = GuestStream::new(Stream::Stderr, Controls::Drop);
        while let Some(event) = log.next().await? {
            match event {
                LogEvent::Stdout(bytes) => stdout.write(&bytes)?,
                LogEvent::Stderr(bytes) => stderr.write(&bytes)?,
                LogEvent::OmittedBytes(bytes) => {
                    note(format!("\n[{} of output was not kept here]", HumanBytes(bytes)));
                }
            }
        }
        Ok(())
    }
}

fn list(execs: &[ExecRecord]) -> Result {
    if execs.is_empty() {
        return print("No command has run yet.");
    }
    print(table(["ID", "EXIT", "STARTED", "TOOK", "OUTPUT", "COMMAND"], execs.iter().map(row)))
}

fn row(exec: &ExecRecord) -> [String; 6] {
    let exit = match (exec.exit_code, exec.ended_at_unix) {
        (Some(0), _) => style("0".to_owned()).green(),
        (Some(code), _) => style(code.to_string()).red(),
        (None, Some(_)) => style("stopped".to_owned()).yellow(),
        (None, None) => style("running".to_owned()).yellow(),
    };
    let took = exec.ended_at_unix.map(|end| time::duration(end - exec.started_at_unix));
    let cut = if exec.logs_truncated { " (cut)" } else { "" };
    let command = safe::command_line(&exec.argv);
    [
        exec.index.to_string(),
        exit.to_string(),
        time::ago(exec.started_at_unix),
        took.unwrap_or_else(|| "-".to_owned()),
        format!("{}{cut}", HumanBytes(exec.stdout_bytes + exec.stderr_bytes)),
        console::truncate_str(&command, MAX_COMMAND_WIDTH, "…").into_owned(),
    ]
}
