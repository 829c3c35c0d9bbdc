//! Reads the front matter of a `SKILL.md`.
//!
//! This is not a YAML parser, because harnesses accept front matter that is not valid YAML, such as
//! a description with an unquoted colon.

use std::sync::LazyLock;

use regex::Regex;

// `sdk.mjs` has the same two expressions.
static BLOCK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)^\u{feff}?---[ \t\r]*(\n.*?\n)---").unwrap());
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\nname:[ \t]*["']?([A-Za-z0-9][A-Za-z0-9._-]*)["']?[ \t\r]*\n"#).unwrap()
});

/// Returns the skill's `name`, if that is a plain word, and the text after the front matter.
pub fn split_front_matter(text: &str) -> (Option<&str>, &str) {
    let Some(block) = BLOCK.find(text) else { return (None, text.trim_start_matches('\u{feff}')) };
    let name = NAME.captures(block.as_str()).and_then(|found| found.get(1));
    (name.map(|name| name.as_str()), &text[block.end()..])
}
