//! Keeps credentials, and the path of the checkout, out of a recording.
//!
//! The gateway already shows its secrets as placeholders. This is for those that reach the guest:
//! from a dyno's `env`, from a fixture, or from a server that hands out tokens.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use dynocap_client::v1;
use regex::Regex;
use serde_json::{Map, Value};
use url::{Url, form_urlencoded};

use super::likeness::Renames;
use crate::job::Job;

const REDACTED: &str = "__REDACTED__";
const PROJECT: &str = "__PROJECT__";
/// A shorter value would be found by chance in other text, which would be damaged by its removal.
const MIN_BYTES: usize = 8;
/// For a name such as `key` or `token`, which often holds something else.
const MIN_GUESSED_BYTES: usize = 16;

pub static MARKER: LazyLock<Regex> = LazyLock::new(|| pattern(r"__(?:REDACTED\w*?|PROJECT)__"));
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)secret|passw(or)?d|cookie|(key|token|credentials?|auth|authorization|signature|(\b|_)(sig|pat|pass))$",
    )
});
static SURE_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)secret$|passw(or)?d$|authorization|api.?key|(access|refresh).?token")
});
static SHAPE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?-u)(?:\b|\\n)(sk-[\w-]{32,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|npm_[A-Za-z0-9]{36}\b|AKIA[A-Z0-9]{16}|AIza[\w-]{35}|xox[abprs]-[\w-]{10,}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,})",
    )
});

#[derive(Default)]
pub struct Redactor {
    /// Each credential, with its marker.
    secrets: BTreeMap<String, String>,
    project: Option<String>,
    /// What this run has for the markers that have a name.
    pub renames: Renames,
}

impl Redactor {
    pub fn new(job: &Job) -> Self {
        let project = job.project.as_ref().map(|root| root.to_string_lossy().into_owned());
        let renames = project.iter().map(|root| (PROJECT.into(), root.clone())).collect();
        let mut this = Self { secrets: BTreeMap::new(), project, renames };
        for (name, value) in &job.task.env {
            if is_credential(name) && value.len() >= MIN_BYTES {
                let marker = format!("__REDACTED_{name}__");
                this.add(value, &marker);
                this.renames.insert(marker, value.clone());
            }
            this.learn_url(value);
        }
        this
    }

    pub fn learn(&mut self, secret: &str) {
        self.add(secret, REDACTED);
    }

    /// Learns the credentials in a request or a response.
    pub fn learn_message(&mut self, url: &str, headers: &[v1::HttpHeader], body: Option<&str>) {
        self.learn_url(url);
        for v1::HttpHeader { name, value } in headers {
            let value = String::from_utf8_lossy(value);
            match name.as_str() {
                "location" => self.learn_url(&value),
                "cookie" | "set-cookie" => {
                    let count = if name == "cookie" { usize::MAX } else { 1 };
                    let pairs = value.split(';').take(count).filter_map(|c| c.split_once('='));
                    pairs.for_each(|(_, value)| self.learn_named(name, value));
                }
                // What follows a scheme such as `Bearer`.
                _ => self.learn_named(name, value.rsplit(' ').next().unwrap_or_default()),
            }
        }
        let body = body.unwrap_or_default();
        // Prose is left whole: a package's description may show a made-up key, and has a checksum.
        let is_word = !body.trim().contains(char::is_whitespace);
        if is_word || body.trim_start().starts_with(['{', '[']) {
            self.learn_text(body);
        }
        if let Ok(members) = serde_json::from_str::<Map<_, Value>>(body) {
            for (name, value) in members.iter().filter(|(name, _)| *name != "prompt_cache_key") {
                self.learn_named(name, value.as_str().unwrap_or_default());
            }
        } else if is_word {
            self.learn_query(body.trim());
        }
    }

    /// Learns what has the form of a well-known kind of credential.
    pub fn learn_text(&mut self, text: &str) {
        SHAPE.captures_iter(text).for_each(|found| self.learn(&found[1]));
    }

    pub fn learn_url(&mut self, text: &str) {
        if let Some(password) = Url::parse(text).ok().as_ref().and_then(Url::password) {
            self.learn(password);
        }
        self.learn_query(text.split_once('?').map_or("", |(_, query)| query));
    }

    pub fn conceal(&self, text: &str) -> String {
        let text = self.conceal_secrets(text);
        self.project.iter().fold(text, |text, root| swap(&text, root, PROJECT))
    }

    pub fn conceal_secrets(&self, text: &str) -> String {
        let mut present: Vec<_> = self.secrets.iter().filter(|(s, _)| text.contains(*s)).collect();
        // One may be a part of another.
        present.sort_by_key(|(secret, _)| std::cmp::Reverse(secret.len()));
        present.iter().fold(text.to_owned(), |text, (secret, marker)| text.replace(*secret, marker))
    }

    fn learn_query(&mut self, query: &str) {
        for pair in query.split('&') {
            let Some((name, written)) = pair.split_once('=') else { continue };
            self.learn_named(name, written);
            form_urlencoded::parse(pair.as_bytes()).for_each(|(_, v)| self.learn_named(name, &v));
        }
    }

    fn learn_named(&mut self, name: &str, value: &str) {
        if is_credential(name) && (value.len() >= MIN_GUESSED_BYTES || SURE_NAME.is_match(name)) {
            self.learn(value);
        }
    }

    fn add(&mut self, secret: &str, marker: &str) {
        if secret.len() < MIN_BYTES || secret.ends_with("-placeholder") || MARKER.is_match(secret) {
            return;
        }
        let quoted = Value::from(secret).to_string();
        let encoded: String = form_urlencoded::byte_serialize(secret.as_bytes()).collect();
        self.secrets.entry(secret.into()).or_insert(marker.into());
        for form in [&quoted[1..quoted.len() - 1], &encoded] {
            self.secrets.entry(form.into()).or_insert(REDACTED.into());
        }
    }
}

/// Whether a variable, header or field of this name may hold one.
pub fn is_credential(name: &str) -> bool {
    NAME.is_match(name)
}

/// Replaces `from` where it is not a part of a longer word.
pub fn swap(text: &str, from: &str, to: &str) -> String {
    let (mut result, mut done) = (String::new(), 0);
    for (at, _) in text.match_indices(from) {
        let (before, after) = (&text[..at], &text[at + from.len()..]);
        let begins = !before.ends_with(char::is_alphanumeric) || before.ends_with(r"\n");
        if begins && !after.starts_with(char::is_alphanumeric) {
            result.extend([&text[done..at], to]);
            done = at + from.len();
        }
    }
    result + &text[done..]
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}
