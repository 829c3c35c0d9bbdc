//! Options that several commands share.

mod build_context;
pub mod listen;
mod logins;
pub mod machine;
pub mod network;
pub mod project;
pub mod runtime;
pub mod source;

use std::ops::RangeInclusive;

use clap::builder::TypedValueParser;
use jiff::{Span, SpanRelativeTo};

pub const TTL_SECONDS: RangeInclusive<i64> = 30..=86_400;

/// Parses a lifetime in seconds.
pub fn ttl() -> impl TypedValueParser<Value = u32> {
    seconds(*TTL_SECONDS.start() as u32..=*TTL_SECONDS.end() as u32)
}

/// Parses a number of seconds, or a duration such as `90m` or `1h30m`.
pub fn seconds(range: RangeInclusive<u32>) -> impl TypedValueParser<Value = u32> {
    move |text: &str| {
        let with_units = || text.parse::<Span>()?.to_duration(SpanRelativeTo::days_are_24_hours());
        let whole = |it: jiff::SignedDuration| (it.subsec_nanos() == 0).then_some(it.as_secs());
        let seconds = text.parse().ok().or_else(|| whole(with_units().ok()?));
        let seconds = seconds.ok_or("it is not a whole number of seconds, or a time such as 2h")?;
        let within = u32::try_from(seconds).ok().filter(|it| range.contains(it));
        within.ok_or_else(|| format!("{seconds} is not in {range:?}"))
    }
}

/// Validates the name of a new sandbox. The daemon checks the name too, but a usage error must not
/// start a daemon.
pub fn new_name(name: &str) -> Result<String, &'static str> {
    let is_well_formed = name.len() <= 63
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if !is_well_formed {
        Err("a name is 1 to 63 letters, digits, `.`, `_` or `-`, and begins with a letter or digit")
    } else if name.starts_with("task-") || name.starts_with("runtime-") {
        Err("names that begin with `task-` or `runtime-` are reserved")
    } else {
        Ok(name.to_owned())
    }
}
