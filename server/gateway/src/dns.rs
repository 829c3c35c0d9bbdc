//! The guest's name server, which gives each permitted name a stand-in address.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::sync::Mutex;
use std::time::Duration;

use hickory_proto::op::{Message, MessageType, OpCode, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};

use crate::gateway::Shared;
use crate::host::{Destination, Host};
use crate::link::FIRST_STAND_IN;
use crate::upstream::ConnectError;
use crate::{Mode, Name, Protocol, lock, udp};

const MAX_NAMES: usize = 16 * 1024;
const TTL_SECONDS: u32 = 60;
const RELAY_TIMEOUT: Duration = Duration::from_secs(5);

/// The names that the guest has looked up, each with an address of its own. Past `MAX_NAMES`, the
/// oldest name gives up its address.
#[derive(Default)]
pub struct StandIns(Mutex<Table>);

#[derive(Default)]
struct Table {
    names: Vec<Name>,
    slots: HashMap<Name, usize>,
    next: usize,
}

impl StandIns {
    fn address(&self, name: &Name) -> Ipv4Addr {
        let Table { names, slots, next } = &mut *lock(&self.0);
        let slot = slots.get(name).copied().unwrap_or_else(|| {
            let slot = std::mem::replace(next, (*next + 1) % MAX_NAMES);
            match names.get_mut(slot) {
                Some(oldest) => drop(slots.remove(&std::mem::replace(oldest, name.clone()))),
                None => names.push(name.clone()),
            }
            slots.insert(name.clone(), slot);
            slot
        });
        Ipv4Addr::from_bits(FIRST_STAND_IN.to_bits() + slot as u32)
    }

    /// What the guest means by an address.
    pub fn destination(&self, remote: SocketAddrV4) -> Destination {
        let slot = remote.ip().to_bits().wrapping_sub(FIRST_STAND_IN.to_bits()) as usize;
        let name = lock(&self.0).names.get(slot).cloned();
        Destination {
            host: name.map_or(Host::Address(*remote.ip()), Host::Name),
            port: remote.port(),
        }
    }
}

/// The reply to a query. A malformed one gets none.
pub async fn answer(shared: &Shared, query: &[u8]) -> Option<Vec<u8>> {
    let request = Message::from_vec(query).ok()?;
    let (header, [question]) = (&request.metadata, &request.queries[..]) else { return None };
    if header.message_type != MessageType::Query || header.op_code != OpCode::Query {
        return None;
    }
    let mut reply = Message::response(header.id, OpCode::Query);
    reply.metadata.recursion_desired = header.recursion_desired;
    reply.metadata.recursion_available = true;
    reply.add_query(question.clone());

    let Ok(name) = question.name.to_ascii().parse::<Name>() else {
        reply.metadata.response_code = ResponseCode::NXDomain;
        return reply.to_vec().ok();
    };
    match (admit(shared, &name, question.query_type).await, question.query_type) {
        (Ok(()), RecordType::A) => {
            let address = RData::A(shared.stand_ins.address(&name).into());
            reply.add_answer(Record::from_rdata(question.name.clone(), TTL_SECONDS, address));
        }
        // The link has no IPv6, and the others could carry addresses or hide the TLS name.
        (Ok(()), RecordType::AAAA | RecordType::HTTPS | RecordType::SVCB) => {}
        (Ok(()), _) if shared.policy().mode == Mode::Nat => match relay(query).await {
            Some(relayed) => return Some(relayed),
            None => reply.metadata.response_code = ResponseCode::ServFail,
        },
        (Ok(()), _) => {}
        (Err(error), kind) => {
            reply.metadata.response_code = ResponseCode::NXDomain;
            // Resolvers ask for both families at once; one entry tells the story.
            if kind != RecordType::AAAA {
                shared.log.open(Protocol::Dns, &name.as_str(), 0).fail(&error);
            }
        }
    }
    reply.to_vec().ok()
}

async fn admit(shared: &Shared, name: &Name, kind: RecordType) -> Result<(), ConnectError> {
    let host = Host::Name(name.clone());
    if shared.interceptors.answer_some_port_of(&host) {
        return Ok(());
    }
    let policy = shared.policy();
    policy.admit_name(&host)?;
    if kind == RecordType::A { shared.network.check_exists(&policy, &host).await } else { Ok(()) }
}

/// Asks the host's name server about records other than addresses, for which libc has no call.
async fn relay(query: &[u8]) -> Option<Vec<u8>> {
    let settings = tokio::fs::read_to_string("/etc/resolv.conf").await.ok()?;
    let server: IpAddr =
        settings.lines().find_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok())?;
    let socket = udp::connect((server, 53).into()).await.ok()?;
    socket.send(query).await.ok()?;
    let mut reply = Vec::with_capacity(4096);
    tokio::time::timeout(RELAY_TIMEOUT, socket.recv_buf(&mut reply)).await.ok()?.ok()?;
    Some(reply)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_stands_for_one_name_until_the_table_wraps() {
        let stand_ins = StandIns::default();
        let name = |n: usize| format!("n{n}.test").parse::<Name>().unwrap();
        let host_at = |address| stand_ins.destination(SocketAddrV4::new(address, 1)).host;
        let first = stand_ins.address(&name(0));
        for n in 1..MAX_NAMES {
            assert!(crate::link::is_internal(stand_ins.address(&name(n))));
        }
        assert_eq!(stand_ins.address(&name(0)), first);
        assert_eq!(host_at(first), Host::Name(name(0)));

        assert_eq!(stand_ins.address(&name(MAX_NAMES)), first);
        assert_eq!(host_at(first), Host::Name(name(MAX_NAMES)));
        assert_ne!(stand_ins.address(&name(0)), first);
    }
}
