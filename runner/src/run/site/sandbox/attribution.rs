//! Picks the agent's processes out of a sandbox's audit record.
//!
//! Only what descends from the harness's command is considered, so setup, verify commands and
//! dynobox's own scripts never count. Below the harness, a process is the agent's unless it is
//! recognised as something else. A mistake can therefore fail a negative assertion, but not pass it.

use std::collections::{HashMap, HashSet};

use dynocap_client::{AccessKind, AuditEvent, AuditEventKind, v1};
use dynocap_harness::HARNESS_MOUNT;

use super::own_programs::{
    self, is_own_git, is_part_of_git, is_rm_guard, is_temporary_file, is_utility,
};
use crate::evidence::{Access, Accessor, Audit, FileAccess, Process};
use crate::judge::{base_name, script_in};
use crate::text::is_shell;

/// The most text to keep of a job's processes and files.
const MAX_BYTES: usize = 32 << 20;
/// What an entry takes in the evidence, apart from its text.
const ENTRY_BYTES: usize = 64;

#[derive(Clone, Copy)]
enum Role {
    /// The harness, or a shell, wrapper or utility that it runs for itself.
    Harness,
    /// A program that the harness runs to learn about the project, such as `git status`.
    Survey,
    /// The harness's search program, when it searches the content of files.
    Search,
    /// The agent's process with this index.
    Agent(usize),
    /// Part of the workings of the agent's process with this index.
    Inside(usize),
}

/// An execution, as text.
struct Execution {
    program: String,
    invoked_as: String,
    argv: Vec<String>,
    cwd: String,
    interpreter: Vec<String>,
}

struct Attribution<'a> {
    audit: Audit,
    known: HashMap<u64, (Role, Execution)>,
    /// The directory of the CLI mocks.
    scratch_dir: &'a str,
    bytes: usize,
}

/// `commands` are the indices of the harness's commands in the sandbox, one for each turn.
pub fn attribute(events: &[AuditEvent], commands: &[u32], scratch_dir: &str) -> Audit {
    let mut state =
        Attribution { audit: Audit::default(), known: HashMap::new(), scratch_dir, bytes: 0 };
    let touching: HashSet<_> = (events.iter())
        .filter_map(|event| match &event.kind {
            AuditEventKind::FileAccess(access) => Some(access.execution),
            _ => None,
        })
        .collect();
    let (mut is_new, mut listed) = (HashMap::new(), HashSet::new());
    let mut started = HashSet::new();
    for event in events {
        match &event.kind {
            AuditEventKind::Execution(execution) if commands.contains(&execution.command) => {
                let is_first = started.insert(execution.command);
                state.add(execution, is_first, touching.contains(&execution.id));
            }
            AuditEventKind::FileAccess(access) => {
                let by = match state.known.get(&access.execution) {
                    Some((Role::Harness, _)) => Accessor::Harness,
                    Some((Role::Search, _)) => Accessor::Search,
                    Some(&(Role::Agent(index) | Role::Inside(index), _)) => {
                        Accessor::Process(index)
                    }
                    Some((Role::Survey, _)) | None => continue,
                };
                let file = FileAccess {
                    path: text(&access.path),
                    target: None,
                    access: match access.kind {
                        AccessKind::Read => Access::Read,
                        AccessKind::Written => Access::Written,
                        AccessKind::Removed => Access::Removed,
                    },
                    by,
                    is_new: *is_new.entry(&access.path).or_insert(access.created),
                };
                let is_temporary = by == Accessor::Harness && is_temporary_file(&file.path);
                if !is_temporary && listed.insert(file.clone()) {
                    state.bytes += ENTRY_BYTES + file.path.len();
                    state.audit.files.push(file);
                }
            }
            AuditEventKind::Gap(gap) if gap.command.is_none_or(|it| commands.contains(&it)) => {
                if !state.audit.gaps.contains(&gap.reason) {
                    state.audit.gaps.push(gap.reason.clone());
                }
            }
            AuditEventKind::Execution(_) | AuditEventKind::Gap(_) => {}
        }
        if state.bytes > MAX_BYTES {
            let limit = MAX_BYTES >> 20;
            state.audit.gaps.push(format!("The job's processes and files take over {limit} MiB."));
            break;
        }
    }
    if started.len() < commands.len() && state.audit.gaps.is_empty() {
        state.audit.gaps.push("The sandbox did not observe the harness.".into());
    }
    state.audit
}

