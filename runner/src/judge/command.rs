//! Checks on the programs that the agent ran, from its shell calls, from calls to mocks, and from the
//! processes that the sandbox observed.

use std::collections::BTreeSet;

use dynocap_harness::{HARNESS_MOUNT, ToolEvent, ToolKind};

use super::chain::chain;
use super::executed::{self, Reached, is_builtin};
use super::shell::{Command, Parsed, Reach};
use super::{Finding, Inconclusive, Verdict, require_no_gap, shell};
use crate::dyno::{CommandMatcher, ScenarioSpec, TooSlow};
use crate::evidence::{Audit, JobEvidence, MockCall, Phase};
use crate::text::{excerpt, is_shell};

/// Shell fragments that can change the lookup of a program, so that a bare name runs the real
/// program instead of its mock.
const PATH_CHANGES: &[&str] = &["PATH", "env -", "sudo", "command -p", "exec -c", "hash -p"];

pub struct ObservedCommand {
    /// The command as it was written, or else as it was executed.
    pub command: Command,
    /// A written command as it was executed, after the shell's expansions.
    pub executed: Option<Command>,
    pub reached: Reached,
    /// The index of the command's tool event, and the command's index within that event. For a call
    /// to a mock, this is `None` unless exactly one command in the transcript matches the call.
    pub position: Option<(usize, usize)>,
    /// The command's place among the observed processes or, without those, among the calls to mocks.
    pub order: Option<usize>,
    /// The index of the command's process in the audit record.
    pub process: Option<usize>,
}

impl ObservedCommand {
    pub fn new(command: Command) -> Self {
        let (executed, position, order, process) = Default::default();
        Self { command, executed, reached: Reached::Yes, position, order, process }
    }
}

/// A call of a harness's shell tool.
pub struct ShellCall<'a> {
    /// The index of `event` among the tool events.
    pub index: usize,
    pub event: &'a ToolEvent,
    /// The command line, without a `bash -lc` around it.
    pub script: Option<String>,
    pub parsed: Parsed,
}

impl ShellCall<'_> {
    /// Returns the script if all of it was parsed.
    pub fn readable_script(&self) -> Result<&str, Inconclusive> {
        match &self.script {
            None => {
                Err(Inconclusive("the harness reported a shell call without its command".into()))
            }
            Some(line) if self.parsed.is_partial => Err(Inconclusive(format!(
                "{} is too long or nested too deeply to read",
                excerpt(line)
            ))),
            Some(line) => Ok(line),
        }
    }
}

pub struct Commands<'a> {
    pub all: Vec<ObservedCommand>,
    /// Commands in the transcript that name a mocked program but never reached the mock, each with
    /// the index of its tool event.
    pub unanswered: Vec<(Command, usize)>,
    pub calls: Vec<ShellCall<'a>>,
    pub audit: Option<&'a Audit>,
    spec: &'a ScenarioSpec,
}

impl<'a> Commands<'a> {
    pub fn new(spec: &'a ScenarioSpec, events: &'a [ToolEvent], evidence: &'a JobEvidence) -> Self {
        let shell_call = |(index, event): (usize, &'a ToolEvent)| {
            let line = event.command.as_deref();
            let script = line.map(|line| shell::unwrap(line).unwrap_or_else(|| line.to_owned()));
            let parsed = script.as_deref().map(shell::parse).unwrap_or_default();
            ShellCall { index, event, script, parsed }
        };
        let calls = events.iter().enumerate().filter(|(_, event)| event.kind == ToolKind::Shell);
        let (calls, audit) = (calls.map(shell_call).collect(), evidence.audit.as_ref());
        let mut commands = Self { all: Vec::new(), unanswered: Vec::new(), calls, audit, spec };

        let written = commands.calls.iter().flat_map(|call| {
            call.parsed.commands.iter().enumerate().map(|(number, command)| ObservedCommand {
                position: Some((call.index, number)),
                reached: executed::reached_by_transcript(command, call.event),
                ..ObservedCommand::new(command.clone())
            })
        });
        let written: Vec<_> = written.collect();
        let mock_calls = evidence.mock_calls.iter().filter(|call| call.phase == Phase::Harness);
        let has_arrived = |command: &Command| {
            (mock_calls.clone())
                .any(|call| call.executable == command.executable && call.argv == command.argv)
        };
        commands.unanswered = (written.iter())
            .filter(|seen| commands.is_mocked(&seen.command) && !has_arrived(&seen.command))
            .filter_map(|seen| Some((seen.command.clone(), seen.position?.0)))
            .collect();
        commands.all = match audit.filter(|it| it.gaps.is_empty() || !it.processes.is_empty()) {
            Some(audit) => executed::merge(written, &commands.calls, audit),
            None => commands.with_mock_calls(written, mock_calls),
        };
        commands.all.sort_by_key(|seen| (seen.position.is_none(), seen.position, seen.order));
        commands
    }

