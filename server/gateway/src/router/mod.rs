//! Passes each frame from the guest to its connection, and starts a task for each new connection.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use smoltcp::wire::{ETHERNET_HEADER_LEN, TcpControl, TcpRepr};
use tokio::task::JoinSet;

use crate::link::packet::{self, Endpoints, Frame, Inbound};
use crate::link::{GATEWAY_ADDRESS, Link, tcp};
use crate::policy::Refusal;
use crate::shared::Shared;
use crate::{Protocol, connection, dns, udp};

pub const MAX_CONNECTIONS: usize = 1024;
const MAX_UDP_FLOWS: usize = 256;
const MAX_LOOK_UPS: usize = 1024;
/// Longer DNS queries are dropped. Any question fits in this size, so the excess would be options.
const MAX_QUERY_BYTES: usize = 1232;

/// Routes frames until the machine is gone. Dropping the future ends every task that it started.
pub async fn serve(shared: Arc<Shared>, link: Arc<Link>) {
    let mut buffer = vec![0; ETHERNET_HEADER_LEN + link.mtu()];
    let mut router = Router::new(shared, link.clone());
    while let Some(frame) = link.receive(&mut buffer).await {
        if let Some(reply) = router.route(frame) {
            link.send(reply).await;
        }
    }
}

struct Router {
    shared: Arc<Shared>,
    link: Arc<Link>,
    tcp: Flows<tcp::Flow>,
    udp: Flows<udp::Flow>,
    look_ups: Tasks,
}

impl Router {
    fn new(shared: Arc<Shared>, link: Arc<Link>) -> Self {
        let (tcp, udp) = (Flows::new(MAX_CONNECTIONS), Flows::new(MAX_UDP_FLOWS));
        Self { shared, link, tcp, udp, look_ups: Tasks::new(MAX_LOOK_UPS) }
    }

    /// Handles one frame. Returns a reply if one must be sent immediately.
    fn route(&mut self, frame: &[u8]) -> Option<Frame> {
        let (sender, inbound) = packet::parse(frame)?;
        self.link.set_guest_address(sender);
        match inbound {
            Inbound::ArpRequest => Some(Frame::arp_reply(sender)),
            Inbound::Ping { packet } => Frame::unreachable(packet),
            Inbound::Tcp { endpoints, segment, packet } => {
                self.route_segment(endpoints, &segment, packet)
            }
            Inbound::Udp { endpoints, payload, packet } => {
                if (*endpoints.remote.ip(), endpoints.remote.port()) == (GATEWAY_ADDRESS, 53) {
                    self.look_up(endpoints, payload);
                    None
                } else {
                    self.route_datagram(endpoints, payload, packet)
                }
            }
        }
    }

    fn route_segment(
        &mut self,
        endpoints: Endpoints,
        segment: &TcpRepr<'_>,
        packet: &[u8],
    ) -> Option<Frame> {
        if self.tcp.get(endpoints).is_some_and(|flow| flow.receive(packet)) {
            return None;
        }
        if segment.control != TcpControl::Syn || segment.ack_number.is_some() {
            return (segment.control != TcpControl::Rst).then(|| Frame::reset(endpoints, segment));
        }
        let destination = self.shared.synthetic_addresses.destination(endpoints.remote);
        let log_entry = self.shared.log.open(Protocol::Tcp, &destination.host, destination.port);
        if !self.tcp.tasks.has_room() {
            log_entry.fail(&Refusal::TooMany(MAX_CONNECTIONS).into());
            return Some(Frame::reset(endpoints, segment));
        }
        let flow = tcp::Flow::open(endpoints, packet, self.link.mtu());
        let shared = self.shared.clone();
        let serve = move |guest| connection::serve(shared, guest, destination, log_entry);
        self.tcp.start(endpoints, &flow, flow.clone().run(self.link.clone(), serve));
        None
    }

    fn route_datagram(
        &mut self,
        endpoints: Endpoints,
        payload: &[u8],
        packet: &[u8],
    ) -> Option<Frame> {
        if let Some(flow) = self.udp.get(endpoints) {
            flow.receive(payload);
            return None;
        }
        let destination = self.shared.synthetic_addresses.destination(endpoints.remote);
        let log_entry = self.shared.log.open(Protocol::Udp, &destination.host, destination.port);
        let refusal = Frame::unreachable(packet)?;
        if !self.udp.tasks.has_room() {
            log_entry.fail(&Refusal::TooMany(MAX_UDP_FLOWS).into());
            return Some(refusal);
        }
        let (flow, relay) = udp::Flow::open(self.link.clone(), endpoints, log_entry);
        flow.receive(payload);
        self.udp.start(endpoints, &flow, relay.run(self.shared.clone(), destination, refusal));
        None
    }

    fn look_up(&mut self, endpoints: Endpoints, query: &[u8]) {
        if query.len() > MAX_QUERY_BYTES || !self.look_ups.has_room() {
            return;
        }
        let (shared, link, query) = (self.shared.clone(), self.link.clone(), query.to_vec());
        self.look_ups.set.spawn(async move {
            let reply = dns::answer(&shared, &query).await;
            if let Some(reply) = reply.filter(|r| r.len() + packet::UDP_OVERHEAD <= link.mtu()) {
                link.send(Frame::datagram(endpoints, &reply)).await;
            }
        });
    }
}

struct Tasks {
    set: JoinSet<()>,
    limit: usize,
}

impl Tasks {
    fn new(limit: usize) -> Self {
        Self { set: JoinSet::new(), limit }
    }

    fn has_room(&mut self) -> bool {
        while self.set.try_join_next().is_some() {}
        self.set.len() < self.limit
    }
}

/// The flows of one protocol. Each flow is owned by its task, and is dropped when the task ends.
struct Flows<T> {
    by_endpoints: HashMap<Endpoints, Weak<T>>,
    tasks: Tasks,
}

impl<T> Flows<T> {
    fn new(limit: usize) -> Self {
        Self { by_endpoints: HashMap::new(), tasks: Tasks::new(limit) }
    }

    fn get(&self, endpoints: Endpoints) -> Option<Arc<T>> {
        self.by_endpoints.get(&endpoints)?.upgrade()
    }

    fn start(
        &mut self,
        endpoints: Endpoints,
        flow: &Arc<T>,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        if self.by_endpoints.len() > 2 * self.tasks.set.len() {
            self.by_endpoints.retain(|_, flow| flow.strong_count() > 0);
        }
        self.by_endpoints.insert(endpoints, Arc::downgrade(flow));
        self.tasks.set.spawn(task);
    }
}

#[cfg(test)]
mod tests;
