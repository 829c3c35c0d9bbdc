//! The simulated user of a conversation with several turns.

use dynocap_harness::HarnessConfig;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum User {
    /// The messages after the prompt. Each is sent whatever the agent said.
    Replies(Vec<String>),
    /// A model plays the user that `text` describes.
    Persona { text: String, harness: HarnessConfig, max_turns: usize },
}

impl User {
    /// The most turns that the agent gets, including the turn for the prompt.
    pub fn max_turns(&self) -> usize {
        match self {
            Self::Replies(replies) => replies.len() + 1,
            Self::Persona { max_turns, .. } => *max_turns,
        }
    }
}
