//! Decides which new paths Git would ignore.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use bstr::{BString, ByteSlice};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::Refusal;

/// One directory's ignore patterns, which take precedence over the patterns of its parents.
pub struct Rules {
    directory: BString,
    text: Vec<u8>,
    /// The patterns are compiled on first use, because a change that adds no path needs no rules.
    matcher: OnceCell<Option<Gitignore>>,
    outer: Option<Rc<Rules>>,
}

impl Rules {
    pub fn new(directory: &[u8], text: Vec<u8>, outer: Option<Rc<Self>>) -> Rc<Self> {
        Rc::new(Self { directory: directory.into(), text, matcher: OnceCell::new(), outer })
    }

    /// Whether Git would ignore `path`. The path must lie below this directory, and none of its
    /// parents may be ignored.
    pub fn ignore(&self, path: &[u8], is_directory: bool) -> Result<bool, Refusal> {
        for rules in std::iter::successors(Some(self), |rules| rules.outer.as_deref()) {
            let Some(matcher) = rules.matcher.get_or_init(|| compile(&rules.text)) else {
                return Err(Refusal::IgnoreRules(rules.directory.clone()));
            };
            let relative = &path[rules.directory.len()..];
            let relative = OsStr::from_bytes(relative.strip_prefix(b"/").unwrap_or(relative));
            let verdict = matcher.matched(relative, is_directory);
            if !verdict.is_none() {
                return Ok(verdict.is_ignore());
            }
        }
        Ok(false)
    }
}

fn compile(text: &[u8]) -> Option<Gitignore> {
    let mut builder = GitignoreBuilder::new(".");
    builder.allow_unclosed_class(false);
    for line in text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).lines() {
        // Git treats a malformed pattern as matching nothing.
        let _ = builder.add_line(None, &escape_braces(&line.to_str_lossy()));
    }
    builder.build().ok()
}

/// Escapes braces. The matcher reads `{a,b}` as alternatives, but Git reads braces literally.
fn escape_braces(pattern: &str) -> String {
    let mut escaped = String::with_capacity(pattern.len());
    let mut after_backslash = false;
    for c in pattern.chars() {
        if matches!(c, '{' | '}') && !after_backslash {
            escaped.push('\\');
        }
        after_backslash = c == '\\' && !after_backslash;
        escaped.push(c);
    }
    escaped
}
