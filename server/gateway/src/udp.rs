//! Relays UDP, which only the nat mode has.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UdpSocket;
use tokio::sync::mpsc;

use crate::Mode;
use crate::gateway::Shared;
use crate::host::Destination;
use crate::link::Link;
use crate::link::packet::{Ends, Frame, UDP_OVERHEAD};
use crate::log::Record;
use crate::policy::Refusal;
use crate::upstream::ConnectError;

const MAX_QUEUED_DATAGRAMS: usize = 32;
const IDLE: Duration = Duration::from_secs(60);

/// The datagrams between one port of the guest and one destination.
pub struct Flow(mpsc::Sender<Vec<u8>>);

pub struct Relay {
    /// Keeps the flow known to the router for as long as the relay runs.
    _flow: Arc<Flow>,
    from_guest: mpsc::Receiver<Vec<u8>>,
    link: Arc<Link>,
    ends: Ends,
    record: Record,
}

impl Flow {
    pub fn open(link: Arc<Link>, ends: Ends, record: Record) -> (Arc<Self>, Relay) {
        let (sender, from_guest) = mpsc::channel(MAX_QUEUED_DATAGRAMS);
        let flow = Arc::new(Self(sender));
        (flow.clone(), Relay { _flow: flow, from_guest, link, ends, record })
    }

    /// Drops the datagram when the queue is full.
    pub fn receive(&self, payload: &[u8]) {
        let _ = self.0.try_send(payload.to_vec());
    }
}

impl Relay {
    pub async fn run(mut self, shared: Arc<Shared>, destination: Destination, refusal: Frame) {
        let revoked = shared.revoked();
        let relayed = revoked.run_until_cancelled(self.relay(&shared, &destination)).await;
        if let Some(Err(error)) = relayed {
            self.record.fail(&error);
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
        let room = self.link.mtu() - UDP_OVERHEAD;
        // One byte more shows that a datagram was too large for the link.
        let mut buffer = vec![0; room + 1];
        loop {
            tokio::select! {
                Some(datagram) = self.from_guest.recv() => {
                    self.record.sent(socket.send(&datagram).await?);
                }
                length = socket.recv(&mut buffer) => {
                    let datagram = &buffer[..length?];
                    if datagram.len() <= room {
                        self.record.received(datagram.len());
                        self.link.send(Frame::datagram(self.ends, datagram)).await;
                    }
                }
                () = tokio::time::sleep(IDLE) => return Ok(()),
            }
        }
    }
}

pub async fn connect(to: SocketAddr) -> io::Result<UdpSocket> {
    // A name server on the loopback would pass a question on.
    #[cfg(test)]
    crate::confine(to.ip().is_loopback() && to.port() != 53);
    let any: IpAddr =
        if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(to).await?;
    Ok(socket)
}
