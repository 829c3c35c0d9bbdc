//! Decides how a harness's turn ended.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use crate::agents::HarnessId;
use crate::conversation::Conversation;

/// How long a harness may keep running without output after it has reported the end of its turn.
pub const LINGER: Duration = Duration::from_secs(5);

static RATE_LIMIT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)\b429\b|rate[ _]limit|too many requests|usage limit|overloaded|quota").unwrap()
});

/// Why a turn failed. It is displayed as the rest of a sentence that starts with the harness's id.
#[derive(Debug, PartialEq, Eq)]
pub enum TurnFailure<'a> {
    /// The exit code is not 0. The note says more, for example that memory ran out.
    Exited { code: i32, note: &'a str },
    /// The transcript reports an error.
    Reported,
    /// The transcript ends before the turn does.
    Unfinished,
}

impl<'a> TurnFailure<'a> {
    /// Returns `None` if the turn succeeded. `exit` is the exit code and its note, or `None` if the
    /// harness was ended after [`LINGER`].
    ///
    /// An exit code of 0 does not prove success, because some harnesses exit with 0 after an error
    /// from their model.
    pub fn find(exit: Option<(i32, &'a str)>, conversation: &Conversation) -> Option<Self> {
        match exit {
            Some((code, note)) if code != 0 => Some(Self::Exited { code, note }),
            _ if conversation.failure.is_some() => Some(Self::Reported),
            _ if !conversation.finished => Some(Self::Unfinished),
            _ => None,
        }
    }
}

impl fmt::Display for TurnFailure<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited { code, note } => {
                f.write_str(format!("exited with code {code}. {note}").trim_end())
            }
            Self::Reported => f.write_str("reported a failure."),
            Self::Unfinished => f.write_str("stopped before the end of its turn."),
        }
    }
}

/// Whether the transcript so far says that the turn is over.
pub fn has_finished(id: HarnessId, transcript: &str) -> bool {
    id.harness().parse(transcript, "").finished
}

/// Whether the failure that the harness reported is a rate limit or a quota of the model's
/// provider.
pub fn is_rate_limited(conversation: &Conversation) -> bool {
    conversation.failure.as_deref().is_some_and(|failure| RATE_LIMIT.is_match(failure))
}
