//! What is shown of one job, and the limits on it.

use serde::{Deserialize, Serialize};

use super::Fact;
use crate::evidence::Patch;
use crate::text::{MAX_SHOWN_CHARS, clip};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobDetail {
    pub facts: Vec<Fact>,
    pub diagnostics: Vec<String>,
    pub warnings: Vec<String>,
    pub assertions: Vec<AssertionView>,
    /// Empty if the harness never started.
    pub turns: Vec<TurnView>,
    /// Further evidence under its title, such as the calls to mocks.
    pub logs: Vec<(String, Listing<String>)>,
    pub patch: Option<Patch>,
    /// Why the job has less detail than usual.
    pub shortfall: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AssertionView {
    pub passed: bool,
    pub title: String,
    pub expected: Option<String>,
    pub observed: String,
    /// Steps or branches, and whether each passed, if that is known.
    pub steps: Vec<(String, Option<bool>)>,
    /// Says what `evidence` holds, such as "Matched".
    pub evidence_title: String,
    pub evidence: Listing<Excerpt>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Excerpt {
    pub label: Option<String>,
    pub text: String,
    /// The number of the tool call that the text comes from.
    pub call: Option<usize>,
}

impl Excerpt {
    pub(super) fn labelled(label: &str, text: &str) -> Self {
        Self { label: Some(label.into()), text: text.into(), call: None }
    }
}

/// A message of the user, and what the agent then did and answered.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnView {
    pub prompt: String,
    pub calls: Listing<CallView>,
    pub reply: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallView {
    /// The call's place in the job, counted from 1.
    pub number: usize,
    /// What the agent said before the call.
    pub preamble: Option<String>,
    pub tool: String,
    /// The command, or what the tool worked on.
    pub subject: String,
    /// The tool's whole input, if it holds more than `subject`.
    pub input: Option<String>,
    pub outcome: CallOutcome,
    pub output: Option<String>,
    /// The command line of each process after its depth in the tree. A parent precedes its children.
    pub processes: Listing<(u8, String)>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallOutcome {
    Succeeded,
    Failed,
    Denied,
    /// The harness reported no end of the call.
    #[default]
    #[serde(other)]
    Unknown,
}

/// The start of a list, and the number of items that follow it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Listing<T> {
    pub items: Vec<T>,
    pub omitted: usize,
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self::from_iter([])
    }
}

impl<T> FromIterator<T> for Listing<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self { items: Vec::from_iter(items), omitted: 0 }
    }
}

impl<T> Listing<T> {
    pub fn total(&self) -> usize {
        self.items.len().saturating_add(self.omitted)
    }

    /// Keeps the first `limit` items, and returns them.
    fn cut(&mut self, limit: usize) -> &mut [T] {
        self.omitted = self.total() - self.items.len().min(limit);
        self.items.truncate(limit);
        &mut self.items
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// Characters of one text.
    chars: usize,
    /// Calls of a turn, lines of a log, and files of a patch.
    items: usize,
    /// Processes of a call.
    processes: usize,
    /// Pieces of evidence for an assertion.
    excerpts: usize,
    /// Bytes of one file's diff.
    diff_bytes: usize,
}

impl Limits {
    /// A patch has limits of its own, which apply when it is made.
    pub const FULL: Self = Self {
        chars: MAX_SHOWN_CHARS,
        items: 1000,
        processes: 200,
        excerpts: 20,
        diff_bytes: usize::MAX,
    };
    pub const SHORT: Self =
        Self { chars: 500, items: 50, processes: 10, excerpts: 5, diff_bytes: 1000 };
    pub const VERDICTS: Self =
        Self { chars: 200, items: 0, processes: 0, excerpts: 0, diff_bytes: 0 };
}

impl JobDetail {
    pub fn within(mut self, limits: Limits) -> Self {
        let mut texts = Vec::from_iter(self.diagnostics.iter_mut().chain(&mut self.warnings));
        for AssertionView { title, expected, observed, steps, evidence, .. } in &mut self.assertions
        {
            texts.extend([title, observed].into_iter().chain(expected));
            texts.extend(steps.iter_mut().map(|(title, _)| title));
            texts.extend(evidence.cut(limits.excerpts).iter_mut().map(|it| &mut it.text));
        }
        for TurnView { prompt, calls, reply } in &mut self.turns {
            texts.extend([prompt].into_iter().chain(reply));
            for CallView { preamble, tool, subject, input, output, processes, .. } in
                calls.cut(limits.items)
            {
                texts
                    .extend([tool, subject].into_iter().chain(preamble).chain(input).chain(output));
                texts.extend(processes.cut(limits.processes).iter_mut().map(|(_, line)| line));
            }
        }
        texts.extend(self.logs.iter_mut().flat_map(|(_, lines)| lines.cut(limits.items)));
        texts.into_iter().for_each(|text| clip(text, limits.chars));
        self.patch.iter_mut().for_each(|patch| cut_patch(patch, limits));
        self
    }
}

fn cut_patch(Patch { files, ignored, problem }: &mut Patch, limits: Limits) {
    if files.len() > limits.items {
        *problem = Some(format!("Only {} of {} files are shown.", limits.items, files.len()));
    }
    files.truncate(limits.items);
    ignored.truncate(limits.items);
    for file in files.iter_mut().filter(|file| file.diff.len() > limits.diff_bytes) {
        let start = &file.diff[..file.diff.floor_char_boundary(limits.diff_bytes)];
        file.diff.truncate(start.rfind('\n').map_or(0, |end| end + 1));
        file.is_cut = true;
    }
}
