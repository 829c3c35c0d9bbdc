//! The JSON that describes a sandbox's network.

use dynocap_proto::v1;
use serde::Serialize;

use crate::output::sandbox::{network_mode, outcome, protocol};

/// The result of `network`.
#[derive(Serialize)]
pub struct Connections<'a> {
    network: Option<&'static str>,
    allow: &'a [String],
    connections: Vec<Connection<'a>>,
    omitted: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Connection<'a> {
    started_at_unix: i64,
    protocol: &'static str,
    host: &'a str,
    port: Option<u32>,
    outcome: &'static str,
    reason: Option<&'a str>,
    sent_bytes: u64,
    received_bytes: u64,
    open: bool,
    intercepted: bool,
}

impl<'a> Connections<'a> {
    pub fn new(list: &'a v1::ListConnectionsResponse) -> Self {
        let connections = list.connections.iter().map(|connection| Connection {
            started_at_unix: connection.started_at_unix,
            protocol: protocol(connection),
            host: &connection.host,
            port: Some(connection.port).filter(|&port| port > 0),
            outcome: outcome(connection),
            reason: Some(connection.reason.as_str()).filter(|reason| !reason.is_empty()),
            sent_bytes: connection.sent_bytes,
            received_bytes: connection.received_bytes,
            open: connection.open,
            intercepted: connection.intercepted,
        });
        Self {
            network: network_mode(list.mode()),
            allow: &list.allow,
            connections: connections.collect(),
            omitted: list.omitted,
        }
    }
}

/// The result of `network --set`.
#[derive(Serialize)]
pub struct NetworkSet {
    pub network: &'static str,
}

/// What `forward` prints once it listens.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forwarding {
    pub host_port: u16,
    pub guest_port: u16,
    pub reverse: bool,
}
