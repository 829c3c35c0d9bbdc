//! The ways in which programs commonly write a secret.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde_json::Value;

type Encode = fn(&str) -> String;

/// Each encoding, with the name that markers use for it. The names appear in stored files, so they
/// must not change.
pub const ENCODINGS: &[(&str, Encode)] = &[
    ("", str::to_owned),
    ("JSON", json),
    ("JSONTWICE", |text| json(&json(text))),
    // JSON as Python, PHP and Go escape it.
    ("JSONASCII", |text| unicode_escaped(&json(text), |c| !c.is_ascii())),
    ("JSONSLASH", |text| unicode_escaped(&json(text), |c| !c.is_ascii()).replace('/', r"\/")),
    ("JSONHTML", |text| unicode_escaped(&json(text), |c| "<>&".contains(c))),
    ("URL", |text| percent(text, "-._~", upper)),
    ("URLLOWER", |text| percent(text, "-._~", |byte| format!("%{byte:02x}"))),
    // Python's `quote`, and JavaScript's `encodeURIComponent` and `encodeURI`.
    ("URLPATH", |text| percent(text, "-._~/", upper)),
    ("URLCOMPONENT", |text| percent(text, "-._~!*'()", upper)),
    ("URLWHOLE", |text| percent(text, "-._~!*'();/?:@&=+$,#", upper)),
    ("URLPLUS", |text| percent(text, "-._~", upper).replace("%20", "+")),
    ("FORM", |text| url::form_urlencoded::byte_serialize(text.as_bytes()).collect()),
    ("BASE64A", |text| base64(text, 0)),
    ("BASE64B", |text| base64(text, 1)),
    ("BASE64C", |text| base64(text, 2)),
    ("BASE64URLA", |text| url_safe(&base64(text, 0))),
    ("BASE64URLB", |text| url_safe(&base64(text, 1))),
    ("BASE64URLC", |text| url_safe(&base64(text, 2))),
    ("HEX", |text| hex::encode(text)),
    ("XML", |text| quick_xml::escape::escape(text).into()),
    ("SHELL", |text| text.replace('\'', r"'\''")),
    ("REGEX", |text| text.chars().flat_map(regex_escaped).collect()),
];

/// Escapes `text` as a JSON string, without the quotes.
pub fn json(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn unicode_escaped(text: &str, is_escaped: fn(char) -> bool) -> String {
    let escape = |c: char| match is_escaped(c) {
        true => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        false => c.to_string(),
    };
    text.chars().map(escape).collect()
}

fn percent(text: &str, kept: &str, escape: fn(u8) -> String) -> String {
    let write = |byte: u8| match byte.is_ascii_alphanumeric() || kept.as_bytes().contains(&byte) {
        true => char::from(byte).to_string(),
        false => escape(byte),
    };
    text.bytes().map(write).collect()
}

fn upper(byte: u8) -> String {
    format!("%{byte:02X}")
}

/// Returns the base64 characters that depend only on `text`, when `text` starts `offset` bytes into
/// a group of three bytes.
fn base64(text: &str, offset: usize) -> String {
    let encoded = STANDARD_NO_PAD.encode([&[0; 2][..offset], text.as_bytes()].concat());
    let (start, end) = ((offset * 8).div_ceil(6), (offset + text.len()) * 8 / 6);
    encoded.get(start..end).unwrap_or_default().to_owned()
}

fn url_safe(base64: &str) -> String {
    base64.replace('+', "-").replace('/', "_")
}

fn regex_escaped(c: char) -> impl Iterator<Item = char> {
    r".*+?^${}()|[]\/".contains(c).then_some('\\').into_iter().chain([c])
}
