//! A guest's Ethernet frames, and the replies that the gateway builds from them.
#![no_main]

use std::net::Ipv4Addr;

#[allow(dead_code)]
#[path = "../../server/gateway/src/link/packet.rs"]
mod packet;

use packet::{Frame, Inbound};

const GATEWAY_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    let Some((guest, inbound)) = packet::parse(frame) else { return };
    let reply = match inbound {
        Inbound::ArpRequest => Some(Frame::arp_reply(guest)),
        Inbound::Tcp { endpoints, segment, .. } => Some(Frame::reset(endpoints, &segment)),
        Inbound::Udp { endpoints, payload, packet } => {
            Frame::datagram(endpoints, payload);
            Frame::unreachable(packet)
        }
        Inbound::Ping { packet } => Frame::unreachable(packet),
    };
    if let Some(reply) = reply {
        assert!(reply.address_to(guest).starts_with(guest.as_bytes()));
    }
});
