//! Decides whether a request matches a recorded request, ignoring text that varies between runs.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::bodies::digest_of;
use super::conceal::Concealer;

/// A wildcard for any text, which a user may put into a recorded request.
const ANY: &str = "__ANY__";
/// Shorter values are not renamed, because they could occur in a response by chance.
const MIN_RENAMED_BYTES: usize = 4;
const KEPT_BYTES: usize = 48;
const SHOWN_LINES: usize = 14;
const SHOWN_CHARS: usize = 200;

const DAY: &str = "(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?,? +";
const MONTH: &str = "(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|\
    Aug(?:ust)?|Sep(?:tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)";

/// Matches the markers that replace secrets and the checkout's path in a recording.
static MARKER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"__(?:REDACTED[\w.-]*?|PROJECT)__").expect("the pattern is valid")
});

/// Matches text that may vary between runs. A capture group marks a name that the model may repeat
/// in its responses.
static VARIABLE_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        // Details that harnesses report about the machine and about each command.
        r"OS Version: (?u:.)*",
        r#"(?i:chunk[ _]id|original[ _]token[ _]count|duration_ms|wall_time_seconds)[":> \\]+[\w.]+"#,
        r"(?:with ID|agentId): (\w+)|\b(?:session ID|pid|PID)[:= ]+(\d+)",
        r"/tasks/(\w+)\.output",
        r"\b(ses_[0-9A-Za-z]{26})\b",
        // A skill is staged twice, and OpenCode names whichever copy it happens to read last.
        r"job/\.(?:agents|claude)/skills/",
        // Dates, times and durations.
        r"\b\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d[:_]\d\d(?:[:_]\d\d(?:[._,]\d+)?)?)?",
        &format!(r"\b{DAY}\d\d? {MONTH} \d{{4}}"),
        &format!(
            r"\b(?:{DAY})?{MONTH} +\d{{1,4}}(?:,? +\d{{4}})?(?: +\d\d:\d\d(?::\d\d)?(?: UTC)?(?: \d{{4}})?)?"
        ),
        r"\b\d\d?/\d\d?/\d{4}\b|\byear is \d{4}|\b\d\d?:\d\d:\d\d(?:\.\d+)?(?: [AP]M)?",
        r"\b(?:\d+m ?)?\d+(?:\.\d+)? ?(?:ms|s|secs?|seconds?)\b",
        // Temporary paths, ports that the system chose, and ids.
        r"(/tmp/[\w.-]*\w)",
        r"((?:localhost|127\.0\.0\.1):[3-6]\d{4})\b",
        r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})",
        r"\b([0-9a-f]{7,})\b",
    ];
    Regex::new(&format!("(?-u){}", patterns.join("|"))).expect("the pattern is valid")
});

/// Maps each name in a recording, such as a temporary path, to the corresponding name in this run.
pub type Renames = BTreeMap<String, String>;

/// The first place at which two requests differ.
pub struct Difference {
    pub at: String,
    recorded: String,
    live: String,
}

/// Returns the first difference between two values. Names that vary between the values are added to
/// `renames`.
pub fn difference(
    at: &str,
    recorded: &Value,
    live: &Value,
    renames: &mut Renames,
) -> Option<Difference> {
    match (recorded, live) {
        _ if recorded == live => None,
        (Value::String(recorded), Value::String(live)) => text(at, recorded, live, renames),
        (Value::Array(recorded), Value::Array(live)) if recorded.len() == live.len() => {
            let mut pairs = recorded.iter().zip(live).enumerate();
            pairs.find_map(|(i, (a, b))| difference(&format!("{at}[{i}]"), a, b, renames))
        }
        (Value::Object(was), Value::Object(now)) if was.keys().eq(now.keys()) => {
            let mut pairs = was.iter().zip(now.values());
            pairs.find_map(|((name, a), b)| difference(&format!("{at}.{name}"), a, b, renames))
        }
        _ => Some(Difference::new(at, &format!("{recorded:#}"), &format!("{live:#}"))),
    }
}

pub fn text(at: &str, recorded: &str, live: &str, renames: &mut Renames) -> Option<Difference> {
    let (recorded, live) = (normalize_text(recorded), normalize_text(live));
    let (mut was, now): (Vec<_>, Vec<_>) =
        (recorded.split('\n').collect(), live.split('\n').collect());
    // Matching lines are made equal, so that the diff shows only the other lines.
    for (was, now) in was.iter_mut().zip(&now) {
        if was != now && line_matches(was, now, renames) {
            *was = now;
        }
    }
    let is_match = was == now
        || (recorded.contains(ANY)
            && fits(
                &without_variable_text(&renamed(&recorded, renames)),
                &without_variable_text(&live),
            ));
    (!is_match).then(|| Difference::new(at, &was.join("\n"), &live))
}

/// Replaces the recording's names in `text` with this run's names.
pub fn renamed(text: &str, renames: &Renames) -> String {
    renames.iter().fold(text.to_owned(), |text, (from, to)| match from.starts_with("__") {
        true => text.replace(from, to),
        false => replace_word(&text, from, to),
    })
}

/// Replaces the text that may vary between runs with NUL.
pub fn without_variable_text(text: &str) -> String {
    VARIABLE_TEXT.replace_all(&normalize_text(text), "\0").into()
}

/// Replaces the end of each long line with a digest, unless the line has a secret or variable text.
pub fn abridged(text: &str, concealer: &Concealer) -> String {
    let abridge = |line: &str| {
        let is_stable =
            |_: &String| !VARIABLE_TEXT.is_match(line) && concealer.conceal(line) == line;
        abridged_line(line).filter(is_stable).unwrap_or_else(|| line.to_owned())
    };
    Vec::from_iter(normalize_text(text).split('\n').map(abridge)).join("\n")
}

