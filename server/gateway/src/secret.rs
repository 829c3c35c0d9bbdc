//! Secrets, and their substitution into request headers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST};
use http::{HeaderMap, HeaderValue};

use crate::web::scrub::{Replacement, replace};
use crate::{HostPattern, SettingsError};

/// Shorter values turn up by chance in responses, which would be damaged by their removal.
const MIN_BYTES: usize = 4;
const MAX_BYTES: usize = 16 * 1024;

/// Has neither `Debug` nor `Serialize`, so that its value cannot reach a log or the store.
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
        // The default is the same in every run, so that files and recordings that hold it last.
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

    /// `KEY=VALUE` for the guest's environment.
    pub(crate) fn guest_variable(&self) -> String {
        format!("{}={}", self.variable, self.placeholder)
    }

    /// Turns the value back into its placeholder.
    pub(crate) fn concealment(&self) -> Replacement {
        Replacement { from: self.value.clone(), to: self.placeholder.clone().into() }
    }
}

/// Puts secrets in place of their placeholders, and returns what must be undone in the response
/// beside the values themselves.
pub fn substitute(secrets: &[&Secret], headers: &mut HeaderMap) -> Vec<Replacement> {
    let reveal: Vec<_> = secrets.iter().map(|secret| secret.concealment().reversed()).collect();
    let mut encoded = Vec::new();
    for (name, value) in headers.iter_mut().filter(|(name, _)| *name != HOST) {
        let mut text = replace(&reveal, value.as_bytes());
        if name == AUTHORIZATION
            && let Some(basic) = reveal_in_basic(&reveal, value.as_bytes())
        {
            text = [b"Basic ", &basic.to[..]].concat();
            encoded.push(basic.reversed());
        }
        if let Ok(revealed) = HeaderValue::from_bytes(&text) {
            *value = revealed;
        }
    }
    encoded
}

/// Git and `curl -u` send a token inside base64.
fn reveal_in_basic(reveal: &[Replacement], header: &[u8]) -> Option<Replacement> {
    let (scheme, encoded) = header.split_at_checked(6)?;
    let plain = STANDARD.decode(encoded).ok().filter(|_| scheme.eq_ignore_ascii_case(b"basic "))?;
    let revealed = replace(reveal, &plain);
    (revealed != plain).then(|| Replacement {
        from: Bytes::copy_from_slice(encoded),
        to: STANDARD.encode(revealed).into(),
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
