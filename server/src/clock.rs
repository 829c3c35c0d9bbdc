//! The host's wall clock, which deadlines follow across sleep and restarts.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

fn since_epoch() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub fn unix_seconds() -> i64 {
    since_epoch().as_secs() as i64
}

pub fn unix_nanos() -> i64 {
    since_epoch().as_nanos() as i64
}
