//! Watches one turn of a harness, and says how the turn ended.
//!
//! A harness that has printed its answer may still be at work: it can wait for a background
//! command, wake up on a timer, or compact its context and retry. So a turn lasts until the harness
//! exits. The one exception is a harness that has reported that it will do no more.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use crate::agents::HarnessId;
use crate::conversation::{Activity, Conversation};
use crate::text::{shorten, tail};

/// How long a harness gets to exit after it has reported that it will do no more.
const EXIT_SECONDS: u32 = 5;

static REJECTED_KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)\b401\b|authentication_(error|failed)|invalid.{0,3}api.key|api key not valid")
        .unwrap()
});
static RATE_LIMIT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)\b429\b|rate[ _]limit|too many requests|usage limit|overloaded|quota").unwrap()
});

/// What a harness has printed so far.
pub trait Transcript {
    /// A number that changes whenever `stdout` does, and is cheaper to get.
    fn stdout_bytes(&self) -> usize;
    fn stdout(&self) -> String;
    fn stderr(&self) -> String;
}

#[derive(Debug, PartialEq, Eq)]
pub enum End {
    /// The note says more about the exit, for example that memory ran out.
    Exited { code: i32, note: String },
    /// The harness reported that it would do no more, but did not exit.
    Settled,
    /// The caller ended the harness. The text is a sentence that says why.
    CutShort(String),
}

impl End {
    pub fn exit_code(&self) -> Option<i32> {
        if let Self::Exited { code, .. } = self { Some(*code) } else { None }
    }
}

/// Waits for `run`, which runs the harness and fills `transcript`. After [`End::Settled`], `run` has
/// been dropped, and the caller must make sure that the harness ends.
pub async fn watch<E>(
    id: HarnessId,
    transcript: &impl Transcript,
    run: impl Future<Output = Result<End, E>>,
) -> Result<End, E> {
    let settled = async {
        let (mut length, mut silent_seconds) = (0, 0u32);
        while silent_seconds != EXIT_SECONDS || !read(id, transcript).1.is_settled {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let earlier = std::mem::replace(&mut length, transcript.stdout_bytes());
            silent_seconds = if earlier == length { silent_seconds + 1 } else { 0 };
        }
    };
    tokio::select! {
        biased;
        end = run => end,
        () = settled => Ok(End::Settled),
    }
}

fn read(id: HarnessId, transcript: &impl Transcript) -> (Conversation, Activity) {
    id.harness().read(&transcript.stdout(), "")
}

/// Why a turn failed.
#[derive(Debug, PartialEq, Eq)]
pub struct TurnFailure {
    /// How the turn ended, followed by what the harness said about that.
    pub details: Vec<String>,
    pub refusal: Option<Refusal>,
}

/// A refusal by the model's provider that the user can do something about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    RejectedKey,
    RateLimit,
}

impl TurnFailure {
    /// Returns `None` if the turn succeeded. An exit code of 0 does not prove success, because some
    /// harnesses exit with 0 after an error from their model.
    pub fn find(id: HarnessId, end: &End, transcript: &impl Transcript) -> Option<Self> {
        let (Conversation { failure, finished, .. }, activity) = read(id, transcript);
        let (summary, shows_stderr) = match end {
            End::CutShort(reason) => (reason.clone(), false),
            End::Exited { code, note } if *code != 0 => {
                (format!("{id} exited with code {code}. {note}"), true)
            }
            _ if failure.is_some() => (format!("{id} reported a failure."), false),
            _ if !finished => (format!("{id} stopped before the end of its turn."), true),
            _ => return None,
        };
        let mut details = vec![summary];
        match (&activity.retried_error, &failure) {
            (Some(error), _) => details.push(format!("Its last request failed: {}", tail(error))),
            (None, failure) => details.extend(failure.as_deref().map(tail)),
        }
        if finished && !activity.background_tasks.is_empty() {
            let tasks = shorten(&activity.background_tasks.join("; "), 500);
            details.push(format!("It had answered, and was waiting for background work: {tasks}"));
        }
        details.extend(shows_stderr.then(|| tail(&transcript.stderr())));
        let details = details.iter().map(|text| text.trim()).filter(|text| !text.is_empty());
        Some(Self {
            details: details.map(str::to_owned).collect(),
            refusal: activity.retried_error.or(failure).as_deref().and_then(Refusal::named_in),
        })
    }
}

impl Refusal {
    fn named_in(error: &str) -> Option<Self> {
        let patterns = [(Self::RejectedKey, &REJECTED_KEY), (Self::RateLimit, &RATE_LIMIT)];
        patterns.into_iter().find(|(_, pattern)| pattern.is_match(error)).map(|(kind, _)| kind)
    }

    /// States the refusal and the next step. `alternative` is appended to the advice on a rate
    /// limit.
    pub fn advice(self, alternative: &str) -> String {
        match self {
            Self::RejectedKey => "The model's provider rejected the key. Check that the key or \
                                  login is valid, and that it is for this provider and base URL."
                .into(),
            Self::RateLimit => {
                format!("The model's provider is limiting requests. Try later{alternative}.")
            }
        }
    }
}

#[cfg(test)]
mod tests;
