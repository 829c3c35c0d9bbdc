//! The guest's DNS server, which answers each permitted name with a synthetic IP address.

use std::net::IpAddr;
use std::time::Duration;

use hickory_proto::op::{Message, MessageType, OpCode, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};

use crate::host::Host;
use crate::shared::Shared;
use crate::upstream::ConnectError;
use crate::{Mode, Name, Protocol, udp};

const TTL_SECONDS: u32 = 60;
const RELAY_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns the reply to a DNS query, or `None` if the query is malformed.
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
            let address = RData::A(shared.synthetic_addresses.address(&name).into());
            reply.add_answer(Record::from_rdata(question.name.clone(), TTL_SECONDS, address));
        }
        // These types get an empty answer. The link has no IPv6, and HTTPS and SVCB records could
        // carry real addresses or let a client encrypt the TLS server name.
        (Ok(()), RecordType::AAAA | RecordType::HTTPS | RecordType::SVCB) => {}
        (Ok(()), _) if shared.policy().mode == Mode::Nat => match relay(query).await {
            Some(relayed) => return Some(relayed),
            None => reply.metadata.response_code = ResponseCode::ServFail,
        },
        (Ok(()), _) => {}
        (Err(error), kind) => {
            reply.metadata.response_code = ResponseCode::NXDomain;
            // Resolvers send A and AAAA queries together, so one log entry is enough.
            if kind != RecordType::AAAA {
                shared.log.open(Protocol::Dns, &name.as_str(), 0).fail(&error);
            }
        }
    }
    reply.to_vec().ok()
}

async fn admit(shared: &Shared, name: &Name, kind: RecordType) -> Result<(), ConnectError> {
    let host = Host::Name(name.clone());
    if shared.interceptors.any_answers_host(&host) {
        return Ok(());
    }
    let policy = shared.policy();
    policy.admit_name(&host)?;
    if kind == RecordType::A { shared.network.check_exists(&policy, &host).await } else { Ok(()) }
}

/// Forwards a query to the host's DNS server. This is for records other than addresses, which libc
/// has no call to look up.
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
