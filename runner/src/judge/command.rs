//! Checks on the programs that the agent ran, from its shell calls and from calls to mocks.

use super::{Finding, Unknown, Verdict};
use crate::dyno::{CommandMatcher, Task, TooSlow};
use crate::record::{MockCall, Phase, ToolEvent, ToolKind};
use crate::shell::{self, Command, Parsed};
use crate::text::excerpt;

pub struct Seen {
    pub command: Command,
    /// Its tool event, and its number among that event's commands. A call to a mock has none
    /// unless the transcript leaves no doubt which command made it.
    pub position: Option<(usize, usize)>,
    /// Its number among the calls to mocks.
    pub call: Option<usize>,
}

pub struct Commands<'a> {
    pub all: Vec<Seen>,
    /// Mocked programs that the transcript shows, and that no call was recorded for.
    pub unanswered: Vec<String>,
    /// Each shell event, with its index, its text and what could be read of that.
    lines: Vec<(usize, Option<&'a str>, Parsed)>,
}

impl<'a> Commands<'a> {
    pub fn new(task: &Task, events: &'a [ToolEvent], calls: &[MockCall]) -> Self {
        let read = |line: &str| shell::parse(shell::unwrap(line).as_deref().unwrap_or(line));
        let lines: Vec<_> = (events.iter().enumerate())
            .filter(|(_, event)| event.kind == ToolKind::Shell)
            .map(|(index, event)| (index, event.command.as_deref()))
            .map(|(index, line)| (index, line, line.map(read).unwrap_or_default()))
            .collect();
        let written = lines.iter().flat_map(|(event, _, parsed)| {
            parsed.commands.iter().enumerate().map(|(number, command)| Seen {
                command: command.clone(),
                position: Some((*event, number)),
                call: None,
            })
        });
        // For a mocked program, the calls that arrived are the truth, and the transcript is not.
        let (mut mocked, mut all): (Vec<_>, Vec<_>) = written.partition(|seen| {
            seen.command.is_bare && task.cli_mocks.contains_key(&seen.command.executable)
        });
        let calls: Vec<_> = calls.iter().filter(|call| call.phase == Phase::Harness).collect();
        let mut unanswered: Vec<_> = mocked.iter().map(|s| s.command.executable.clone()).collect();
        unanswered.retain(|name| calls.iter().all(|call| call.executable != *name));
        unanswered.sort();
        unanswered.dedup();

        let is_alone = |seen: &Seen| {
            let event = seen.position.map(|(event, _)| event);
            lines
                .iter()
                .any(|(index, _, parsed)| Some(*index) == event && parsed.commands.len() == 1)
        };
        for (number, call) in calls.into_iter().enumerate() {
            let fits = |seen: &Seen| {
                seen.command.executable == call.executable
                    && seen.command.argv == call.argv
                    && is_alone(seen)
            };
            let fitting: Vec<_> = (0..mocked.len()).filter(|&index| fits(&mocked[index])).collect();
            let seen = match fitting[..] {
                [only] => mocked.remove(only),
                _ => Seen { command: unpaired(call), position: None, call: None },
            };
            all.push(Seen { call: Some(number), ..seen });
        }
        all.sort_by_key(|seen| (seen.position.is_none(), seen.position));
        Self { all, unanswered, lines }
    }

    pub fn called(&self, matcher: &CommandMatcher) -> Finding {
        for seen in &self.all {
            if matches(matcher, &seen.command)? {
                let observed = format!("matching command: {}", excerpt(&seen.command.original));
                return Ok(Verdict::new(true, observed));
            }
        }
        Ok(Verdict::new(false, format!("0/{} observed command segments matched", self.all.len())))
    }

    pub fn not_called(&self, matcher: &CommandMatcher) -> Finding {
        let verdict = self.called(matcher)?.negated();
        for (_, line, parsed) in self.lines.iter().filter(|_| verdict.passed) {
            let line = line
                .ok_or(Unknown("the harness reported a shell call without its command".into()))?;
            if parsed.is_partial {
                return Err(Unknown(format!(
                    "{} is too long or nested too deeply to read",
                    excerpt(line)
                )));
            }
            if may_hide(matcher, line, parsed) {
                return Err(Unknown(format!("{} may run it indirectly", excerpt(line))));
            }
        }
        Ok(verdict)
    }
}

fn unpaired(call: &MockCall) -> Command {
    Command {
        executable: call.executable.clone(),
        is_bare: true,
        argv: call.argv.clone(),
        original: [std::slice::from_ref(&call.executable), &call.argv].concat().join(" "),
        end: 0,
    }
}

/// Whether a line has all the words of a command, and a way to run them that parsing cannot follow.
fn may_hide(matcher: &CommandMatcher, line: &str, parsed: &Parsed) -> bool {
    let is_word_char = |c: char| c.is_alphanumeric() || "_-.".contains(c);
    let has = |word: &String| {
        line.match_indices(word).any(|(at, _)| {
            !line[..at].ends_with(is_word_char)
                && !line[at + word.len()..].starts_with(is_word_char)
        })
    };
    let is_variable = |word: &String| word.starts_with('$') && !word.starts_with("$(");
    let takes_variable = (parsed.commands.iter()).any(|command| {
        command.executable == matcher.executable && command.argv.iter().any(is_variable)
    });
    let words: Vec<_> = matcher.args.iter().chain(&matcher.args_in_order).collect();
    (parsed.has_hidden || (takes_variable && !words.is_empty()))
        && has(&matcher.executable)
        && words.into_iter().all(has)
        && matcher.original_includes.as_ref().is_none_or(|text| line.contains(text))
}

pub fn matches(matcher: &CommandMatcher, command: &Command) -> Result<bool, TooSlow> {
    let mut rest = command.argv.iter();
    if command.executable != matcher.executable
        || !matcher.args.iter().all(|word| command.argv.contains(word))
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
