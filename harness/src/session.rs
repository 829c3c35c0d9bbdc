//! Conversations of several turns. Each turn is a new process that resumes the stored session.

use serde_json::Value;

use crate::agents::{HarnessId, Launch};
use crate::conversation::{Conversation, Usage};

/// Pi lets its caller choose the id of a session.
const PI_SESSION: &str = "dynobox";

impl HarnessId {
    /// Makes the harness store its session, which Pi does in `directory`. Returns whether the
    /// harness can resume a session at all.
    pub fn keep_session(self, directory: &str, launch: &mut Launch) -> bool {
        if self == Self::Pi {
            launch.arguments.retain(|argument| argument != "--no-session");
            let options = ["--session-dir", directory, "--session-id", PI_SESSION];
            launch.arguments.extend(options.map(String::from));
        }
        !matches!(self, Self::Cursor | Self::Antigravity)
    }

    /// Returns the arguments that continue the session of `transcript`. They must come last. Returns
    /// `None` if the transcript names no session.
    pub fn resume_arguments(self, transcript: &str) -> Option<Vec<String>> {
        let session = |key: &str| {
            let mut events = transcript.lines().filter_map(|it| serde_json::from_str(it).ok());
            events.find_map(|event: Value| event[key].as_str().map(str::to_owned))
        };
        Some(match self {
            Self::ClaudeCode => vec![format!("--resume={}", session("session_id")?)],
            Self::Codex => vec!["resume".into(), "--".into(), session("thread_id")?, "-".into()],
            Self::Opencode => vec![format!("--session={}", session("sessionID")?)],
            Self::Pi => Vec::new(),
            Self::Cursor | Self::Antigravity => return None,
        })
    }

    /// Takes all tools from the model, for a run that only answers a question.
    pub fn remove_tools(self, launch: &mut Launch) {
        let arguments: &[&str] = match self {
            Self::ClaudeCode => &["--tools=", "--strict-mcp-config", "--system-prompt", ANSWER],
            Self::Codex => &["-c", "features.shell_tool=false", "-c", r#"web_search="disabled""#],
            Self::Pi => &["--no-tools", "--no-context-files", "--system-prompt", ANSWER],
            Self::Opencode => {
                launch.env.insert("OPENCODE_PERMISSION".into(), r#"{"*":"deny"}"#.into());
                &[]
            }
            Self::Cursor | Self::Antigravity => &[],
        };
        launch.arguments.extend(arguments.iter().map(|&argument| argument.to_owned()));
    }

    pub fn reports_cost(self) -> bool {
        matches!(self, Self::ClaudeCode | Self::Opencode | Self::Pi)
    }
}

/// Replaces a coding agent's long system prompt, which a question does not need and would pay for.
const ANSWER: &str = "Answer the user's message in the form that it asks for.";

impl Conversation {
    /// Adds the next turn of the same session. `lines_before` is the number of lines in the earlier
    /// turns' transcripts.
    pub fn append(&mut self, id: HarnessId, next: Self, lines_before: usize) {
        self.usage = match id {
            // These two report the totals of the whole session.
            HarnessId::ClaudeCode | HarnessId::Codex => next.usage.or(self.usage),
            _ => Usage::sum([self.usage, next.usage]),
        };
        self.tool_events.extend(next.tool_events);
        self.stray_lines.extend(next.stray_lines.iter().map(|line| line + lines_before));
        self.damaged_line = self.damaged_line.or(next.damaged_line.map(|it| it + lines_before));
        self.has_unreported_calls |= next.has_unreported_calls;
        (self.final_message, self.finished, self.failure) =
            (next.final_message, next.finished, next.failure);
    }
}

impl Usage {
    /// Returns `None` if no usage is known.
    pub fn sum(parts: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        parts.into_iter().flatten().reduce(|a, b| Self {
            input_tokens: a.input_tokens.saturating_add(b.input_tokens),
            output_tokens: a.output_tokens.saturating_add(b.output_tokens),
            cost_usd: a.cost_usd.into_iter().chain(b.cost_usd).reduce(|a, b| a + b),
        })
    }
}
