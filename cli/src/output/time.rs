//! Formats times and durations.

use jiff::{RoundMode, Span, SpanRound, Timestamp, Unit};

/// The current time, in seconds since the Unix epoch.
pub fn now() -> i64 {
    Timestamp::now().as_second()
}

/// The time left before `unix`, such as "29m 58s".
pub fn until(unix: i64) -> String {
    duration(unix.saturating_sub(now()))
}

/// The time since `unix`, such as "3m 5s ago".
pub fn ago(unix: i64) -> String {
    format!("{} ago", duration(now().saturating_sub(unix)))
}

/// Formats a duration in its two largest units. A negative duration gives "0s".
pub fn duration(seconds: i64) -> String {
    // A remote host can send any time, and a span has a limit.
    let seconds = seconds.clamp(0, u32::MAX.into());
    let smallest = match seconds {
        ..3600 => Unit::Second,
        3600..86_400 => Unit::Minute,
        86_400.. => Unit::Hour,
    };
    let units = SpanRound::new().largest(Unit::Day).smallest(smallest).days_are_24_hours();
    let span = Span::new().seconds(seconds).round(units.mode(RoundMode::Trunc));
    format!("{:#}", span.expect("the span is within its limit"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_at_most_two_units() {
        let shown = [-5, 59, 60, 1798, 3659, 604_799, i64::MAX].map(duration);
        assert_eq!(shown, ["0s", "59s", "1m", "29m 58s", "1h", "6d 23h", "49710d 6h"]);
    }
}
