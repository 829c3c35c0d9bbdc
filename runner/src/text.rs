//! Converts text from dynos and agents for use in ids, paths, shells and terminals.

use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use dynocap_client::Failure;
pub use dynocap_harness::shorten;

const EXCERPT_CHARS: usize = 160;
/// The most that a report shows of one message, command or output.
pub(crate) const MAX_SHOWN_CHARS: usize = 8000;

/// Formats an error's message followed by its hint, as dynobox shows an error. An error that
/// converts to a [`Failure`] leaves the hint out of its own `Display`.
pub fn with_hint(error: impl Into<Failure>) -> String {
    let Failure { message, recovery, .. } = error.into();
    format!("{message} {recovery}").trim_end().to_owned()
}

pub fn is_shell(executable: &str) -> bool {
    ["bash", "sh", "zsh", "dash", "ksh"].contains(&executable)
}

pub(crate) fn is_id_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

/// Replaces each run of characters that are not `kept` with one dash.
pub(crate) fn dashed(text: &str, kept: impl Fn(char) -> bool) -> String {
    let (mut result, mut in_run) = (String::new(), false);
    for c in text.chars() {
        if kept(c) {
            result.push(c);
        } else if !in_run {
            result.push('-');
        }
        in_run = !kept(c);
    }
    result
}

/// Whether `word` is in `list`, whose words are separated by spaces.
pub(crate) fn has_word(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

/// Quotes `text` as one shell word, always in single quotes.
pub(crate) fn shell_quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub fn relative(path: &Path, cwd: &Path) -> String {
    path.strip_prefix(cwd).unwrap_or(path).to_string_lossy().into_owned()
}

/// Whether a terminal would treat `c` as a control character or as a change of text direction.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes `text` into one line that is safe to print on a terminal.
pub fn printable(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\t' => result.push(' '),
            c if is_unprintable(c) => result.extend(c.escape_default()),
            c => result.push(c),
        }
    }
    result
}

/// Prints escaped text to stderr. A write error is ignored, because there is nowhere to report it.
pub fn note(text: &str) {
    let lines: String = text.split('\n').map(|line| printable(line) + "\n").collect();
    io::stderr().write_all(lines.as_bytes()).ok();
}

pub(crate) fn excerpt(text: &str) -> String {
    match shorten(text, EXCERPT_CHARS) {
        short if short.is_empty() => "(empty)".into(),
        short => format!("\"{short}\""),
    }
}

/// Replaces the middle of a text that has over `limit` characters with a mark. Both ends stay,
/// because a command's error is usually at the end of its output.
pub(crate) fn clip(text: &mut String, limit: usize) {
    const MARK: &str = "\n[… left out …]\n";
    if text.chars().nth(limit).is_some() {
        let half = limit.saturating_sub(MARK.len()) / 2;
        let offset = |found: Option<(usize, char)>| found.map_or(0, |(offset, _)| offset);
        let (head, tail) = (text.char_indices().nth(half), text.char_indices().nth_back(half));
        *text = [&text[..offset(head)], MARK, &text[offset(tail)..]].concat();
    }
}

/// Returns a count with its noun, such as "1 job" or "2 jobs".
pub fn count(n: usize, noun: &str) -> String {
    let ending = match noun {
        _ if n == 1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{n} {noun}{ending}")
}

/// Resolves `.` and `..` in a relative path. Returns `None` if the path is absolute or leaves its
/// base directory.
pub(crate) fn normalise(path: &Path) -> Option<PathBuf> {
    let mut result = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => result.push(name),
            Component::CurDir => {}
            Component::ParentDir if result.pop() => {}
            _ => return None,
        }
    }
    Some(result)
}