/// Returns `None` if the line is too short to be worth abridging.
fn abridged_line(line: &str) -> Option<String> {
    let (start, _) = line[..line.floor_char_boundary(KEPT_BYTES)].rsplit_once(' ')?;
    (line.len() > 2 * KEPT_BYTES).then(|| format!("{start} ... {}", digest_of(line)))
}

/// Replaces `from` with `to`, except where `from` is part of a longer word.
pub fn replace_word(text: &str, from: &str, to: &str) -> String {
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

/// Whether `live` matches the line `recorded`, where each marker in `recorded` matches any one
/// word.
pub fn fits_redacted(recorded: &str, live: &str) -> bool {
    let literals: Vec<_> = MARKER.split(recorded).map(regex::escape).collect();
    literals.len() > 1
        && Regex::new(&format!("^{}$", literals.join(r"\S*"))).is_ok_and(|line| line.is_match(live))
}

/// Removes byte-order marks and carriage returns, and turns JSON-escaped line breaks into real line
/// breaks.
fn normalize_text(text: &str) -> String {
    text.replace(['\r', '\u{feff}'], "").replace(r"\r\n", "\n").replace(r"\n", "\n")
}

fn line_matches(recorded: &str, live: &str, renames: &mut Renames) -> bool {
    // A line is abridged only if it holds no secret, and the two runs may know different secrets.
    let abridges = |short: &str, long: &str| abridged_line(long).is_some_and(|line| line == short);
    if abridges(recorded, live) || abridges(live, recorded) {
        return true;
    }
    if let Some(found) = changed_names(recorded, live) {
        renames.extend(found);
        return true;
    }
    let known = renamed(recorded, renames);
    if let Some(found) = changed_names(&known, live) {
        renames.extend(found);
        return true;
    }
    // A marker whose value is known in this run matches only that value.
    fits_redacted(&without_variable_text(&known), &without_variable_text(live))
}

/// Returns the pairs of names that changed, or `None` if the lines differ in more than variable
/// text.
fn changed_names(recorded: &str, live: &str) -> Option<Vec<(String, String)>> {
    if !VARIABLE_TEXT.split(recorded).eq(VARIABLE_TEXT.split(live)) {
        return None;
    }
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let is_epoch = |text: &str| matches!(text.len(), 10 | 13) && text.starts_with(['1', '2']);
    let name =
        |found: &regex::Captures| Some(found.iter().skip(1).flatten().next()?.as_str().to_owned());
    let mut names = Vec::new();
    for (was, now) in VARIABLE_TEXT.captures_iter(recorded).zip(VARIABLE_TEXT.captures_iter(live)) {
        let texts = [&was[0], &now[0]];
        // A long decimal number matches the pattern for hexadecimal ids, but is far more often a
        // result. So it may differ only if it is a timestamp.
        if texts[0] != texts[1]
            && texts.into_iter().all(is_number)
            && !texts.into_iter().all(is_epoch)
        {
            return None;
        }
        let pair = name(&was).zip(name(&now));
        names.extend(pair.filter(|(was, now)| was != now && was.len() >= MIN_RENAMED_BYTES));
    }
    Some(names)
}

fn fits(pattern: &str, text: &str) -> bool {
    let literals: Vec<_> = pattern.split(ANY).collect();
    let [first, middle @ .., last] = &literals[..] else { return pattern == text };
    let rest = text.strip_prefix(first).and_then(|rest| {
        middle.iter().try_fold(rest, |rest, literal| Some(rest.split_once(literal)?.1))
    });
    rest.is_some_and(|rest| rest.ends_with(last))
}

impl Difference {
    pub fn new(at: &str, recorded: &str, live: &str) -> Self {
        Self { at: at.into(), recorded: recorded.into(), live: live.into() }
    }

    /// Formats the start of a diff from the recording to this run, without credentials.
    pub fn show(&self, concealer: &Concealer) -> String {
        let sides =
            [&self.recorded, &self.live].map(|side| concealer.conceal(side.trim_end_matches('\n')));
        let [was, now] = sides.each_ref().map(|side| Vec::from_iter(side.lines()));
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(2);
        let diff = similar::TextDiff::configure().deadline(deadline).diff_slices(&was, &now);
        let operations = diff.grouped_ops(1).concat();
        let changes: Vec<_> = operations.iter().flat_map(|each| diff.iter_changes(each)).collect();
        // A long line is shown from a little before its first difference.
        let mut changed = changes.iter().filter(|c| c.tag() != similar::ChangeTag::Equal);
        let (first, second) =
            (changed.next(), changed.find(|c| c.tag() == similar::ChangeTag::Insert));
        let common = first.zip(second).map_or(0, |(a, b)| {
            a.value().chars().zip(b.value().chars()).take_while(|(a, b)| a == b).count()
        });
        let skipped = if common > SHOWN_CHARS / 2 { common - SHOWN_CHARS / 4 } else { 0 };
        let mut lines = vec![format!("{} (- recorded, + now)", self.at)];
        lines.extend(changes.iter().take(SHOWN_LINES).map(|change| {
            let length = change.value().chars().count();
            let skipped = if length >= common { skipped } else { 0 };
            let text: String = change.value().chars().skip(skipped).take(SHOWN_CHARS).collect();
            let dots = |is_cut| if is_cut { "..." } else { "" };
            let (before, after) = (dots(skipped > 0), dots(length > skipped + SHOWN_CHARS));
            format!("  {} {before}{text}{after}", change.tag())
        }));
        lines.extend((changes.len() > SHOWN_LINES).then(|| "  ...".into()));
        lines.join("\n")
    }
}