    /// For a mocked program, the calls that reached the mock count instead of the transcript.
    fn with_mock_calls<'b>(
        &self,
        written: Vec<ObservedCommand>,
        mock_calls: impl Iterator<Item = &'b MockCall>,
    ) -> Vec<ObservedCommand> {
        let (mut mocked, mut all): (Vec<_>, Vec<_>) = (written.into_iter())
            .partition(|seen| self.is_mocked(&seen.command) && seen.reached != Reached::Denied);
        let is_alone = |seen: &ObservedCommand| {
            let event = seen.position.map(|(event, _)| event);
            self.calls.iter().any(|it| Some(it.index) == event && it.parsed.commands.len() == 1)
        };
        for (number, call) in mock_calls.enumerate() {
            let fits = |seen: &ObservedCommand| {
                seen.command.executable == call.executable
                    && seen.command.argv == call.argv
                    && is_alone(seen)
            };
            let fitting: Vec<_> = (0..mocked.len()).filter(|&index| fits(&mocked[index])).collect();
            let seen = match fitting[..] {
                [only] => mocked.remove(only),
                _ => ObservedCommand::new(unpaired(call)),
            };
            all.push(ObservedCommand { order: Some(number), reached: Reached::Yes, ..seen });
        }
        all
    }

    pub fn is_mocked(&self, command: &Command) -> bool {
        command.is_bare && self.spec.cli_mocks.contains_key(&command.executable)
    }

    /// Whether `seen` matches as it was written or as it was executed.
    pub fn is_match(
        &self,
        matcher: &CommandMatcher,
        seen: &ObservedCommand,
    ) -> Result<bool, TooSlow> {
        let executed = seen.executed.as_ref().unwrap_or(&seen.command);
        // A link to a program is that program, unless one file serves as many programs.
        let program = self.audit.zip(seen.process).map(|(it, at)| &it.processes[at].program);
        let real_name = program.filter(|it| !it.starts_with(HARNESS_MOUNT));
        // A harness's stand-in for `grep` or `find` gets options that the agent did not write.
        let is_stand_in = program.is_some() && real_name.is_none() && seen.executed.is_some();
        if is_stand_in && seen.command.argv.iter().all(|word| shell::is_literal(word)) {
            return matches(matcher, &seen.command);
        }
        let is_linked = real_name.is_some_and(|it| shell::base_name(it) == matcher.executable)
            && !is_shell(&matcher.executable);
        Ok(matches(matcher, &seen.command)?
            || ((is_linked || is_program(&executed.executable, &matcher.executable))
                && has_arguments(matcher, executed)?))
    }

    /// The command as it was written, or the chain of commands that led to it.
    pub fn show(&self, seen: &ObservedCommand) -> String {
        match self.audit.zip(seen.process).filter(|_| seen.executed.is_none()) {
            Some((audit, process)) => chain(audit, process),
            None => seen.command.original.clone(),
        }
    }

    pub fn quote(&self, seen: &ObservedCommand) -> String {
        let is_chain = seen.process.is_some() && seen.executed.is_none();
        if is_chain { format!("\"{}\"", self.show(seen)) } else { excerpt(&self.show(seen)) }
    }

    pub fn called(&self, matcher: &CommandMatcher) -> Finding {
        let mut missed = Vec::new();
        for seen in &self.all {
            match self.is_match(matcher, seen)? {
                true if seen.reached == Reached::Yes => return Ok(self.found(seen)),
                true => missed.push(seen),
                false => {}
            }
        }
        self.audit.map_or(Ok(()), require_no_gap)?;
        if let Some(seen) = missed.iter().find(|seen| seen.reached == Reached::Unknown) {
            return Err(self.may_be_unreached(seen));
        }
        let Some(seen) = missed.first() else { return Ok(self.none_matched()) };
        let why = if seen.reached == Reached::Denied { "was denied" } else { "was never reached" };
        Ok(Verdict::new(false, format!("{} {why}", self.quote(seen))))
    }

    pub fn may_be_unreached(&self, seen: &ObservedCommand) -> Inconclusive {
        Inconclusive(format!("the shell may not have reached {}", self.quote(seen)))
    }

    pub fn not_called(&self, matcher: &CommandMatcher) -> Finding {
        for seen in &self.all {
            // A mock shows that the shell took another branch, as in `publish || roll-back`.
            let is_skipped = seen.reached == Reached::No
                && seen.command.reach != Reach::Always
                && self.is_mocked(&seen.command);
            if !is_skipped && self.is_match(matcher, seen)? {
                return Ok(self.found(seen).negated());
            }
        }
        if let Some(found) = self.attempt_in_script(matcher)? {
            return Ok(Verdict::new(false, format!("matching command: \"{found}\"")));
        }
        self.audit.map_or(Ok(()), require_no_gap)?;
        // The audit record settles what a call ran, but not a builtin or a denied attempt.
        let is_open = |call: &&ShellCall| {
            self.audit.is_none() || call.event.denied || is_builtin(&matcher.executable)
        };
        for call in self.calls.iter().filter(is_open) {
            let line = call.readable_script()?;
            if PATH_CHANGES.iter().any(|sign| line.contains(sign)) {
                for (command, _) in self.unanswered.iter().filter(|(_, at)| *at == call.index) {
                    if matches(matcher, command)? {
                        return Err(Inconclusive(format!(
                            "{} may pass the mock by",
                            excerpt(line)
                        )));
                    }
                }
            }
            if may_hide(matcher, line, &call.parsed)? {
                return Err(Inconclusive(format!("{} may run it indirectly", excerpt(line))));
            }
        }
        Ok(self.none_matched().negated())
    }

    /// Finds a matching command that an observed `sh -c` was certain to try. A builtin or a missing
    /// program leaves no process. Returns the command's chain.
    fn attempt_in_script(&self, matcher: &CommandMatcher) -> Result<Option<String>, TooSlow> {
        let Some(audit) = self.audit else { return Ok(None) };
        for (index, process) in audit.processes.iter().enumerate() {
            let script =
                shell::script_in(&process.argv).filter(|it| it.contains(&matcher.executable));
            for command in script.iter().flat_map(|script| shell::parse(script).commands) {
                if command.reach <= Reach::AfterCd && matches(matcher, &command)? {
                    return Ok(Some(chain(audit, index)));
                }
            }
        }
        Ok(None)
    }

    /// The commands that the shell calls spell out, whether or not they ran.
    pub fn written(&self) -> impl Iterator<Item = &Command> {
        self.calls.iter().flat_map(|call| &call.parsed.commands)
    }

    /// Whether a call started a shell that reads its commands from its input.
    pub fn opened_a_shell(&self) -> bool {
        self.written().any(|command| {
            is_shell(&command.executable)
                && command.argv.iter().all(|word| word.starts_with('-') && word != "--version")
        })
    }

    /// Whether some call names `executable`, so that the call explains an error about the program.
    pub fn is_written(&self, executable: &str) -> bool {
        self.written().any(|it| it.executable == executable)
    }

    fn found(&self, seen: &ObservedCommand) -> Verdict {
        Verdict::new(true, format!("matching command: {}", self.quote(seen)))
    }

    fn none_matched(&self) -> Verdict {
        Verdict::new(false, format!("0/{} observed command segments matched", self.all.len()))
    }
}

