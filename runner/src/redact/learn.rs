//! Recognises the credentials in HTTP messages, by the names that they have or by their form.

use std::sync::LazyLock;

use http::HeaderMap;
use regex::Regex;
use url::{Url, form_urlencoded};

use super::Redactor;
use super::index::looks_random;
use super::literals;

/// The shortest value that counts as a credential under a vague name such as `key` or `token`,
/// unless the value looks random.
const MIN_GUESSED_BYTES: usize = 16;
/// How deep to look for JSON inside JSON strings or form values.
const MAX_NESTING: usize = 4;

static NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)secret|passw(or)?d|passphrase|cookie|(key|token|credentials?|auth|authorization|signature|(\b|_)(sig|pat|pass)|_pwd?)$",
    )
});
static SURE_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)secret$|passw(or)?d$|passphrase$|authorization|(api|private|secret|access).?key|(access|refresh|id|auth|session).?token",
    )
});
/// Matches names that are not credentials when they are nested in a JSON body. Such fields hold the
/// signatures and public keys of packages, which clients verify, and the signatures of a model's
/// reasoning.
static PUBLIC_NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)sig(nature)?$|public"));
/// Matches version requirements. A registry lists them under the names of dependencies, which may
/// look like the names of credentials.
static VERSION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:[\^~<>=v ]*[0-9]{1,4}\.[0-9x*]{1,4}(?:$|[. ])|npm:|workspace:|github:|file:)")
});
static SHAPE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?-u)(?:\b|\\n)(sk-[\w-]{32,}|[sr]k_live_\w{20,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|npm_[A-Za-z0-9]{36}\b|AKIA[A-Z0-9]{16}|AIza[\w-]{35}|xox[abprs]-[\w-]{10,}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,})",
    )
});
static MULTIPART_FIELD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"; name="([^"\r\n]+)"[^\r\n]*(?:\r\n[^\r\n]+)*\r\n\r\n((?s:.)*?)\r\n--"#)
});

impl Redactor {
    /// Learns the credentials in a request or a response.
    pub fn learn_message(&mut self, url: &str, headers: &HeaderMap, body: Option<&str>) {
        self.learn_from(url, headers, body, MAX_NESTING);
    }

    /// Like [`Self::learn_message`], but ignores JSON inside strings. In a conversation, that JSON
    /// is the content of files that the agent reads and edits, and a replay must be able to repeat
    /// the edits.
    pub fn learn_model_message(&mut self, url: &str, headers: &HeaderMap, body: Option<&str>) {
        self.learn_from(url, headers, body, 0);
    }

    fn learn_from(&mut self, url: &str, headers: &HeaderMap, body: Option<&str>, levels: usize) {
        self.learn_url(url);
        for (name, value) in headers {
            let (name, value) = (name.as_str(), String::from_utf8_lossy(value.as_bytes()));
            match name {
                "location" => self.learn_url(&value),
                "cookie" | "set-cookie" => {
                    let count = if name == "cookie" { usize::MAX } else { 1 };
                    let pairs = value.split(';').take(count).filter_map(|c| c.split_once('='));
                    pairs.for_each(|(_, value)| self.learn_named(name, value));
                }
                // The credential is the last word, after a scheme such as `Bearer`.
                _ => self.learn_named(name, value.rsplit(' ').next().unwrap_or_default()),
            }
        }
        let body = body.unwrap_or_default().trim_start_matches('\u{feff}').trim();
        // Prose is not searched. A package's description may show an example key, and redacting the
        // key would break the package's checksum.
        if is_json(body) || is_word(body) {
            self.learn_text(body);
        }
        self.learn_body(body, true, levels);
    }

    /// Learns the credentials in `text` that have a well-known format.
    pub fn learn_text(&mut self, text: &str) {
        well_known(text).for_each(|secret| self.learn(secret));
    }

    pub fn learn_url(&mut self, text: &str) {
        in_url(text).iter().for_each(|secret| self.learn(secret));
    }

