//! Ends TTLs and retention by the wall clock, and keeps the guests' clocks with the host's.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use dynocap_proto::guest::SetClockRequest;

use super::finish::TTL_ENDED;
use super::{Observer, Phase, Record, Sandbox, Sandboxes, Urgency};
use crate::error::Result;
use crate::{guest, launcher};

/// Timers stand still while the host sleeps, so deadlines are compared with the clock this often.
const TICK: Duration = Duration::from_secs(1);
/// The wall clock may drift from the steady one by this much before the guests are told.
const DRIFT_NANOS: u64 = 500_000_000;
/// How long to wait before trying again to delete something that would not go.
const RETRY: Duration = Duration::from_secs(60);

impl Sandboxes {
    pub async fn keep_time(self: Arc<Self>) {
        let offset = || self.clock.offset_nanos();
        let mut known_offset = offset();
        while !self.stop.is_cancelled() {
            let jumped = offset().abs_diff(known_offset) > DRIFT_NANOS;
            if jumped {
                known_offset = offset();
            }
            for sandbox in self.list() {
                if jumped && let Some(live) = sandbox.live() {
                    let request = SetClockRequest { unix_nanos: self.clock.unix_nanos() };
                    let mut agent = live.machine.agent();
                    tokio::spawn(async move { guest::answer(agent.set_clock(request)).await });
                }
                let renewal = sandbox.renewal();
                if (renewal.is_some() || is_due(&sandbox.record(), self.clock.unix_seconds()))
                    && !sandbox.expiring.swap(true, Ordering::Relaxed)
                {
                    tokio::spawn(self.clone().renew_or_expire(sandbox, renewal));
                }
            }
            tokio::time::sleep(TICK).await;
        }
    }

    /// Renewal comes first, so that a host that slept does not end what someone is attached to.
    async fn renew_or_expire(self: Arc<Self>, sandbox: Arc<Sandbox>, renewal: Option<u32>) {
        let outcome = match renewal {
            Some(ttl_seconds) => sandbox.extend(ttl_seconds).await,
            None => self.try_expire(&sandbox).await,
        };
        if let Err(error) = outcome {
            tracing::error!(sandbox = %sandbox.id, %error, "could not renew or expire");
            tokio::time::sleep(RETRY).await;
        }
        sandbox.expiring.store(false, Ordering::Relaxed);
    }

    async fn try_expire(&self, sandbox: &Arc<Sandbox>) -> Result<()> {
        // A patient finish may own the sandbox until its commands end.
        sandbox.commands.kill(TTL_ENDED);
        let Ok(owner) = sandbox.own().await else { return Ok(()) };
        let record = owner.record();
        if !is_due(&record, self.clock.unix_seconds()) {
            return Ok(());
        }
        if !record.is_task() || record.phase != Phase::Running {
            owner.commands.idle().await;
            return self.erase(owner).await;
        }
        let nobody = Observer { report: launcher::silent(), gone: Default::default() };
        match owner.finish(Urgency::Expired, &Default::default(), &nobody).await {
            Ok(()) => owner.clear_away(),
            Err(error) => {
                owner.stop(format!("Its TTL ended, and it could not be finished. {error}")).await;
            }
        }
        Ok(())
    }
}

fn is_due(record: &Record, now: i64) -> bool {
    let deadline = match record.phase {
        Phase::Booting => return false,
        Phase::Running | Phase::Stopping => record.expires_at,
        _ if record.is_task() => record.retained_until,
        _ => record.expires_at,
    };
    now >= deadline
}
