//! Checks on the programs that the agent ran, from its shell calls and from calls to mocks.

use std::collections::BTreeSet;

use dynocap_harness::{ToolEvent, ToolKind};

use super::shell::{Command, Parsed};
use super::{Finding, Inconclusive, Verdict, shell};
use crate::dyno::{CommandMatcher, ScenarioSpec, TooSlow};
use crate::evidence::{MockCall, Phase};
use crate::text::excerpt;

/// Shell fragments that can change the lookup of a program, so that a bare name runs the real
/// program instead of its mock.
const PATH_CHANGES: &[&str] = &["PATH", "env -", "sudo", "command -p", "exec -c", "hash -p"];

pub struct ObservedCommand {
    pub command: Command,
    /// The index of the command's tool event, and the command's index within that event. For a call
    /// to a mock, this is `None` unless exactly one command in the transcript matches the call.
    pub position: Option<(usize, usize)>,
    /// The command's index among the calls to mocks.
    pub call: Option<usize>,
}

pub struct Commands<'a> {
    pub all: Vec<ObservedCommand>,
    /// Commands in the transcript that name a mocked program but never reached the mock, each with
    /// the index of its tool event.
    pub unanswered: Vec<(Command, usize)>,
    /// The index, the command line and the parse result of each shell event.
    lines: Vec<(usize, Option<&'a str>, Parsed)>,
}

impl<'a> Commands<'a> {
    pub fn new(spec: &ScenarioSpec, events: &'a [ToolEvent], calls: &[MockCall]) -> Self {
        let read = |line: &str| shell::parse(shell::unwrap(line).as_deref().unwrap_or(line));
        let lines: Vec<_> = (events.iter().enumerate())
            .filter(|(_, event)| event.kind == ToolKind::Shell)
            .map(|(index, event)| (index, event.command.as_deref()))
            .map(|(index, line)| (index, line, line.map(read).unwrap_or_default()))
            .collect();
        let written = lines.iter().flat_map(|(event, _, parsed)| {
            parsed.commands.iter().enumerate().map(|(number, command)| ObservedCommand {
                command: command.clone(),
                position: Some((*event, number)),
                call: None,
            })
        });
        // For a mocked program, the calls that reached the mock count instead of the transcript.
        let (mut mocked, mut all): (Vec<_>, Vec<_>) = written.partition(|seen| {
            seen.command.is_bare && spec.cli_mocks.contains_key(&seen.command.executable)
        });
        let calls: Vec<_> = calls.iter().filter(|call| call.phase == Phase::Harness).collect();
        let has_arrived = |command: &Command| {
            calls
                .iter()
                .any(|call| call.executable == command.executable && call.argv == command.argv)
        };
        let unanswered = (mocked.iter().filter(|seen| !has_arrived(&seen.command)))
            .filter_map(|seen| Some((seen.command.clone(), seen.position?.0)))
            .collect();

        let is_alone = |seen: &ObservedCommand| {
            let event = seen.position.map(|(event, _)| event);
            lines
                .iter()
                .any(|(index, _, parsed)| Some(*index) == event && parsed.commands.len() == 1)
        };
        for (number, call) in calls.into_iter().enumerate() {
            let fits = |seen: &ObservedCommand| {
                seen.command.executable == call.executable
                    && seen.command.argv == call.argv
                    && is_alone(seen)
            };
            let fitting: Vec<_> = (0..mocked.len()).filter(|&index| fits(&mocked[index])).collect();
            let seen = match fitting[..] {
                [only] => mocked.remove(only),
                _ => ObservedCommand { command: unpaired(call), position: None, call: None },
            };
            all.push(ObservedCommand { call: Some(number), ..seen });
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
        for (event, line, parsed) in self.lines.iter().filter(|_| verdict.passed) {
            let line = line.ok_or(Inconclusive(
                "the harness reported a shell call without its command".into(),
            ))?;
            if parsed.is_partial {
                return Err(Inconclusive(format!(
                    "{} is too long or nested too deeply to read",
                    excerpt(line)
                )));
            }
            if PATH_CHANGES.iter().any(|sign| line.contains(sign)) {
                for (command, _) in self.unanswered.iter().filter(|(_, at)| at == event) {
                    if matches(matcher, command)? {
                        return Err(Inconclusive(format!(
                            "{} may pass the mock by",
                            excerpt(line)
                        )));
                    }
                }
            }
            if may_hide(matcher, line, parsed)? {
                return Err(Inconclusive(format!("{} may run it indirectly", excerpt(line))));
            }
        }
        Ok(verdict)
    }
}

fn unpaired(call: &MockCall) -> Command {
    Command {
        executable: call.executable.clone(),
        is_bare: true,
        takes_more: false,
        argv: call.argv.clone(),
        original: [std::slice::from_ref(&call.executable), &call.argv].concat().join(" "),
        end: 0,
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