    /// `levels` is how many more levels of JSON inside values may be parsed.
    fn learn_body(&mut self, body: &str, is_outermost: bool, levels: usize) {
        if is_json(body) || ["data:", "event:", "id:", ":"].iter().any(|s| body.starts_with(s)) {
            for literal in literals::find(body) {
                let is_top = is_outermost && literal.depth <= 1;
                self.learn_field(literal.name, &literal.decode().text, is_top, levels);
            }
        } else if body.starts_with("--") {
            for field in MULTIPART_FIELD.captures_iter(body) {
                self.learn_field(&field[1], &field[2], true, levels);
            }
        } else if is_word(body) {
            self.learn_url(&format!("?{body}"));
            for (name, value) in form_urlencoded::parse(body.as_bytes()) {
                self.learn_field(&name, &value, true, levels);
            }
        }
    }

    fn learn_field(&mut self, name: &str, value: &str, is_top: bool, levels: usize) {
        if levels > 0 && is_json(value) && value.contains('"') {
            return self.learn_body(value, false, levels - 1);
        }
        if is_web_address(value) {
            return self.learn_url(value);
        }
        if !is_credential(name) || name == "prompt_cache_key" || VERSION.is_match(value) {
            return;
        }
        // In nested data, a field that ends in `key` is often only the name of a file or a setting.
        let is_vague_key = name.to_lowercase().ends_with("key") && !SURE_NAME.is_match(name);
        let is_ordinary = PUBLIC_NAME.is_match(name)
            || (is_vague_key && (value.contains('.') || !looks_random(value)))
            || (!is_word(value) && !SURE_NAME.is_match(name));
        if is_top || !is_ordinary {
            self.learn_named(name, value.strip_prefix("Bearer ").unwrap_or(value));
        }
    }

    fn learn_named(&mut self, name: &str, value: &str) {
        if is_likely_credential(name, value) {
            self.learn(value);
        }
    }
}

/// Whether a variable, header or field of this name may hold a credential.
pub fn is_credential(name: &str) -> bool {
    // A form writes nested fields as `user[token]`.
    NAME.is_match(name.trim_end_matches(['[', ']']))
}

/// Returns the credentials in `text` that have a well-known format.
pub(super) fn well_known(text: &str) -> impl Iterator<Item = &str> {
    SHAPE.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str()))
}

/// A URL's password and the credentials in its query, both decoded and as they are written.
pub(super) fn in_url(text: &str) -> Vec<String> {
    let mut found = Vec::new();
    if let Some(password) = Url::parse(text).ok().as_ref().and_then(Url::password) {
        let decoded = percent_encoding::percent_decode_str(password).decode_utf8_lossy();
        found.extend([decoded.into(), password.to_owned()]);
    }
    for pair in text.split_once('?').into_iter().flat_map(|(_, query)| query.split('&')) {
        let Some((_, written)) = pair.split_once('=') else { continue };
        let fields = form_urlencoded::parse(pair.as_bytes());
        for (_, value) in fields.filter(|(name, value)| is_likely_credential(name, value)) {
            found.extend([value.into(), written.to_owned()]);
        }
    }
    found
}

fn is_likely_credential(name: &str, value: &str) -> bool {
    let name = name.trim_end_matches(['[', ']']);
    let looks_secret = value.len() >= MIN_GUESSED_BYTES || looks_random(value);
    // A table of translations or labels has `"password": "Password"`.
    is_credential(name)
        && (looks_secret || SURE_NAME.is_match(name))
        && !value.eq_ignore_ascii_case(name)
}

fn is_json(text: &str) -> bool {
    text.starts_with(['{', '['])
}

fn is_web_address(text: &str) -> bool {
    text.split_once("://").is_some_and(|(scheme, _)| is_word(scheme)) && is_word(text)
}

pub(super) fn is_word(text: &str) -> bool {
    !text.contains(char::is_whitespace)
}

pub(super) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}
