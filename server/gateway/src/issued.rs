//! The tokens that a server issues in exchange for a secret. The guest gets placeholders for them,
//! which work as the secret's own placeholder does.

use std::collections::VecDeque;

use bytes::Bytes;
use http::HeaderValue;
use serde_json::Value;

use crate::scrub::Replacement;

/// A guest can ask for tokens without end, so only the latest ones are kept.
const MAX_TOKENS: usize = 64;
/// The names of the JSON members that hold a token, in lower case and without underscores.
const NAMES: [&str; 2] = ["accesstoken", "refreshtoken"];

#[derive(Default)]
pub struct IssuedTokens {
    count: u64,
    /// Each replacement turns a token into its placeholder.
    redactions: VecDeque<Replacement>,
}

impl IssuedTokens {
    pub fn redactions(&self) -> impl Iterator<Item = Replacement> {
        self.redactions.iter().cloned()
    }

    /// Replaces the tokens in `value` with placeholders. Returns whether there were any.
    pub fn hide(&mut self, variable: &str, value: &mut Value) -> bool {
        let mut has_tokens = false;
        match value {
            Value::Array(items) => {
                items.iter_mut().for_each(|item| has_tokens |= self.hide(variable, item));
            }
            Value::Object(members) => {
                for (name, member) in members {
                    let is_token = NAMES.contains(&&*name.to_lowercase().replace('_', ""));
                    has_tokens |= match member {
                        Value::String(token) if is_token => self.hide_token(variable, token),
                        _ => self.hide(variable, member),
                    };
                }
            }
            _ => {}
        }
        has_tokens
    }

    fn hide_token(&mut self, variable: &str, token: &mut String) -> bool {
        // A client reads the expiry time from a JSON Web Token, so only the signature is hidden.
        let is_jwt = token.starts_with("eyJ") && token.split('.').count() == 3;
        let start = token.rfind('.').filter(|_| is_jwt).map_or(0, |dot| dot + 1);
        let from = Bytes::copy_from_slice(&token.as_bytes()[start..]);
        if from.is_empty() || HeaderValue::from_bytes(&from).is_err() {
            return false;
        }
        self.count += 1;
        let placeholder = format!("dynocap-{variable}-token-{}-placeholder", self.count);
        token.replace_range(start.., &placeholder);
        if self.redactions.len() == MAX_TOKENS {
            self.redactions.pop_front();
        }
        self.redactions.push_back(Replacement { from, to: placeholder.into() });
        true
    }
}