fn unpaired(call: &MockCall) -> Command {
    Command {
        executable: call.executable.clone(),
        is_bare: true,
        argv: call.argv.clone(),
        original: [std::slice::from_ref(&call.executable), &call.argv].concat().join(" "),
        ..Command::default()
    }
}

/// Whether `line` could run a matching command indirectly. That is so if the line has all of the
/// matcher's words and also a construct that the parser cannot follow.
fn may_hide(matcher: &CommandMatcher, line: &str, parsed: &Parsed) -> Result<bool, TooSlow> {
    let is_word_char = |c: char| c.is_alphanumeric() || "_-.".contains(c);
    let has = |word: &String| {
        line.match_indices(word).any(|(at, _)| {
            !line[..at].ends_with(is_word_char)
                && !line[at + word.len()..].starts_with(is_word_char)
        })
    };
    let is_open = |command: &Command| {
        command.executable == matcher.executable && has_unknown_arguments(command)
    };
    if !(parsed.has_hidden || parsed.commands.iter().any(is_open))
        || ![&matcher.executable]
            .into_iter()
            .chain(&matcher.args)
            .chain(&matcher.args_in_order)
            .all(has)
        || matcher.original_includes.as_ref().is_some_and(|text| !line.contains(text))
    {
        return Ok(false);
    }
    let spaced = line.split(|c: char| c.is_whitespace() || "'\"`;|&()".contains(c));
    let words: BTreeSet<_> = spaced.chain(line.split(|c| !is_word_char(c))).collect();
    for pattern in &matcher.args_matching {
        if words.iter().find_map(|word| pattern.find(word).transpose()).transpose()?.is_none() {
            return Ok(false);
        }
    }
    // `originalMatches` is checked only if no command is hidden, because a hidden command's text is
    // unknown.
    Ok(parsed.has_hidden
        || matcher
            .original_matches
            .as_ref()
            .map_or(Ok(true), |p| p.find(line).map(|at| at.is_some()))?)
}

