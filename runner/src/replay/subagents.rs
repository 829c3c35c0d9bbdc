//! Delays answers, so that a background subagent ends at the same point as in the recording.
//!
//! Claude Code tells the model that a subagent has ended in the next request that it makes. Which
//! request that is depends on how long the model took, and a replay answers at once. Therefore:
//!
//! - A subagent's last answer waits until the parent has made its last request without the notice.
//! - The answer to that request waits until the subagent has ended.
//! - Subagents whose notices share a request end in the order of those notices.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::request::Parts;
use crate::json::{any_string, each_object};

/// How long the harness gets to queue a notice after the subagent's last answer. The player cannot
/// see that happen.
const NOTICE_DELAY: Duration = Duration::from_secs(1);
/// The parent may run long commands first, but a harness does not wait for an answer forever.
const MAX_WAIT_FOR_PARENT: Duration = Duration::from_secs(240);
/// This wait is shorter, because the subagent may itself be waiting for something that its parent
/// does next.
const MAX_WAIT_FOR_SUBAGENT: Duration = Duration::from_secs(30);

/// Matches a notice. The group is the id of the call that started the subagent.
static NOTICE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"<task-notification>[^/]*</task-id>[^<]*<tool-use-id>([\w-]+)<")
        .expect("the pattern is valid")
});

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    NotRequested,
    Requested,
    Answered,
}

/// The turns that one turn's answer waits for.
#[derive(Clone, Copy, Default)]
struct Conditions {
    requested: Option<usize>,
    /// The last turn of a subagent.
    answered: Option<usize>,
}

pub struct Schedule {
    conditions: BTreeMap<usize, Conditions>,
    stages: watch::Sender<Vec<Stage>>,
}

/// What an answer must wait for before it is sent.
pub struct Delay {
    turn: usize,
    conditions: Conditions,
    stages: watch::Sender<Vec<Stage>>,
}

impl Schedule {
    /// `turns` holds the whole request of each recorded turn.
    pub fn new(turns: &[Parts]) -> Self {
        let turns = Vec::from_iter(turns.iter().map(messages));
        let mut conditions = BTreeMap::<usize, Conditions>::new();
        for (turn, request) in turns.iter().enumerate() {
            let is_continued = |earlier: &usize| is_continued_by(&turns[*earlier], request);
            let Some(parent) = (0..turn).rev().find(is_continued) else { continue };
            let added = serde_json::json!(request[turns[parent].len()..]).to_string();
            let mut previous = None;
            for notice in NOTICE.captures_iter(&added) {
                let Some(prompt) = prompt_of(&notice[1], request) else { continue };
                let is_free = |at: &usize| conditions.get(at).is_none_or(|c| c.requested.is_none());
                let is_last = |&at: &usize| {
                    has_prompt(&turns[at], &prompt)
                        && prompt_of(&notice[1], &turns[at]).is_none()
                        && !turns[at + 1..turn].iter().any(|next| is_continued_by(&turns[at], next))
                };
                let Some(last) = (0..turn).rev().filter(is_free).find(is_last) else { continue };
                let entry = conditions.entry(last).or_default();
                (entry.requested, entry.answered) = (Some(parent), previous.or(entry.answered));
                // An answer that starts the subagent cannot wait for that subagent.
                if prompt_of(&notice[1], &turns[parent]).is_some() {
                    conditions.entry(parent).or_default().answered = Some(last);
                }
                previous = Some(last);
            }
        }
        Self { conditions, stages: watch::Sender::new(vec![Stage::NotRequested; turns.len()]) }
    }

    /// Notes that the harness has requested `turn`.
    pub fn request(&self, turn: usize) -> Delay {
        self.stages.send_modify(|stages| stages[turn] = Stage::Requested);
        let conditions = self.conditions.get(&turn).copied().unwrap_or_default();
        Delay { turn, conditions, stages: self.stages.clone() }
    }
}

impl Delay {
    pub async fn wait(self) {
        if let Some(turn) = self.conditions.requested {
            timeout(MAX_WAIT_FOR_PARENT, self.until(turn, Stage::Requested)).await.ok();
        }
        if let Some(turn) = self.conditions.answered
            && timeout(MAX_WAIT_FOR_SUBAGENT, self.until(turn, Stage::Answered)).await.is_ok()
        {
            sleep(NOTICE_DELAY).await;
        }
        self.stages.send_modify(|stages| stages[self.turn] = Stage::Answered);
    }

    async fn until(&self, turn: usize, stage: Stage) {
        // The wait cannot fail, because `self` keeps the channel open.
        self.stages.subscribe().wait_for(|stages| stages[turn] >= stage).await.ok();
    }
}

/// A request's messages, without the settings, which may change within a conversation.
fn messages(parts: &Parts) -> Vec<&Value> {
    parts.iter().filter(|part| part.0.starts_with("messages[")).map(|part| &part.1).collect()
}

/// Whether `later` is a later request of the same conversation.
fn is_continued_by(earlier: &[&Value], later: &[&Value]) -> bool {
    earlier.len() < later.len() && later.starts_with(earlier)
}

/// The prompt that the tool call `id` gave to a subagent.
fn prompt_of(id: &str, messages: &[&Value]) -> Option<String> {
    let mut prompt = None;
    for message in messages {
        each_object(message, &mut |call| {
            if call["id"] == id {
                prompt = call["input"]["prompt"].as_str().map(str::to_owned);
            }
        });
    }
    prompt
}

fn has_prompt(messages: &[&Value], prompt: &str) -> bool {
    let is_prompt = |message: &Value| any_string(message, &|text| text.trim() == prompt.trim());
    messages.iter().any(|message| message["role"] == "user" && is_prompt(message))
}
