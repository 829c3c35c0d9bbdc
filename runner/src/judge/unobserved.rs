//! What a transcript alone can rule out, for a job that has no audit record.
//!
//! A transcript shows what the agent asked for, but not what a script or a build tool then did. It
//! proves a negative only if every command in it is a program whose effects are known.

use std::sync::LazyLock;

use dynocap_harness::{ToolEvent, ToolKind};
use regex::Regex;

use super::Inconclusive;
use super::command::{Commands, ShellCall};
use super::shell::{self, Command};
use crate::dyno::FileUse;
use crate::text::{excerpt, has_word};

/// The files whose content a program may read, or that it may change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    None,
    /// The files that its command line names.
    Named,
    Any,
}

/// Programs that start no other program, or only one that the shell parser lists too, with what
/// they read and what they change.
const PROGRAMS: &[(&str, Scope, Scope)] = &[
    (
        ": [ basename builtin cd command df dirname du echo env exit export false hostname id \
         ls mkdir nice nohup printenv printf pwd read readlink realpath rmdir seq set sleep stat \
         test time timeout tr true type uname unset wait which whoami xargs",
        Scope::None,
        Scope::None,
    ),
    ("base64 cat cmp cut date head jq md5sum nl od sha256sum tail wc", Scope::Named, Scope::None),
    ("diff grep rg", Scope::Any, Scope::None),
    ("tee touch", Scope::None, Scope::Named),
    ("sort uniq", Scope::Named, Scope::Named),
    ("chmod rm", Scope::None, Scope::Any),
    ("cp curl ln mv", Scope::Any, Scope::Any),
];
/// Git's commands that run no hook.
const GIT_QUERIES: &str = "blame diff grep log ls-files rev-parse show status";
/// Tools that only keep the harness's own notes.
const INERT_TOOLS: &str = "TodoWrite todowrite todoread ToolSearch TaskCreate TaskGet TaskList \
    TaskUpdate TaskOutput BashOutput EnterPlanMode ExitPlanMode AskUserQuestion update_plan";

static PRINTS_LINES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\d+(,\d+)?p$").unwrap());
/// Finds sed's `e` command and flag, which run a program.
static EXECUTES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(^|[^a-zA-Z-])[gip]*e[gip]*($|[\s;}])").unwrap());
static DISCARDS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r">+\s*/dev/null|>&[\d-]").unwrap());

/// Whether the tool's effects are unknown.
pub fn is_opaque(event: &ToolEvent) -> bool {
    event.kind == ToolKind::Unknown && !has_word(INERT_TOOLS, &event.raw_name)
}

/// Succeeds if the transcript shows every program that the agent started.
pub fn rule_out_programs(events: &[ToolEvent], commands: &Commands) -> Result<(), Inconclusive> {
    // Claude Code's `Skill` runs the commands that are embedded in the skill's text.
    let starts_work = |event: &&ToolEvent| {
        !event.denied
            && (is_opaque(event) || event.kind == ToolKind::Mcp || event.raw_name == "Skill")
    };
    if let Some(event) = events.iter().find(starts_work) {
        return Err(unobserved(&format!("the tool {}", excerpt(&event.raw_name))));
    }
    started(commands).try_for_each(|call| scopes(call, commands).map(drop))
}

/// Succeeds if no command can have used one of the files in question. `may_name` tells whether a
/// word of a command line could name such a file.
pub fn rule_out_files(
    file_use: FileUse,
    may_name: impl Fn(&str) -> bool,
    events: &[ToolEvent],
    commands: &Commands,
) -> Result<(), Inconclusive> {
    rule_out_programs(events, commands)?;
    // The words of all calls count, because a call may change the directory for later calls.
    let is_named = started(commands).any(|call| {
        let script = call.script.as_deref().unwrap_or_default();
        let words = script.split(|c: char| c.is_whitespace() || "<>|&;()='\"".contains(c));
        let arguments = call.parsed.commands.iter().flat_map(|command| &command.argv);
        (words.chain(arguments.map(String::as_str)))
            .flat_map(|word| [word, attached_value(word)])
            .any(|word| !word.is_empty() && (!shell::is_literal(word) || may_name(word)))
    });
    for call in started(commands) {
        let (read, changed) = scopes(call, commands)?;
        let scope = if file_use == FileUse::Read { read } else { changed };
        if scope == Scope::Any || (scope == Scope::Named && is_named) {
            return Err(unobserved(&excerpt(call.script.as_deref().unwrap_or_default())));
        }
    }
    Ok(())
}

/// Returns `out.txt` for `-oout.txt`, and an empty text for a word that is no option.
fn attached_value(word: &str) -> &str {
    word.strip_prefix('-').and_then(|option| option.get(1..)).unwrap_or_default()
}

pub fn unobserved(subject: &str) -> Inconclusive {
    Inconclusive(format!(
        "the transcript does not show all that {subject} did. Run the job in a sandbox, which \
         observes it"
    ))
}

fn started<'a>(commands: &'a Commands) -> impl Iterator<Item = &'a ShellCall<'a>> {
    // A call can be marked as denied for what it printed, and has then run.
    let has_run =
        |event: &ToolEvent| event.message.iter().any(|text| text.starts_with("Exit code"));
    commands.calls.iter().filter(move |call| !call.event.denied || has_run(call.event))
}

/// Returns what a shell call may read and change. Fails if the call may start other programs.
fn scopes(call: &ShellCall, commands: &Commands) -> Result<(Scope, Scope), Inconclusive> {
    let script = call.readable_script()?;
    if call.parsed.has_hidden {
        return Err(unobserved(&excerpt(script)));
    }
    let redirects = DISCARDS.replace_all(script, "");
    let named = |sign| if redirects.contains(sign) { Scope::Named } else { Scope::None };
    let (mut read, mut changed) = (named('<'), named('>'));
    for command in call.parsed.commands.iter().filter(|command| !commands.is_mocked(command)) {
        let known = of_program(command).filter(|_| command.is_bare);
        let (reads, changes) = known.ok_or_else(|| unobserved(&excerpt(&command.original)))?;
        let widened = |scope| match scope {
            Scope::Named if command.takes_more => Scope::Any,
            scope => scope,
        };
        (read, changed) = (read.max(widened(reads)), changed.max(widened(changes)));
    }
    Ok((read, changed))
}

fn of_program(Command { executable, argv, .. }: &Command) -> Option<(Scope, Scope)> {
    let has_option = |start: &str| argv.iter().any(|word| word.starts_with(start));
    match (executable.as_str(), argv.as_slice()) {
        ("git", [query, ..]) if has_word(GIT_QUERIES, query) && !has_option("--output") => {
            Some((Scope::Any, Scope::None))
        }
        ("sed", [quiet, script, ..]) if quiet == "-n" && PRINTS_LINES.is_match(script) => {
            Some((Scope::Named, if has_option("-i") { Scope::Named } else { Scope::None }))
        }
        ("sed", _) if !has_option("-f") && !argv.iter().any(|word| EXECUTES.is_match(word)) => {
            Some((Scope::Named, Scope::Named))
        }
        ("find", _) if has_option("-delete") || has_option("-f") => Some((Scope::None, Scope::Any)),
        ("find", _) => Some((Scope::None, Scope::None)),
        ("rg", _) if has_option("--pre") => None,
        (name, _) => PROGRAMS.iter().find(|row| has_word(row.0, name)).map(|row| (row.1, row.2)),
    }
}