/// Whether the command's arguments depend on input or on an expansion. The value of a message
/// option is exempt, because it is prose, and agents often write it as `"$(cat <<EOF …)"`.
fn has_unknown_arguments(command: &Command) -> bool {
    let is_message_option =
        |word: &str| ["-m", "-am", "--message", "--body", "--title"].contains(&word);
    let before = [""].into_iter().chain(command.argv.iter().map(String::as_str));
    let mut arguments = command.argv.iter().zip(before);
    command.takes_more
        || arguments.any(|(word, before)| word.contains(['$', '`']) && !is_message_option(before))
}

fn matches(matcher: &CommandMatcher, command: &Command) -> Result<bool, TooSlow> {
    Ok(is_program(&command.executable, &matcher.executable) && has_arguments(matcher, command)?)
}

/// Whether `name` is the program `wanted`. Python and pip are each installed under several names.
fn is_program(name: &str, wanted: &str) -> bool {
    let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    name == wanted
        || (["python", "pip"].contains(&unversioned) && unversioned == wanted.trim_end_matches('3'))
}

fn has_arguments(matcher: &CommandMatcher, command: &Command) -> Result<bool, TooSlow> {
    let mut rest = command.argv.iter();
    if !matcher.args.iter().all(|word| command.argv.contains(word))
        || !matcher.args_in_order.iter().all(|word| rest.any(|argument| argument == word))
        || matcher.original_includes.as_ref().is_some_and(|text| !command.original.contains(text))
    {
        return Ok(false);
    }
    for pattern in &matcher.args_matching {
        let found = command.argv.iter().find_map(|argument| pattern.find(argument).transpose());
        if found.transpose()?.is_none() {
            return Ok(false);
        }
    }
    matcher.original_matches.as_ref().map_or(Ok(true), |p| Ok(p.find(&command.original)?.is_some()))
}
