//! `dynocap exec`.

pub mod pumps;
mod session;
pub mod terminal;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStringExt;

use bytes::Bytes;
use dynocap_proto::v1;

use crate::context::Context;
use crate::error::{Error, Result};
pub use session::Session;
use terminal::TerminalOptions;

/// Run a command in a sandbox
#[derive(clap::Args)]
#[command(mut_arg("allow_clipboard", |allow| allow.requires("tty")))]
#[command(after_help = "\
The command runs directly, with no shell, and its exit code becomes this one's. A piped stdin is
passed on. The first Ctrl-C goes to the command, and the second ends it.

Examples:
  dynocap exec demo -- npm test
  dynocap exec demo --timeout 600 --env CI=1 -- sh -c 'make && make check'
  dynocap exec demo -- git apply < fix.patch
  dynocap exec demo -t --timeout 0 -- python")]
pub struct Args {
    /// The sandbox's name or id
    name: String,
    /// End the command and exit with 124 after this long. 0 is no deadline
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = crate::options::seconds(0..=u32::MAX))]
    timeout: u32,
    /// Run it on a pseudo-terminal, which joins stdout and stderr
    #[arg(short, long)]
    tty: bool,
    /// Pass stdin on even if it is a terminal
    #[arg(short, long)]
    interactive: bool,
    /// Give it an empty stdin
    #[arg(long, conflicts_with_all = ["tty", "interactive"])]
    no_input: bool,
    #[command(flatten)]
    terminal: TerminalOptions,
    #[command(flatten)]
    guest: GuestOptions,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct GuestOptions {
    /// The working directory [default: /workspace, or / in a raw sandbox]
    #[arg(long, value_name = "PATH")]
    cwd: Option<OsString>,
    /// Set an environment variable. Repeatable. Nothing is inherited from this shell
    #[arg(short, long, value_name = "KEY=VALUE")]
    env: Vec<OsString>,
    /// Who runs it: root, or in a VM any account, by name or id
    #[arg(long, value_name = "USER", default_value = "dev")]
    user: String,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result {
        context.refuse_json("exec")?;
        let start = v1::ExecStart {
            argv: self.command.into_iter().map(to_bytes).collect(),
            timeout_ms: (self.timeout > 0).then(|| u64::from(self.timeout) * 1000),
            ..self.guest.start(self.name)?
        };
        let reads_stdin =
            !self.no_input && (self.tty || self.interactive || !io::stdin().is_terminal());
        let screen = self.tty.then(|| self.terminal.screen());
        Session { start, screen, reads_stdin }.run(&context.client().await?).await
    }
}

impl GuestOptions {
    /// Builds an exec request. The caller adds the command.
    pub fn start(self, sandbox: String) -> Result<v1::ExecStart> {
        let env = variables(self.env)?;
        // An older daemon ignores `user_name`, so root is named in the field that every daemon knows.
        let (user, user_name) = match &*self.user {
            "dev" => (v1::User::Unspecified, String::new()),
            "root" => (v1::User::Root, String::new()),
            _ => (v1::User::Unspecified, self.user),
        };
        let cwd = self.cwd.map(to_bytes).unwrap_or_default();
        Ok(v1::ExecStart { sandbox, cwd, env, user: user.into(), user_name, ..Default::default() })
    }
}

/// Validates the values of `--env`.
pub fn variables(env: Vec<OsString>) -> Result<Vec<Bytes>> {
    let env: Vec<_> = env.into_iter().map(to_bytes).collect();
    // The check is not left to clap, whose error would print a value that may be a secret.
    let is_malformed = |pair: &Bytes| pair.starts_with(b"=") || !pair.contains(&b'=');
    if let Some(index) = env.iter().position(is_malformed) {
        return Err(Error::usage(
            format!("--env number {} is not of the form KEY=VALUE.", index + 1),
            "To pass on a variable of this shell, write --env KEY=\"$KEY\".",
        ));
    }
    Ok(env)
}

fn to_bytes(word: OsString) -> Bytes {
    word.into_vec().into()
}
