//! The wall clock. Deadlines use this clock so that they hold across host sleep and restarts.

#[cfg(test)]
use std::sync::Arc;
use std::sync::LazyLock;
#[cfg(test)]
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

pub const SECOND_NANOS: i64 = 1_000_000_000;

#[derive(Clone)]
pub enum Clock {
    Host,
    /// A time in nanoseconds since the Unix epoch, which changes only when a test sets it.
    #[cfg(test)]
    Fake(Arc<AtomicI64>),
}

impl Clock {
    pub fn unix_seconds(&self) -> i64 {
        self.unix_nanos() / SECOND_NANOS
    }

    pub fn unix_nanos(&self) -> i64 {
        match self {
            Self::Host => {
                SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64
            }
            #[cfg(test)]
            Self::Fake(nanos) => nanos.load(Ordering::SeqCst),
        }
    }

    /// The wall clock minus a monotonic one. The offset changes when the wall clock is set and when
    /// the host sleeps, which are the changes that a running VM does not see.
    pub fn offset_nanos(&self) -> i64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        let monotonic_nanos = match self {
            Self::Host => START.elapsed().as_nanos() as i64,
            #[cfg(test)]
            Self::Fake(_) => 0,
        };
        self.unix_nanos() - monotonic_nanos
    }
}
