//! Pairs the commands in the transcript with the processes that the sandbox observed, and decides
//! which of those commands the shell reached.

use std::collections::HashMap;

use dynocap_harness::{ToolEvent, ToolStatus};

use super::chain::command_line;
use super::command::{ObservedCommand, ShellCall};
use super::shell::{self, Command, Reach};
use crate::evidence::{Audit, Process};
use crate::text::has_word;

/// The commands that Bash runs without starting a process.
const BUILTINS: &str = ". : [ alias break builtin cd command continue declare echo eval exec exit \
    export false getopts hash kill let local popd printf pushd pwd read readonly return set shift \
    shopt source test time trap true type typeset ulimit umask unalias unset wait";

/// How Bash and Dash say that they cannot open the file of a redirection.
const REDIRECTION_ERRORS: [&str; 4] =
    ["No such file or directory", "Permission denied", "cannot create", "cannot open"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reached {
    Yes,
    Denied,
    No,
    Unknown,
}

pub fn is_builtin(executable: &str) -> bool {
    has_word(BUILTINS, executable)
}

/// Whether the shell reached `command`, judged by the outcome of its tool call alone.
pub fn reached_by_transcript(command: &Command, event: &ToolEvent) -> Reached {
    if event.denied { Reached::Denied } else { reached_once_started(command, event) }
}

fn reached_once_started(command: &Command, event: &ToolEvent) -> Reached {
    // A call in the background succeeds as soon as it has started.
    let is_background =
        ["run_in_background", "background"].iter().any(|it| event.input[it] == true);
    let succeeded = event.status == Some(ToolStatus::Success) && !is_background;
    let is_redirection_error =
        |output: &String| REDIRECTION_ERRORS.iter().any(|error| output.contains(error));
    let may_have_failed_to_open = command.original.contains(['<', '>'])
        && event.message.as_ref().is_some_and(is_redirection_error);
    match command.reach {
        _ if may_have_failed_to_open => Reached::Unknown,
        Reach::Always => Reached::Yes,
        Reach::AfterCd if event.message.as_ref().is_some_and(|it| !it.contains("cd: ")) => {
            Reached::Yes
        }
        Reach::AfterCd | Reach::OnSuccess if succeeded => Reached::Yes,
        _ if is_missing(command, event) => Reached::Yes,
        _ => Reached::Unknown,
    }
}

/// Whether the call's output says that the shell did not find the command's program.
fn is_missing(command: &Command, event: &ToolEvent) -> bool {
    says_not_found(event.message.as_deref().unwrap_or_default(), &command.executable)
}

/// Whether `output` has the words in which a shell says that it did not find `program`.
pub fn says_not_found(output: &str, program: &str) -> bool {
    ["command not found", "not found"]
        .iter()
        .any(|end| output.contains(&format!(": {program}: {end}")))
}

/// Whether `output` shows that a shell, make, env, Node or Python tried to start `program`, and did
/// not find it. Such an attempt leaves no process.
pub fn shows_failed_start(output: &str, program: &str) -> bool {
    let errors = [
        format!("make: {program}: No such file"),
        format!("]: {program}: No such file"),
        format!("env: '{program}': No such file"),
        format!("env: ‘{program}’: No such file"),
        format!(" {program} ENOENT"),
        format!("No such file or directory: '{program}'"),
    ];
    says_not_found(output, program) || errors.iter().any(|error| output.contains(error))
}

/// Returns the `written` commands, each with its process if it had one, and then the processes that
/// no written command accounts for.
pub fn merge(
    mut written: Vec<ObservedCommand>,
    calls: &[ShellCall],
    audit: &Audit,
) -> Vec<ObservedCommand> {
    let shells = shells_of(calls, audit);
    let mut unpaired = HashMap::<_, Vec<_>>::new();
    for (index, process) in audit.processes.iter().enumerate() {
        let event = audit.lineage(index).last().and_then(|shell| shells.get(&shell).copied());
        unpaired.entry(event).or_default().extend(as_command(process).map(|it| (index, it)));
    }

    for seen in &mut written {
        let Some((event, _)) = seen.position else { continue };
        let Some(call) = calls.iter().find(|call| call.index == event) else { continue };
        let has_shell = unpaired.contains_key(&Some(event));
        // A harness may run every call in one shell. Those processes belong to no single call.
        let may_share = !has_shell && !call.event.denied && seen.reached == Reached::Yes;
        let pool = unpaired.get_mut(&(!may_share).then_some(event));
        let process = pool.and_then(|pool| {
            let at = pool.iter().position(|(_, executed)| fits(&seen.command, executed))?;
            Some(pool.remove(at))
        });
        seen.reached = match process {
            Some(_) => Reached::Yes,
            None => reached_without_process(&seen.command, call.event, has_shell, audit),
        };
        (seen.process, seen.executed) = process.unzip();
        seen.order = seen.process;
    }
    order_pipelines(&mut written);

    let placed: HashMap<_, _> = (written.iter())
        .filter_map(|seen| Some((seen.process?, (seen.position, seen.command.end))))
        .collect();
    for (event, pool) in unpaired {
        written.extend(pool.into_iter().map(|(index, command)| {
            // In the transcript, a process has the place of the command that led to it.
            let ancestor = audit.lineage(index).find_map(|at| placed.get(&at).copied());
            let (position, end) = ancestor.unwrap_or((event.map(|event| (event, 0)), 1));
            ObservedCommand {
                position,
                order: Some(index),
                process: Some(index),
                ..ObservedCommand::new(Command { end, ..command })
            }
        }));
    }
    written
}

fn reached_without_process(
    command: &Command,
    event: &ToolEvent,
    has_shell: bool,
    audit: &Audit,
) -> Reached {
    let is_complete = audit.gaps.is_empty();
    // The output of a call that did start can read like a denial.
    let reached = match has_shell {
        true => reached_once_started(command, event),
        false => reached_by_transcript(command, event),
    };
    let needs_process =
        is_complete && !is_builtin(&command.executable) && !is_missing(command, event);
    match reached {
        // The syntax does not show a failed redirection, a wrapper that gave up, or a timeout.
        Reached::Yes | Reached::Unknown if needs_process => Reached::No,
        // The harness refused the call in words that are not known as a denial.
        Reached::Yes if is_complete && !has_shell && event.status == Some(ToolStatus::Failure) => {
            Reached::No
        }
        reached => reached,
    }
}

/// Maps the index of each shell that ran a tool call to the index of the call's event.
pub fn shells_of(calls: &[ShellCall], audit: &Audit) -> HashMap<usize, usize> {
    // A harness may quote the script anew, and may redirect its input.
    let key = |script: &str| -> String {
        script.replace("/dev/null", "").chars().filter(|c| c.is_alphanumeric()).collect()
    };
    let mut free = HashMap::<_, Vec<_>>::new();
    for (index, process) in audit.processes.iter().enumerate().rev() {
        if let Some(script) = shell::script_in(&process.argv).filter(|_| process.parent.is_none()) {
            free.entry(key(&shell::unwrap(&script).unwrap_or(script))).or_default().push(index);
        }
    }
    // A denied call comes last, so that it cannot take the shell of a later try.
    let (denied, allowed): (Vec<_>, Vec<_>) = calls.iter().partition(|call| call.event.denied);
    let link =
        |call: &ShellCall| Some((free.get_mut(&key(call.script.as_ref()?))?.pop()?, call.index));
    allowed.into_iter().chain(denied).filter_map(link).collect()
}

/// Returns `None` for `sh -c`, whose script's commands count instead of the shell.
fn as_command(process: &Process) -> Option<Command> {
    let (name, argv) = process.argv.split_first()?;
    shell::script_in(&process.argv).is_none().then(|| Command {
        executable: shell::base_name(name).to_owned(),
        argv: argv.to_vec(),
        original: command_line(process),
        ..Command::default()
    })
}

/// Whether the shell could have turned `written` into `executed`. An expansion, `xargs` or a
/// harness's stand-in for a program may add arguments.
fn fits(written: &Command, executed: &Command) -> bool {
    let mut rest = executed.argv.iter();
    let mut literal = written.argv.iter().filter(|word| shell::is_literal(word));
    let may_add = written.takes_more
        || !written.argv.iter().all(|word| shell::is_literal(word))
        || ["grep", "find"].contains(&&*written.executable);
    written.executable == executed.executable
        && (written.argv == executed.argv
            || (may_add && literal.all(|word| rest.any(|argument| argument == word))))
}

/// The commands of a pipeline start at the same time, so they get the order in which they were
/// written.
fn order_pipelines(written: &mut [ObservedCommand]) {
    let pipeline = |seen: &ObservedCommand| Some((seen.position?.0, seen.command.pipeline?));
    for group in written.chunk_by_mut(|a, b| pipeline(a).is_some() && pipeline(a) == pipeline(b)) {
        let mut orders: Vec<_> = group.iter().filter_map(|seen| seen.order).collect();
        orders.sort_unstable();
        let slots = group.iter_mut().filter_map(|seen| seen.order.as_mut());
        slots.zip(orders).for_each(|(slot, order)| *slot = order);
    }
}
