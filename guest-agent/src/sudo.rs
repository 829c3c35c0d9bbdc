//! `sudo` without a password. In a VM it is the agent's own program, with the set-user-id bit.
//!
//! Unlike the usual `sudo`, it keeps the environment, which has the sandbox's `PATH` and root
//! certificates. It checks no permission, because a sandbox has `sudo` for everyone or for nobody.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, io};

use lexopt::prelude::*;
use rustix::mount::{UnmountFlags, mount_bind, unmount};
use rustix::process::{getgid, getuid};

use crate::account::Account;
use crate::isolation::Isolation;

/// Each runtime has a link to this path on its `PATH`.
const PATH: &str = "/etc/dynocap/sudo";
/// The program in the staging directory.
const STAGED: &str = "sudo";
const WITHOUT_VM: &str = "#!/bin/sh\n\
    echo 'sudo works only in a VM. Use `dynocap exec --user root`.' >&2\nexit 1\n";

/// Puts the program in the staging directory, while the initramfs can still be reached.
pub fn stage() -> io::Result<()> {
    fs::hard_link("/init", STAGED)?;
    fs::set_permissions(STAGED, Permissions::from_mode(0o4755))
}

pub fn install(isolation: Isolation) -> io::Result<()> {
    fs::write(PATH, WITHOUT_VM)?;
    match isolation {
        Isolation::Vm => Ok(mount_bind(STAGED, PATH)?),
        Isolation::Namespace => fs::set_permissions(PATH, Permissions::from_mode(0o755)),
    }
}

pub fn remove(isolation: Isolation) -> io::Result<()> {
    if isolation == Isolation::Vm {
        fs::set_permissions(STAGED, Permissions::from_mode(0o700))?;
        unmount(PATH, UnmountFlags::empty())?;
    }
    fs::remove_file(PATH)
}

#[derive(Default)]
struct Request {
    user: Option<String>,
    group: Option<String>,
    /// `-s` or `-i`: the command goes to a shell.
    shell: bool,
    login: bool,
    /// `-v`, `-k` or `-l`, which need no command.
    is_query: bool,
    command: Vec<OsString>,
}

/// Replaces this process with the command. Returns only if there is nothing to run, or on an error.
pub fn run() -> Result<(), Box<dyn std::error::Error>> {
    let request = parse()?;
    let is_variable = |word: &&OsString| {
        word.to_string_lossy().split_once('=').is_some_and(|(name, _)| !name.contains('/'))
    };
    let count = request.command.iter().take_while(is_variable).count();
    let (variables, words) = request.command.split_at(count);
    let name = request.user.as_deref().unwrap_or("root");
    let account = Account::find(name, request.group.as_deref())?;

    let mut command = match words {
        _ if request.shell => {
            let mut command = Command::new(&account.shell);
            command.args(request.login.then_some("-l"));
            if !words.is_empty() {
                command.args(["-c", "\"$@\"", "-"]).args(words);
            }
            command
        }
        [program, arguments @ ..] => {
            let mut command = Command::new(program);
            command.args(arguments);
            command
        }
        [] if request.is_query => return Ok(()),
        [] => return Err("usage: sudo [-u USER] [-g GROUP] [-i | -s] [VAR=VALUE] COMMAND".into()),
    };
    command.env("SUDO_USER", env::var_os("USER").unwrap_or_default());
    command.env("SUDO_UID", getuid().as_raw().to_string());
    command.env("SUDO_GID", getgid().as_raw().to_string());
    command.envs(account.variables());
    for variable in variables.iter().map(|word| word.to_string_lossy()) {
        command.envs(variable.split_once('='));
    }
    if request.login {
        command.current_dir(&account.home);
    }

    account.ids.assume()?;
    let error = command.exec();
    let program = command.get_program().display();
    Err(match error.kind() {
        io::ErrorKind::NotFound => format!("{program}: command not found").into(),
        _ => format!("{program}: {error}").into(),
    })
}

fn parse() -> Result<Request, lexopt::Error> {
    let (mut request, mut parser) = (Request::default(), lexopt::Parser::from_env());
    while let Some(argument) = parser.next()? {
        match argument {
            Short('u') | Long("user") => request.user = Some(parser.value()?.string()?),
            Short('g') | Long("group") => request.group = Some(parser.value()?.string()?),
            Short('s') | Long("shell") => request.shell = true,
            Short('i') | Long("login") => (request.shell, request.login) = (true, true),
            Short('v' | 'k' | 'K' | 'l') | Long("validate" | "list") => request.is_query = true,
            Short('p') | Long("prompt") => drop(parser.value()?),
            Long("preserve-env") => drop(parser.optional_value()),
            Short('A' | 'E' | 'H' | 'n' | 'S') | Long("non-interactive" | "set-home" | "stdin") => {
            }
            Value(first) => {
                request.command = [first].into_iter().chain(parser.raw_args()?).collect();
            }
            other => return Err(other.unexpected()),
        }
    }
    Ok(request)
}
