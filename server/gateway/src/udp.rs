//! Relays UDP, which only the `nat` mode allows.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UdpSocket;
use tokio::sync::mpsc;

use crate::Mode;
use crate::host::Destination;
use crate::link::Link;
use crate::link::packet::{Endpoints, Frame, UDP_OVERHEAD};
use crate::log::OpenConnection;
use crate::policy::Refusal;
use crate::shared::Shared;
use crate::upstream::ConnectError;

const MAX_QUEUED_DATAGRAMS: usize = 32;
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// The datagrams between one port of the guest and one destination.
pub struct Flow(mpsc::Sender<Vec<u8>>);

pub struct Relay {
    /// The router holds only a weak reference, so this field keeps the flow alive while the relay
    /// runs.
    _flow: Arc<Flow>,
    from_guest: mpsc::Receiver<Vec<u8>>,
    link: Arc<Link>,
    endpoints: Endpoints,
    log_entry: OpenConnection,
}

impl Flow {
    pub fn open(
        link: Arc<Link>,
        endpoints: Endpoints,
        log_entry: OpenConnection,
    ) -> (Arc<Self>, Relay) {
        let (sender, from_guest) = mpsc::channel(MAX_QUEUED_DATAGRAMS);
        let flow = Arc::new(Self(sender));
        (flow.clone(), Relay { _flow: flow, from_guest, link, endpoints, log_entry })
    }

    /// Queues a datagram from the guest, or drops the datagram if the queue is full.
    pub fn receive(&self, payload: &[u8]) {
        let _ = self.0.try_send(payload.to_vec());
    }
}

impl Relay {
    pub async fn run(mut self, shared: Arc<Shared>, destination: Destination, refusal: Frame) {
        let revoked = shared.revoked();
        let relayed = revoked.run_until_cancelled(self.relay(&shared, &destination)).await;
        if let Some(Err(error)) = relayed {
            self.log_entry.fail(&error);
            self.link.send(refusal).await;
        }
    }

    async fn relay(&mut self, shared: &Shared, to: &Destination) -> Result<(), ConnectError> {
        let policy = shared.policy();
        if policy.mode == Mode::Filtered {
            return Err(Refusal::Udp.into());
        }
        let addresses = shared.network.addresses(&policy, to).await?;
        let socket = connect((addresses[0], to.port).into()).await?;
        let max_payload = self.link.mtu() - UDP_OVERHEAD;
        // The extra byte makes it possible to detect a datagram that is too large for the link.
        let mut buffer = vec![0; max_payload + 1];
        loop {
            tokio::select! {
                Some(datagram) = self.from_guest.recv() => {
                    self.log_entry.sent(socket.send(&datagram).await?);
                }
                length = socket.recv(&mut buffer) => {
                    let datagram = &buffer[..length?];
                    if datagram.len() <= max_payload {
                        self.log_entry.received(datagram.len());
                        self.link.send(Frame::datagram(self.endpoints, datagram)).await;
                    }
                }
                () = tokio::time::sleep(IDLE_TIMEOUT) => return Ok(()),
            }
        }
    }
}

pub async fn connect(to: SocketAddr) -> io::Result<UdpSocket> {
    // Port 53 is excluded because a DNS server on the loopback would forward the query.
    #[cfg(test)]
    crate::assert_loopback(to.ip().is_loopback() && to.port() != 53);
    let any: IpAddr =
        if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(to).await?;
    Ok(socket)
}
