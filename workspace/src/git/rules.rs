//! The patterns of `.gitignore` and `.gitattributes` files.

use std::rc::Rc;

use bstr::ByteSlice;

use super::StepBudget;
use super::glob::{matches_name, matches_sequence, split};

const ANY_DEPTH: &[u8] = b"**";

/// The `.gitignore` files that apply in a directory, highest precedence first.
pub struct Scope {
    pub rules: Rules,
    /// How many components deep the rules' directory is.
    pub depth: usize,
    pub outer: Option<Rc<Scope>>,
}

impl Scope {
    /// Whether Git would ignore the path with the components `names`. The path must lie below the
    /// scope's directory, and none of its parents may be ignored.
    pub fn ignores(
        &self,
        names: &[&[u8]],
        is_dir: bool,
        fold_case: bool,
        steps: &StepBudget,
    ) -> bool {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer.as_deref());
        scopes
            .find_map(|scope| {
                scope.rules.last_match(&names[scope.depth..], is_dir, fold_case, steps)
            })
            .is_some_and(|rule| !rule.negated)
    }
}

/// The patterns of one file.
#[derive(Clone, Debug, Default)]
pub struct Rules(Vec<Rule>);

#[derive(Clone, Debug)]
struct Rule {
    /// The pattern, split at its slashes. A pattern without a slash gets a leading `**`.
    segments: Vec<Vec<u8>>,
    negated: bool,
    only_dirs: bool,
    /// What follows the pattern on a line of `.gitattributes`.
    attributes: Vec<u8>,
}

impl Rules {
    pub fn of_ignore_file(text: &[u8]) -> Self {
        Self(lines(text).filter_map(|line| Rule::parse(trim_spaces(line), b"")).collect())
    }

    /// Parses a `.gitattributes` file, skipping macro definitions and quoted patterns.
    pub fn of_attributes_file(text: &[u8]) -> Self {
        let lines = lines(text).map(<[u8]>::trim_ascii);
        let lines = lines.filter(|line| !line.starts_with(b"[attr]") && !line.starts_with(b"\""));
        let rules = lines.filter_map(|line| {
            let (pattern, attributes) = line.split_at(line.find_byteset(b" \t")?);
            Rule::parse(pattern, attributes)
        });
        Self(rules.collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds rules that take precedence over the existing rules.
    pub fn extend(&mut self, stronger: Rules) {
        self.0.extend(stronger.0);
    }

    /// Whether the last matching rule ignores the path. Returns `None` if no rule matches.
    pub fn ignores(&self, names: &[&[u8]], is_dir: bool, fold_case: bool) -> Option<bool> {
        Some(!self.last_match(names, is_dir, fold_case, &StepBudget::unlimited())?.negated)
    }

    fn last_match(
        &self,
        names: &[&[u8]],
        is_dir: bool,
        fold_case: bool,
        steps: &StepBudget,
    ) -> Option<&Rule> {
        let mut rules = self.0.iter().rev().take_while(|_| steps.take(1));
        rules.find(|rule| rule.matches(names, is_dir, fold_case, steps))
    }

    /// Rewrites the rules so that they have the same effect on paths relative to the subdirectory
    /// `name`.
    pub fn within(&self, name: &[u8], fold_case: bool) -> Self {
        let mut rules = Vec::new();
        for rule in &self.0 {
            let mut segments = rule.segments.as_slice();
            while let [first, rest @ ..] = segments {
                if first == ANY_DEPTH {
                    rules.push(Rule { segments: segments.to_vec(), ..rule.clone() });
                    segments = rest;
                    continue;
                }
                let steps = StepBudget::unlimited();
                if !rest.is_empty() && matches_name(first, name, fold_case, &steps) {
                    rules.push(Rule { segments: rest.to_vec(), ..rule.clone() });
                }
                break;
            }
        }
        Self(rules)
    }

    pub fn to_text(&self) -> Vec<u8> {
        let mut text = Vec::new();
        for rule in &self.0 {
            text.extend(rule.negated.then_some(b'!'));
            match rule.segments.as_slice() {
                [any, name] if any == ANY_DEPTH && name.find_byteset(b"!#/").is_none() => {
                    text.extend(name);
                }
                segments => {
                    segments.iter().for_each(|name| text.extend([b"/", &name[..]].concat()))
                }
            }
            text.extend(rule.only_dirs.then_some(b'/'));
            text.extend(&rule.attributes);
            text.push(b'\n');
        }
        text
    }
}

/// Whether any attribute in a `.gitattributes` file makes a checked-out file differ from its blob.
pub fn converts_content(attributes: &[u8]) -> bool {
    lines(attributes).flat_map(|line| line.fields_with(char::is_whitespace).skip(1)).any(|word| {
        matches!(word, b"eol=crlf" | b"ident")
            || word.starts_with(b"filter=")
            || word.starts_with(b"working-tree-encoding=")
    })
}

/// The lines of a `.gitattributes` file that define macros, such as `[attr]lfs filter=lfs`.
pub fn macro_definitions(attributes: &[u8]) -> Vec<u8> {
    let macros = lines(attributes).filter(|line| line.trim_ascii_start().starts_with(b"[attr]"));
    bstr::concat(macros.flat_map(|line| [line, b"\n"]))
}

impl Rule {
    fn parse(pattern: &[u8], attributes: &[u8]) -> Option<Self> {
        let (negated, pattern) = pattern.strip_prefix(b"!").map_or((false, pattern), |p| (true, p));
        let (only_dirs, pattern) =
            pattern.strip_suffix(b"/").map_or((false, pattern), |p| (true, p));
        let mut segments = Vec::from_iter((!pattern.contains(&b'/')).then(|| ANY_DEPTH.to_vec()));
        for name in split(pattern.strip_prefix(b"/").unwrap_or(pattern)) {
            if matches!(name, b"" | b"." | b"..") {
                return None;
            }
            let stars = name.len() > 1 && name.iter().all(|&byte| byte == b'*');
            segments.push(if stars { ANY_DEPTH } else { name }.to_vec());
        }
        segments.dedup_by(|a, b| a == ANY_DEPTH && b == ANY_DEPTH);
        // A final `**` matches the contents of a directory, but not the directory itself.
        if segments.last().is_some_and(|last| last == ANY_DEPTH) {
            segments.push(b"*".to_vec());
        }
        Some(Self { segments, negated, only_dirs, attributes: attributes.to_vec() })
    }

    fn matches(&self, names: &[&[u8]], is_dir: bool, fold_case: bool, steps: &StepBudget) -> bool {
        // Most rules fail on the last component, so that component is compared first.
        let (Some((last, segments)), Some((name, parents))) =
            (self.segments.split_last(), names.split_last())
        else {
            return false;
        };
        (is_dir || !self.only_dirs)
            && matches_name(last, name, fold_case, steps)
            && matches_sequence(
                segments,
                parents,
                steps,
                |segment| segment == ANY_DEPTH,
                |segments, name| matches_name(&segments[0], name, fold_case, steps).then_some(1),
            )
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    text.lines().filter(|line| !line.starts_with(b"#"))
}

/// Drops trailing spaces, unless a backslash escapes them.
fn trim_spaces(line: &[u8]) -> &[u8] {
    let end = line.rfind_not_byteset(b" ").map_or(0, |last| last + 1);
    let backslashes = line[..end].iter().rev().take_while(|&&byte| byte == b'\\').count();
    &line[..line.len().min(end + backslashes % 2)]
}
