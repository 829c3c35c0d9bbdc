//! JavaScript regular expressions, with a time limit for each search.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use serde::{Deserialize, Serialize};

const TIME_LIMIT: Duration = Duration::from_secs(3);
const MAX_SOURCE_BYTES: usize = 4096;

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "(String, String)", into = "(String, String)")]
pub struct Pattern(Arc<Compiled>);

struct Compiled {
    source: String,
    flags: String,
    regex: regress::Regex,
    /// Set after a search times out. The search's thread cannot be stopped, so later searches fail
    /// at once instead of starting more threads.
    timed_out: AtomicBool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the regular expression {0} took over {limit} seconds", limit = TIME_LIMIT.as_secs())]
pub struct TooSlow(String);

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("a regular expression may have at most {MAX_SOURCE_BYTES} bytes")]
    TooLong,
    #[error("`{0}` is not a regular expression flag")]
    UnknownFlag(char),
    #[error("/{0}/ is not a regular expression: {1}")]
    Syntax(String, regress::Error),
}

impl Pattern {
    pub fn new(source: &str, flags: &str) -> Result<Self, PatternError> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(PatternError::TooLong);
        }
        if let Some(flag) = flags.chars().find(|&flag| !"dgimsuvy".contains(flag)) {
            return Err(PatternError::UnknownFlag(flag));
        }
        let regex = regress::Regex::with_flags(source, flags)
            .map_err(|error| PatternError::Syntax(source.into(), error))?;
        let (source, flags) = (source.to_owned(), flags.to_owned());
        Ok(Self(Arc::new(Compiled { source, flags, regex, timed_out: false.into() })))
    }

    pub fn source(&self) -> &str {
        &self.0.source
    }

    pub fn find(&self, text: &str) -> Result<Option<Range<usize>>, TooSlow> {
        if !self.0.timed_out.load(Ordering::Relaxed) {
            let (found, result) = mpsc::channel();
            let (compiled, text) = (self.0.clone(), text.to_owned());
            std::thread::spawn(move || found.send(compiled.regex.find(&text).map(|m| m.range())));
            if let Ok(range) = result.recv_timeout(TIME_LIMIT) {
                let sticky = self.0.flags.contains('y');
                return Ok(range.filter(|range| !sticky || range.start == 0));
            }
            self.0.timed_out.store(true, Ordering::Relaxed);
        }
        Err(TooSlow(self.to_string()))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{}/{}", self.0.source, self.0.flags)
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.source == other.0.source && self.0.flags == other.0.flags
    }
}

impl TryFrom<(String, String)> for Pattern {
    type Error = PatternError;

    fn try_from((source, flags): (String, String)) -> Result<Self, PatternError> {
        Self::new(&source, &flags)
    }
}

impl From<Pattern> for (String, String) {
    fn from(pattern: Pattern) -> Self {
        (pattern.0.source.clone(), pattern.0.flags.clone())
    }
}
