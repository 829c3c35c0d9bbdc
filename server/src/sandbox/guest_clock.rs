//! Corrects a guest's clock after the host sleeps, or after the host's clock is set forward or
//! back.

use std::sync::Arc;

use dynocap_guest_protocol::SetClockRequest;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::Sandbox;
use crate::clock::{Clock, SECOND_NANOS};
use crate::guest;

/// How far a guest's clock may differ from the host's clock before it is corrected.
const TOLERANCE_NANOS: u64 = SECOND_NANOS as u64 / 2;

/// The host's [`Clock::offset_nanos`] when the guest's clock was last set, or `None` if the guest's
/// time is unknown. The mutex is locked during a call that sets the clock.
pub struct GuestClock(Arc<Mutex<Option<i64>>>);

impl GuestClock {
    /// Call this function before the machine starts, so that a clock change during the start is
    /// noticed.
    pub fn new(host: &Clock) -> Self {
        Self(Arc::new(Mutex::new(Some(host.offset_nanos()))))
    }
}

impl Sandbox {
    /// Spawns a task that sets the guest's clock, if the guest's time differs from the host's.
    pub(super) fn correct_guest_clock(&self) -> Option<JoinHandle<()>> {
        let (running, host) = (self.running_machine()?, self.clock.clone());
        let mut known = running.clock.0.clone().try_lock_owned().ok()?;
        if known.is_some_and(|known| known.abs_diff(host.offset_nanos()) <= TOLERANCE_NANOS) {
            return None;
        }
        let mut agent = running.machine.agent();
        Some(tokio::spawn(async move {
            let (offset, sent) = (host.offset_nanos(), Instant::now());
            let request = SetClockRequest { unix_nanos: host.unix_nanos() };
            let answer = guest::with_timeout(agent.set_clock(request)).await;
            // If the request arrived late, the guest has set a stale time, so the clock must be set
            // again.
            let was_prompt = sent.elapsed().as_nanos() <= u128::from(TOLERANCE_NANOS);
            *known = (answer.is_ok() && was_prompt).then_some(offset);
        }))
    }
}
