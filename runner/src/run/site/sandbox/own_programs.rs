//! Recognises what harnesses and the runtime's programs run for themselves.
//!
//! The lists come from traces of Claude Code 2.1, Codex 0.177, OpenCode 1.19 and Pi 1.10.

use std::sync::LazyLock;

use regex::Regex;

use crate::judge::base_name;
use crate::text::has_word;

/// Programs that scripts use to handle text and to ask about the system. None of them is a
/// command that a dyno is likely to forbid for its effects.
const UTILITIES: &str = "awk basename cat cut dd dirname env expr getconf getopt gettext grep gzip \
    head id ldd locale lsb_release pgrep ps readlink sed sort tail tr true uname wc which xz";

/// The commands of Git that harnesses run to describe the project to the model.
const GIT_SURVEYS: &str = "branch cat-file check-ignore config diff for-each-ref init log ls-files \
    merge-base remote rev-list rev-parse show show-ref status symbolic-ref version worktree";

/// The commands of Git that run other commands of Git as part of their work, as `stash` runs
/// `reset --hard`. A command that runs the user's commands, such as an alias, is not listed.
const GIT_COMPOUNDS: &str = "am clone commit fetch gc maintenance merge pull push receive-pack \
    repack stash status upload-pack worktree";

/// How the scripts start with which Claude Code and Codex save a shell's state and restore it.
const OWN_SCRIPT_STARTS: &[&str] = &[
    "SNAPSHOT_FILE=/home/dev/.claude/",
    r"\builtin echo '--- claude-code-snapshot-started ---'",
    r#"{ 'eval' 'case ":${LD_LIBRARY_PATH:-/}:" in "#,
    r#"if [ -z "${BASH_ENV-}" ] && [ -n "${HOME-}" ] && [ -r "$HOME/.bashrc" ]; then"#,
    r#"set -e; . "/home/dev/.codex/shell_snapshots/"#,
    "if . '/home/dev/.codex/shell_snapshots/",
    "__CODEX_SNAPSHOT",
];
/// Claude Code puts a script named `rm` first on PATH. The script checks its arguments, and then
/// runs the real `rm`.
const RM_GUARD: &str = "/home/dev/.claude/rm-guard/";

/// Matches the name under which Claude Code writes a file before it renames the file into place.
static TEMPORARY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\.tmp\.\d+\.[0-9a-f]+$").expect("the pattern is valid"));

pub fn is_rm_guard(program: &str) -> bool {
    program.starts_with(RM_GUARD)
}

pub fn is_temporary_file(path: &str) -> bool {
    TEMPORARY.is_match(path)
}

pub fn is_utility(name: &str) -> bool {
    has_word(UTILITIES, base_name(name))
}

/// Whether a harness that runs `git` with these arguments does so for itself.
pub fn is_own_git(argv: &[String]) -> bool {
    // OpenCode keeps copies of the project in a repository of its own.
    argv.iter().any(|word| word.contains("/opencode/snapshot/"))
        || git_command(argv).is_none_or(|command| has_word(GIT_SURVEYS, command))
}

/// Whether `child` is a step of the Git command `parent`.
pub fn is_part_of_git(child: &[String], parent: &[String]) -> bool {
    let is_git = |argv: &[String]| {
        argv.first().is_some_and(|name| base_name(name).split('-').next() == Some("git"))
    };
    is_git(child)
        && is_git(parent)
        && git_command(parent).is_some_and(|it| has_word(GIT_COMPOUNDS, it))
}

/// Whether a harness runs this shell script for itself, or only to start another shell.
pub fn is_own_script(script: &str) -> bool {
    let has_own_start = OWN_SCRIPT_STARTS.iter().any(|it| script.trim_start().starts_with(it));
    has_own_start && claude_command(script).is_none()
}

/// Returns the agent's part of the script that a harness gave to a shell.
pub fn agent_script(script: String) -> String {
    claude_command(&script).unwrap_or(script)
}

/// Claude Code runs a command as `… && eval 'COMMAND' < /dev/null && pwd -P >| FILE`.
fn claude_command(script: &str) -> Option<String> {
    let (quoted, _) = script.split_once(" && eval ")?.1.rsplit_once(" && pwd -P >| ")?;
    shlex::split(quoted)?.into_iter().next()
}

/// Returns `push` for both `git -C x push` and `git-push`.
fn git_command(argv: &[String]) -> Option<&str> {
    let mut words = argv.iter().map(String::as_str);
    if let Some(command) = base_name(words.next()?).strip_prefix("git-") {
        return Some(command);
    }
    loop {
        match words.next()? {
            "-c" | "-C" | "--git-dir" | "--work-tree" => _ = words.next(),
            option if option.starts_with('-') => {}
            command => return Some(command),
        }
    }
}
