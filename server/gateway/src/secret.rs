//! Secrets, and their substitution into request headers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST};
use http::{HeaderMap, HeaderValue};

use crate::scrub::{Replacement, replace};
use crate::{HostPattern, SettingsError};

/// A shorter value would occur in responses by chance, and redacting it would corrupt them.
const MIN_BYTES: usize = 4;
const MAX_BYTES: usize = 16 * 1024;

/// A value that the guest sees only as a placeholder. The type implements neither `Debug` nor
/// `Serialize`, so that the value cannot reach a log or the store.
#[derive(Clone)]
pub struct Secret {
    variable: String,
    placeholder: String,
    value: Bytes,
    hosts: Vec<HostPattern>,
}

impl Secret {
    pub fn new(
        variable: &str,
        value: Bytes,
        hosts: Vec<HostPattern>,
        placeholder: Option<String>,
    ) -> Result<Self, SettingsError> {
        let is_word = variable.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        if !is_word || !variable.starts_with(|c: char| !c.is_ascii_digit()) {
            return Err(SettingsError::Variable);
        }
        // The default placeholder is the same in every run, so that files and recordings which
        // contain it stay valid.
        let placeholder = placeholder.unwrap_or_else(|| format!("dynocap-{variable}-placeholder"));
        let fits = |length| (MIN_BYTES..=MAX_BYTES).contains(&length);
        let why = if !fits(value.len()) {
            "its value must be 4 bytes to 16 KiB long"
        } else if HeaderValue::from_bytes(&value).is_err() {
            "its value has a line break or another character that no HTTP header can carry"
        } else if !fits(placeholder.len()) || !placeholder.bytes().all(|b| b.is_ascii_graphic()) {
            "its placeholder must be 4 bytes to 16 KiB of ASCII without spaces"
        } else if hosts.is_empty() {
            "it names no host"
        } else {
            return Ok(Self { variable: variable.to_owned(), placeholder, value, hosts });
        };
        Err(SettingsError::Secret { variable: variable.to_owned(), why })
    }

    pub fn hosts(&self) -> &[HostPattern] {
        &self.hosts
    }

    /// The `KEY=VALUE` entry for the guest's environment, with the placeholder as the value.
    pub(crate) fn guest_variable(&self) -> String {
        format!("{}={}", self.variable, self.placeholder)
    }

    /// The replacement that turns the secret's value back into its placeholder.
    pub(crate) fn redaction(&self) -> Replacement {
        Replacement { from: self.value.clone(), to: self.placeholder.clone().into() }
    }
}

/// Replaces the placeholders in `headers` with the secrets' values. Returns the extra replacements
/// that the response needs, which redact the base64 form of Basic credentials.
pub fn substitute(secrets: &[&Secret], headers: &mut HeaderMap) -> Vec<Replacement> {
    let substitutions: Vec<_> =
        secrets.iter().map(|secret| secret.redaction().reversed()).collect();
    let mut encoded = Vec::new();
    for (name, value) in headers.iter_mut().filter(|(name, _)| *name != HOST) {
        let mut text = replace(&substitutions, value.as_bytes());
        if name == AUTHORIZATION
            && let Some(basic) = substitute_in_basic_auth(&substitutions, value.as_bytes())
        {
            text = [b"Basic ", &basic.to[..]].concat();
            encoded.push(basic.reversed());
        }
        if let Ok(substituted) = HeaderValue::from_bytes(&text) {
            *value = substituted;
        }
    }
    encoded
}

/// Replaces placeholders inside Basic credentials, where Git and `curl -u` send a token as base64.
fn substitute_in_basic_auth(substitutions: &[Replacement], header: &[u8]) -> Option<Replacement> {
    let (scheme, encoded) = header.split_at_checked(6)?;
    let plain = STANDARD.decode(encoded).ok().filter(|_| scheme.eq_ignore_ascii_case(b"basic "))?;
    let substituted = replace(substitutions, &plain);
    (substituted != plain).then(|| Replacement {
        from: Bytes::copy_from_slice(encoded),
        to: STANDARD.encode(substituted).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret(variable: &str, value: &'static str) -> Result<Secret, SettingsError> {
        Secret::new(variable, value.into(), vec!["api.test".parse().unwrap()], None)
    }

    #[test]
    fn placeholders_are_replaced_plainly_and_in_basic_credentials() {
        let (key, other) = (secret("KEY", "real-one").unwrap(), secret("KEY2", "second").unwrap());
        let basic = STANDARD.encode("git:dynocap-KEY2-placeholder");
        let mut headers = HeaderMap::new();
        headers.insert("x-api-key", "a dynocap-KEY-placeholder b".parse().unwrap());
        headers.insert(AUTHORIZATION, format!("basic {basic}").parse().unwrap());

        let undo = substitute(&[&key, &other], &mut headers);

        let real = STANDARD.encode("git:second");
        assert_eq!(headers["x-api-key"], "a real-one b");
        assert_eq!(headers[AUTHORIZATION], format!("Basic {real}"));
        assert_eq!(replace(&undo, real.as_bytes()), basic.as_bytes());
    }

    #[test]
    fn unusable_secrets_are_refused_without_their_value() {
        for (variable, value) in
            [("", "canary"), ("A=canary", "long"), ("A", "x"), ("A", "canary\n")]
        {
            let error = secret(variable, value).err().expect("refused").to_string();
            assert!(!error.contains("canary"), "{error}");
        }
    }
}
