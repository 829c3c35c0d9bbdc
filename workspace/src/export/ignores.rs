//! Decides which new paths Git would ignore.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use bstr::{BString, ByteSlice};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::Refusal;

/// One directory's patterns, over those of the directories above it.
pub struct Rules {
    directory: BString,
    text: Vec<u8>,
    /// Compiled on first use: a change that adds no path needs no rules.
    matcher: OnceCell<Option<Gitignore>>,
    outer: Option<Rc<Rules>>,
}

impl Rules {
    pub fn new(directory: &[u8], text: Vec<u8>, outer: Option<Rc<Self>>) -> Rc<Self> {
        Rc::new(Self { directory: directory.into(), text, matcher: OnceCell::new(), outer })
    }

    /// `path` lies below this directory, and no directory above it is ignored.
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
        // To Git, a malformed pattern matches nothing.
        let _ = builder.add_line(None, &escape_braces(&line.to_str_lossy()));
    }
    builder.build().ok()
}

/// The matcher reads `{a,b}` as a choice and Git does not, so it would leave out too much.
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
