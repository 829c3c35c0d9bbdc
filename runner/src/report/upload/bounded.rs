//! Text, lists and numbers whose limits are part of their types.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
pub enum LengthError {
    #[error("expected {min} to {max} characters, found {found}")]
    Text { min: usize, max: usize, found: usize },
    #[error("expected at most {max} items, found {found}")]
    List { max: usize, found: usize },
}

/// A string of `MIN` to `MAX` characters.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Text<const MAX: usize, const MIN: usize = 1>(String);

impl<const MAX: usize, const MIN: usize> Text<MAX, MIN> {
    /// Truncates `text` to `MAX` UTF-16 code units, so that the text also fits a receiver written
    /// in JavaScript.
    pub fn cut(text: &str) -> Self {
        let mut units = 0;
        let fits = |c: &char| {
            units += c.len_utf16();
            units <= MAX
        };
        Self(text.chars().take_while(fits).collect())
    }

    /// Like [`Self::cut`], but returns `None` if `text` is shorter than `MIN`.
    pub fn some(text: &str) -> Option<Self> {
        (text.len() >= MIN).then(|| Self::cut(text))
    }
}

impl<const MAX: usize, const MIN: usize> TryFrom<String> for Text<MAX, MIN> {
    type Error = LengthError;

    fn try_from(text: String) -> Result<Self, LengthError> {
        match text.chars().count() {
            length if (MIN..=MAX).contains(&length) => Ok(Self(text)),
            found => Err(LengthError::Text { min: MIN, max: MAX, found }),
        }
    }
}

impl<const MAX: usize, const MIN: usize> Deref for Text<MAX, MIN> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// A list that fails to deserialize if it has more than `MAX` items.
#[derive(Serialize, Deserialize)]
#[serde(try_from = "Vec<T>")]
pub struct List<T, const MAX: usize>(pub Vec<T>);

impl<T, const MAX: usize> List<T, MAX> {
    pub fn cut(items: impl IntoIterator<Item = T>) -> Self {
        Self(items.into_iter().take(MAX).collect())
    }
}

impl<T, const MAX: usize> TryFrom<Vec<T>> for List<T, MAX> {
    type Error = LengthError;

    fn try_from(items: Vec<T>) -> Result<Self, LengthError> {
        match items.len() {
            length if length <= MAX => Ok(Self(items)),
            found => Err(LengthError::List { max: MAX, found }),
        }
    }
}

impl<T, const MAX: usize> Deref for List<T, MAX> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

/// A number from `MIN` to `MAX`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u32")]
pub struct Number<const MIN: u32, const MAX: u32>(u32);

#[derive(Debug, thiserror::Error)]
#[error("expected {min} to {max}, found {found}")]
pub struct RangeError {
    min: u32,
    max: u32,
    found: u32,
}

impl<const MIN: u32, const MAX: u32> TryFrom<u32> for Number<MIN, MAX> {
    type Error = RangeError;

    fn try_from(found: u32) -> Result<Self, RangeError> {
        let error = RangeError { min: MIN, max: MAX, found };
        (MIN..=MAX).contains(&found).then_some(Self(found)).ok_or(error)
    }
}

impl<const MIN: u32, const MAX: u32> Deref for Number<MIN, MAX> {
    type Target = u32;

    fn deref(&self) -> &u32 {
        &self.0
    }
}

pub type HttpStatus = Number<100, 599>;

/// The version of an upload. Each version adds optional fields to the one before, and has the name
/// of what it adds.
pub type Version = Number<4, 8>;

impl Version {
    pub const OLDEST: Self = Self(4);
    pub const MCP: Self = Self(5);
    pub const REPOSITORY: Self = Self(6);
    pub const CONVERSATION: Self = Self(7);
    pub const HTTP: Self = Self(8);
    pub const NEWEST: Self = Self::HTTP;
}
