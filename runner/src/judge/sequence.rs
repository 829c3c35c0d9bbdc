//! Judges `sequence.inOrder`. Each step takes the first match after the previous step's match.

use dynocap_harness::ToolEvent;

use super::command::{self, Commands, ObservedCommand};
use super::{Finding, Inconclusive, Verdict, shell, tool};
use crate::dyno::{Check, CommandMatcher, TextMatcher, ToolMatcher};
use crate::text::excerpt;

/// The position after the previous step's match. Several steps can match within one shell call.
#[derive(Default)]
struct Cursor {
    event: usize,
    /// How many bytes of the current event's script earlier steps have consumed.
    offset: usize,
    /// How many bytes of the current event's script text matchers have consumed.
    text_offset: usize,
    /// The index of the current event's first unconsumed command.
    command: usize,
    /// The index of the first unconsumed call to a mock.
    call: usize,
    last: Option<Source>,
}

/// The evidence that gives a match its position in the order.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Transcript,
    Calls,
    Both,
}

pub fn in_order(steps: &[Check], events: &[ToolEvent], commands: &Commands) -> Finding {
    let only_commands = steps.iter().all(|step| matches!(step, Check::CommandCalled(_)));
    let (mut cursor, mut last) = (Cursor::default(), String::new());
    let verdict = |done, last: &str| {
        let observed = format!("matched {done} of {} ordered steps{last}", steps.len());
        Verdict { matched_steps: Some(done), ..Verdict::new(done == steps.len(), observed) }
    };
    for (done, step) in steps.iter().enumerate() {
        let found = match step {
            Check::ToolCalled(matcher) => cursor.tool(matcher, events)?,
            Check::CommandCalled(matcher) => cursor.command(matcher, commands, only_commands)?,
            _ => None,
        };
        let Some(found) = found else {
            return Ok(verdict(done, &last));
        };
        last = format!("; the last was {found}");
    }
    Ok(verdict(steps.len(), ""))
}

impl Cursor {
    fn enter(&mut self, event: usize) {
        if event != self.event {
            *self = Self { event, call: self.call, last: self.last, ..Self::default() };
        }
    }

    fn tool(
        &mut self,
        matcher: &ToolMatcher,
        events: &[ToolEvent],
    ) -> Result<Option<String>, Inconclusive> {
        for (index, event) in events.iter().enumerate().skip(self.event) {
            let offset = if index == self.event { self.offset } else { 0 };
            let line = event.command.as_deref().unwrap_or_default();
            let script = shell::unwrap(line).unwrap_or_else(|| line.to_owned());
            let within = match (&matcher.command, script.get(offset..)) {
                (Some(TextMatcher::Equals(_) | TextMatcher::StartsWith(_)), _) if offset > 0 => {
                    None
                }
                (Some(wanted), Some(rest)) if event.command.is_some() => {
                    tool::find_text(wanted, rest)?
                }
                _ => None,
            };
            if let Some(found) = within {
                self.enter(index);
                self.offset = script.ceil_char_boundary(offset + found.end).max(offset + 1);
                self.text_offset = self.offset;
            } else if offset == 0 && tool::matches(matcher, event)? {
                self.enter(index + 1);
            } else {
                continue;
            }
            self.last = Some(Source::Transcript);
            return Ok(Some(tool::show(event)));
        }
        Ok(None)
    }

    fn command(
        &mut self,
        matcher: &CommandMatcher,
        commands: &Commands,
        only_commands: bool,
    ) -> Result<Option<String>, Inconclusive> {
        let mut candidates: Vec<_> = commands.all.iter().collect();
        if only_commands {
            candidates.sort_by_key(|seen| (seen.call.is_none(), seen.call));
        }
        let mut unordered = None;
        for seen in candidates {
            if !command::matches(matcher, &seen.command)? {
                continue;
            }
            match self.precedes(seen, only_commands) {
                Some(true) => {
                    self.pass(seen);
                    return Ok(Some(excerpt(&seen.command.original)));
                }
                Some(false) => {}
                None => unordered = Some(excerpt(&seen.command.original)),
            }
        }
        unordered.map_or(Ok(None), |command| {
            Err(Inconclusive(format!(
                "the order of {command} and the other steps cannot be determined"
            )))
        })
    }

    /// Whether the cursor is before `seen`. Returns `None` if neither the transcript nor the order
    /// of calls to mocks can tell.
    fn precedes(&self, seen: &ObservedCommand, only_commands: bool) -> Option<bool> {
        match (seen.call, seen.position) {
            (Some(call), _) if call < self.call => Some(false),
            (Some(_), _) if only_commands && self.last != Some(Source::Transcript) => Some(true),
            (_, Some((event, number))) if self.last != Some(Source::Calls) => {
                let is_later = number >= self.command && seen.command.end > self.text_offset;
                Some(event > self.event || (event == self.event && is_later))
            }
            _ => None,
        }
    }

    fn pass(&mut self, seen: &ObservedCommand) {
        if let Some((event, number)) = seen.position {
            self.enter(event);
            (self.command, self.offset) = (number + 1, self.offset.max(seen.command.end));
        }
        self.call = seen.call.map_or(self.call, |call| call + 1);
        self.last = Some(match (seen.call, seen.position) {
            (None, _) => Source::Transcript,
            (Some(_), None) => Source::Calls,
            (Some(_), Some(_)) => Source::Both,
        });
    }
}
