//! Hands each of the guest's frames to its connection, and starts a task for each new one.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use smoltcp::wire::{ETHERNET_HEADER_LEN, TcpControl, TcpRepr};
use tokio::task::JoinSet;

use super::packet::{self, Ends, Frame, Inbound};
use super::{GATEWAY_ADDRESS, Link, tcp};
use crate::gateway::Shared;
use crate::policy::Refusal;
use crate::{Protocol, connection, dns, lock, udp};

pub const MAX_CONNECTIONS: usize = 1024;
const MAX_UDP_FLOWS: usize = 256;
const MAX_LOOK_UPS: usize = 1024;
/// No question is longer; the rest of a query is options.
const MAX_QUERY_BYTES: usize = 1232;

/// Runs until the machine is gone. Dropping it ends every task that it started.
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

    /// Returns the reply, where one is due at once.
    fn route(&mut self, frame: &[u8]) -> Option<Frame> {
        let (sender, inbound) = packet::parse(frame)?;
        *lock(&self.link.guest) = sender;
        match inbound {
            Inbound::FindGateway => Some(Frame::gateway_is_here(sender)),
            Inbound::Ping { packet } => Frame::unreachable(packet),
            Inbound::Tcp { ends, segment, packet } => self.route_segment(ends, &segment, packet),
            Inbound::Udp { ends, payload, packet } => {
                if (*ends.remote.ip(), ends.remote.port()) == (GATEWAY_ADDRESS, 53) {
                    self.look_up(ends, payload);
                    None
                } else {
                    self.route_datagram(ends, payload, packet)
                }
            }
        }
    }

    fn route_segment(&mut self, ends: Ends, segment: &TcpRepr<'_>, packet: &[u8]) -> Option<Frame> {
        if self.tcp.get(ends).is_some_and(|flow| flow.receive(packet)) {
            return None;
        }
        if segment.control != TcpControl::Syn || segment.ack_number.is_some() {
            return (segment.control != TcpControl::Rst).then(|| Frame::reset(ends, segment));
        }
        let destination = self.shared.stand_ins.destination(ends.remote);
        let record = self.shared.log.open(Protocol::Tcp, &destination.host, destination.port);
        if !self.tcp.tasks.has_room() {
            record.fail(&Refusal::TooMany(MAX_CONNECTIONS).into());
            return Some(Frame::reset(ends, segment));
        }
        let flow = tcp::Flow::open(ends, packet, self.link.mtu());
        let shared = self.shared.clone();
        let serve = move |guest| connection::serve(shared, guest, destination, record);
        self.tcp.start(ends, &flow, flow.clone().run(self.link.clone(), serve));
        None
    }

    fn route_datagram(&mut self, ends: Ends, payload: &[u8], packet: &[u8]) -> Option<Frame> {
        if let Some(flow) = self.udp.get(ends) {
            flow.receive(payload);
            return None;
        }
        let destination = self.shared.stand_ins.destination(ends.remote);
        let record = self.shared.log.open(Protocol::Udp, &destination.host, destination.port);
        let refusal = Frame::unreachable(packet)?;
        if !self.udp.tasks.has_room() {
            record.fail(&Refusal::TooMany(MAX_UDP_FLOWS).into());
            return Some(refusal);
        }
        let (flow, relay) = udp::Flow::open(self.link.clone(), ends, record);
        flow.receive(payload);
        self.udp.start(ends, &flow, relay.run(self.shared.clone(), destination, refusal));
        None
    }

    fn look_up(&mut self, ends: Ends, query: &[u8]) {
        if query.len() > MAX_QUERY_BYTES || !self.look_ups.has_room() {
            return;
        }
        let (shared, link, query) = (self.shared.clone(), self.link.clone(), query.to_vec());
        self.look_ups.set.spawn(async move {
            let reply = dns::answer(&shared, &query).await;
            if let Some(reply) = reply.filter(|r| r.len() + packet::UDP_OVERHEAD <= link.mtu()) {
                link.send(Frame::datagram(ends, &reply)).await;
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

/// The flows of one protocol. Each is owned by its task, and is gone when that ends.
struct Flows<T> {
    by_ends: HashMap<Ends, Weak<T>>,
    tasks: Tasks,
}

impl<T> Flows<T> {
    fn new(limit: usize) -> Self {
        Self { by_ends: HashMap::new(), tasks: Tasks::new(limit) }
    }

    fn get(&self, ends: Ends) -> Option<Arc<T>> {
        self.by_ends.get(&ends)?.upgrade()
    }

    fn start(
        &mut self,
        ends: Ends,
        flow: &Arc<T>,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        if self.by_ends.len() > 2 * self.tasks.set.len() {
            self.by_ends.retain(|_, flow| flow.strong_count() > 0);
        }
        self.by_ends.insert(ends, Arc::downgrade(flow));
        self.tasks.set.spawn(task);
    }
}

#[cfg(test)]
mod tests;
