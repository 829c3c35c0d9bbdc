//! Judges `sequence.inOrder`. Each step takes the first match after the previous step's match.

use dynocap_harness::ToolEvent;

use super::command::{Commands, ObservedCommand};
use super::executed::Reached;
use super::{Finding, Inconclusive, Verdict, require_no_gap, shell, tool};
use crate::dyno::{Check, CommandMatcher, TextMatcher, ToolMatcher};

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
    /// The first unconsumed place among the observed processes or the calls to mocks.
    order: usize,
    last: Option<Source>,
}

/// The evidence that gives a match its position in the order.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Transcript,
    Order,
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
            Check::ToolCalled(_) if cursor.last == Some(Source::Order) => {
                let why = "the order of a tool call and the step before it cannot be determined";
                return Err(Inconclusive(why.into()));
            }
            Check::ToolCalled(matcher) => cursor.tool(matcher, events)?,
            Check::CommandCalled(matcher) => cursor.command(matcher, commands, only_commands)?,
            _ => None,
        };
        let Some(found) = found else {
            commands.audit.map_or(Ok(()), require_no_gap)?;
            return Ok(verdict(done, &last));
        };
        last = format!("; the last was {found}");
    }
    Ok(verdict(steps.len(), ""))
}

impl Cursor {
    fn enter(&mut self, event: usize) {
        if event != self.event {
            *self = Self { event, order: self.order, last: self.last, ..Self::default() };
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
        // Observed processes have one order, whatever the other steps are.
        let by_order = only_commands || commands.audit.is_some();
        let mut candidates: Vec<_> = commands.all.iter().collect();
        if by_order {
            candidates.sort_by_key(|seen| (seen.order.is_none(), seen.order));
        }
        let mut doubt = None;
        for seen in candidates {
            let may_have_run = matches!(seen.reached, Reached::Yes | Reached::Unknown);
            if !may_have_run || !commands.is_match(matcher, seen)? {
                continue;
            }
            match self.precedes(seen, by_order) {
                Some(true) if seen.reached == Reached::Yes => {
                    self.pass(seen);
                    return Ok(Some(commands.quote(seen)));
                }
                Some(true) => doubt = Some(commands.may_be_unreached(seen)),
                Some(false) => {}
                None => {
                    let command = commands.quote(seen);
                    doubt = Some(Inconclusive(format!(
                        "the order of {command} and the other steps cannot be determined"
                    )));
                }
            }
        }
        doubt.map_or(Ok(None), Err)
    }

    /// Whether the cursor is before `seen`. Returns `None` if neither the transcript nor the
    /// observed order can tell.
    fn precedes(&self, seen: &ObservedCommand, by_order: bool) -> Option<bool> {
        match (seen.order, seen.position) {
            (Some(order), _) if order < self.order => Some(false),
            (Some(_), _) if by_order && self.last != Some(Source::Transcript) => Some(true),
            (_, Some((event, number))) if self.last != Some(Source::Order) => {
                let is_later = number >= self.command && seen.command.end > self.text_offset;
                Some(event > self.event || (event == self.event && is_later))
            }
            _ => None,
        }
    }

    fn pass(&mut self, seen: &ObservedCommand) {
        // A process in the background may start after later tool calls.
        if let Some((event, number)) = seen.position.filter(|(event, _)| *event >= self.event) {
            self.enter(event);
            self.command = self.command.max(number + 1);
            self.offset = self.offset.max(seen.command.end);
        }
        self.order = seen.order.map_or(self.order, |order| order + 1);
        self.last = Some(match (seen.order, seen.position) {
            (None, _) => Source::Transcript,
            (Some(_), None) => Source::Order,
            (Some(_), Some(_)) => Source::Both,
        });
    }
}
