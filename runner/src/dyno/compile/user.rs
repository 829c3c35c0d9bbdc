//! Checks and compiles `user`.

use dynocap_harness::{HarnessConfig, HarnessId};
use strum::VariantArray;

use crate::dyno::User;
use crate::dyno::document::{Field, Problem};

const MAX_TURNS: usize = 20;
const DEFAULT_TURNS: usize = 5;

pub fn user(field: &Field) -> Result<User, Problem> {
    field.allow_only(&["replies", "persona", "harness", "model", "maxTurns"])?;
    let (key, value) = field.exactly_one(&["replies", "persona"])?;
    if key == "replies" {
        if let Some(other) = ["harness", "model", "maxTurns"].iter().find_map(|it| field.get(it)) {
            return Err(other.problem("goes with `persona` only"));
        }
        let replies = value.non_empty_list(Field::trimmed)?;
        if replies.len() >= MAX_TURNS {
            return Err(value.problem(format!("may have {} replies at most", MAX_TURNS - 1)));
        }
        return Ok(User::Replies(replies));
    }
    let id = field.optional("harness", |id| id.one_of(HarnessId::VARIANTS))?;
    let model = field.optional("model", Field::trimmed)?;
    let max_turns = field.optional("maxTurns", |turns| turns.within(2..=MAX_TURNS))?;
    Ok(User::Persona {
        text: value.trimmed()?,
        harness: HarnessConfig { model, ..id.unwrap_or(HarnessId::ClaudeCode).into() },
        max_turns: max_turns.unwrap_or(DEFAULT_TURNS),
    })
}
