//! Formats times and durations.

use std::time::{SystemTime, UNIX_EPOCH};

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as i64)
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
    let seconds = seconds.max(0);
    for (size, unit, smaller_size, smaller_unit) in
        [(86_400, 'd', 3600, 'h'), (3600, 'h', 60, 'm'), (60, 'm', 1, 's')]
    {
        match (seconds / size, seconds % size / smaller_size) {
            (0, _) => {}
            (whole, 0) => return format!("{whole}{unit}"),
            (whole, rest) => return format!("{whole}{unit} {rest}{smaller_unit}"),
        }
    }
    format!("{seconds}s")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_at_most_two_units() {
        let shown = [-5, 59, 60, 1798, 3659, 604_799].map(duration);
        assert_eq!(shown, ["0s", "59s", "1m", "29m 58s", "1h", "6d 23h"]);
    }
}