impl Attribution<'_> {
    /// The first execution of a command is the harness.
    fn add(&mut self, raw: &v1::Execution, is_first: bool, touches_files: bool) {
        let execution = Execution {
            program: text(&raw.program),
            invoked_as: text(&raw.invoked_as),
            argv: raw.argv.iter().map(|word| text(word)).collect(),
            cwd: text(&raw.cwd),
            interpreter: raw.interpreter.iter().map(|word| text(word)).collect(),
        };
        let role = match raw.parent.and_then(|id| self.known.get(&id)) {
            None if is_first => Role::Harness,
            None => self.keep(None, &execution),
            Some(&(Role::Agent(index) | Role::Inside(index), ref parent)) => {
                match self.is_inside(&execution, parent, index) {
                    true => Role::Inside(index),
                    false => self.keep(Some(index), &execution),
                }
            }
            Some((role, parent)) if execution.interprets(parent) => *role,
            Some(_) => match harness_role(&execution, touches_files) {
                Some(role) => role,
                None => self.keep(None, &execution),
            },
        };
        self.known.insert(raw.id, (role, execution));
    }

    /// Whether `execution` is part of how the agent's process `owner` works. `parent` is that
    /// process, or another part of it.
    fn is_inside(&self, execution: &Execution, parent: &Execution, owner: usize) -> bool {
        let is_mock_file = |path: &str| path.starts_with(&format!("{}/", self.scratch_dir));
        let name = base_name(&execution.program);
        if is_mock_file(&execution.program) {
            return name == "script-shell";
        }
        // Before each command, Claude Code tries its guard with no file to remove.
        if (is_rm_guard(&execution.program) && execution.arguments() == ["-f"])
            || (is_rm_guard(&parent.program) && execution.is_system() && name == "rm")
        {
            return true;
        }
        let owner = &self.audit.processes[owner];
        let is_in_script = parent.is_system() && parent.has_shell_interpreter();
        let is_in_mock = is_mock_file(&parent.program) && parent.program == owner.program;
        execution.interprets(parent)
            || (execution.is_system()
                && (((is_in_script || is_in_mock) && is_utility(execution.name()))
                    || (parent.is_system() && is_part_of_git(&execution.argv, &parent.argv))))
    }

    /// Adds one of the agent's processes to the evidence.
    fn keep(&mut self, parent: Option<usize>, execution: &Execution) -> Role {
        let arguments = execution.arguments();
        let mut argv = [&[execution.name().to_owned()], arguments].concat();
        if let Some(script) = script_in(&argv).filter(|_| parent.is_none()) {
            argv.splice(1.., ["-c".into(), own_programs::agent_script(script)]);
        }
        let index = self.push(parent, &execution.program, argv, &execution.cwd);
        // Running a project's Python script by its path still runs Python.
        let interpreter = execution.interpreter_name().filter(|name| !is_shell(name));
        if let Some(name) = interpreter.filter(|_| !execution.is_system()) {
            let argv = [&[name.to_owned(), execution.invoked_as.clone()], arguments].concat();
            self.push(Some(index), name, argv, &execution.cwd);
        }
        // `python -m pip` runs pip, although it starts no further program.
        if let [option, module, ..] = arguments
            && option == "-m"
            && base_name(execution.name()).starts_with("python")
        {
            self.push(Some(index), module, arguments[1..].to_vec(), &execution.cwd);
        }
        Role::Agent(index)
    }

    fn push(
        &mut self,
        parent: Option<usize>,
        program: &str,
        argv: Vec<String>,
        cwd: &str,
    ) -> usize {
        let arguments: usize = argv.iter().map(|word| word.len() + 3).sum();
        self.bytes += ENTRY_BYTES + program.len() + cwd.len() + arguments;
        let (program, cwd) = (program.to_owned(), cwd.to_owned());
        self.audit.processes.push(Process { parent, program, argv, cwd });
        self.audit.processes.len() - 1
    }
}

/// Returns the role of a process that the harness started for itself, or `None` if the process
/// counts as the agent's.
fn harness_role(execution: &Execution, touches_files: bool) -> Option<Role> {
    let (name, argv) = (execution.name(), &execution.argv);
    let is_harness_file = |path: &String| path.starts_with(HARNESS_MOUNT);
    if let Some(script) = script_in(argv) {
        return own_programs::is_own_script(&script).then_some(Role::Harness);
    }
    match base_name(name) {
        "rg" if !argv.iter().any(|word| word == "--files") => Some(Role::Search),
        "rg" | "fd" => Some(Role::Survey),
        "git" => is_own_git(argv).then_some(Role::Survey),
        "bwrap" => Some(Role::Harness),
        _ if is_harness_file(&execution.program) || argv.get(1).is_some_and(is_harness_file) => {
            Some(Role::Harness)
        }
        _ => (is_utility(name) && execution.is_system() && !touches_files).then_some(Role::Harness),
    }
}

impl Execution {
    /// The name by which the program was called. The first argument is not trusted for this,
    /// because a process may set it to anything.
    fn name(&self) -> &str {
        let (first, invoked) = (self.argv.first().map_or("", String::as_str), &self.invoked_as);
        match first {
            // Claude Code's shell has functions that run the harness's own program in place of these.
            "ugrep" if self.program.starts_with(HARNESS_MOUNT) => "grep",
            "bfs" if self.program.starts_with(HARNESS_MOUNT) => "find",
            "rg" if self.program.starts_with(HARNESS_MOUNT) => "rg",
            _ if base_name(first) == base_name(invoked) => first,
            _ => base_name(invoked),
        }
    }

    fn arguments(&self) -> &[String] {
        self.argv.get(1..).unwrap_or_default()
    }

    /// Whether the program is installed in the runtime, and is not a project's.
    fn is_system(&self) -> bool {
        ["/usr/", "/bin/", "/sbin/"].iter().any(|it| self.program.starts_with(it))
    }

    fn interpreter_name(&self) -> Option<&str> {
        let mut words = self.interpreter.iter().flat_map(|word| word.split(' ')).map(base_name);
        words.find(|word| *word != "env" && !word.starts_with('-') && !word.contains('='))
    }

    fn has_shell_interpreter(&self) -> bool {
        self.interpreter_name().is_some_and(is_shell)
    }

    /// Whether this is the interpreter that `#!/usr/bin/env` started for the script `parent`.
    fn interprets(&self, parent: &Self) -> bool {
        parent.interpreter.first().is_some_and(|first| base_name(first) == "env")
            && parent.interpreter_name() == Some(base_name(&self.invoked_as))
            && self.argv.contains(&parent.invoked_as)
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
