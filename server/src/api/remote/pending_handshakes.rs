//! Limits the connections that have not authenticated yet.
//!
//! At the limit, the oldest connection is closed. A real handshake is quick, so idle connections
//! cannot block a real client.

use std::collections::VecDeque;
use std::net::IpAddr;

use tokio_util::sync::CancellationToken;

const MAX_WAITING: usize = 1024;
const MAX_FROM_ONE_ADDRESS: usize = 256;

#[derive(Default)]
pub struct PendingHandshakes(VecDeque<(IpAddr, CancellationToken)>);

impl PendingHandshakes {
    /// Registers a connection. The returned token is cancelled if the connection is evicted. The
    /// caller cancels the token to release the slot.
    pub fn enter(&mut self, from: IpAddr) -> CancellationToken {
        self.0.retain(|(_, slot)| !slot.is_cancelled());
        let mut same = self.0.iter().filter(|(address, _)| *address == from);
        let oldest = match same.clone().count() {
            MAX_FROM_ONE_ADDRESS.. => same.next(),
            _ => self.0.front().filter(|_| self.0.len() >= MAX_WAITING),
        };
        if let Some((_, slot)) = oldest {
            slot.cancel();
        }
        let slot = CancellationToken::new();
        self.0.push_back((from, slot.clone()));
        slot
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_evicts_only_its_own_connections() {
        let mut pending = PendingHandshakes::default();
        let other = pending.enter([192, 0, 2, 1].into());
        let many: Vec<_> = (0..2000).map(|_| pending.enter([192, 0, 2, 2].into())).collect();
        assert!(!other.is_cancelled() && many[0].is_cancelled() && !many[1999].is_cancelled());
        assert_eq!(many.iter().filter(|p| !p.is_cancelled()).count(), MAX_FROM_ONE_ADDRESS);
    }
}
