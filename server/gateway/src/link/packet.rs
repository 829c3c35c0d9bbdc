//! Parses the guest's frames, and builds the frames that do not come from a TCP socket.

use std::net::{Ipv4Addr, SocketAddrV4};

use smoltcp::phy::{Checksum, ChecksumCapabilities};
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame,
    EthernetProtocol, IPV4_HEADER_LEN, Icmpv4DstUnreachable, Icmpv4Message, Icmpv4Packet,
    Icmpv4Repr, IpProtocol, Ipv4Packet, Ipv4Repr, TcpControl, TcpPacket, TcpRepr, UDP_HEADER_LEN,
    UdpPacket, UdpRepr,
};

use super::{GATEWAY_ADDRESS, GUEST_ADDRESS};

const GATEWAY_MAC: EthernetAddress = EthernetAddress([0x02, 0x64, 0x79, 0x6e, 0x6f, 0x01]);

/// The size of the IP and UDP headers before a datagram's payload.
pub const UDP_OVERHEAD: usize = IPV4_HEADER_LEN + UDP_HEADER_LEN;

/// Checksums are computed for the guest but never verified, because a link in memory does not
/// corrupt packets.
pub fn checksums() -> ChecksumCapabilities {
    let mut checksums = ChecksumCapabilities::default();
    (checksums.ipv4, checksums.tcp, checksums.udp) = (Checksum::Tx, Checksum::Tx, Checksum::Tx);
    checksums
}

/// The two endpoints of a TCP connection or UDP flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Endpoints {
    pub guest_port: u16,
    pub remote: SocketAddrV4,
}

/// A parsed frame from the guest. `packet` is the whole IP packet.
pub enum Inbound<'a> {
    ArpRequest,
    Tcp { endpoints: Endpoints, segment: TcpRepr<'a>, packet: &'a [u8] },
    Udp { endpoints: Endpoints, payload: &'a [u8], packet: &'a [u8] },
    Ping { packet: &'a [u8] },
}

/// Parses a frame, and returns the sender's MAC address with the contents. Returns `None` for a
/// frame that is malformed, fragmented, spoofed, or neither IPv4 nor an ARP request for the
/// gateway.
pub fn parse(frame: &[u8]) -> Option<(EthernetAddress, Inbound<'_>)> {
    let frame = EthernetFrame::new_checked(frame).ok()?;
    let inbound = match frame.ethertype() {
        EthernetProtocol::Arp => {
            match ArpRepr::parse(&ArpPacket::new_checked(frame.payload()).ok()?) {
                Ok(ArpRepr::EthernetIpv4 {
                    operation: ArpOperation::Request,
                    target_protocol_addr: GATEWAY_ADDRESS,
                    ..
                }) => Inbound::ArpRequest,
                _ => return None,
            }
        }
        EthernetProtocol::Ipv4 => parse_ip(frame.payload())?,
        _ => return None,
    };
    Some((frame.src_addr(), inbound))
}

fn parse_ip(packet: &[u8]) -> Option<Inbound<'_>> {
    let view = Ipv4Packet::new_checked(packet).ok()?;
    let header = Ipv4Repr::parse(&view, &checksums()).ok()?;
    let remote = header.dst_addr;
    let is_unicast = !(remote.is_multicast() || remote.is_broadcast() || remote.is_unspecified());
    if header.src_addr != GUEST_ADDRESS || !is_unicast {
        return None;
    }
    let (from, to) = (header.src_addr.into(), remote.into());
    let endpoints =
        |guest_port, port| Endpoints { guest_port, remote: SocketAddrV4::new(remote, port) };
    match header.next_header {
        IpProtocol::Tcp => {
            let tcp = TcpPacket::new_checked(view.payload()).ok()?;
            let segment = TcpRepr::parse(&tcp, &from, &to, &checksums()).ok()?;
            Some(Inbound::Tcp {
                endpoints: endpoints(segment.src_port, segment.dst_port),
                segment,
                packet,
            })
        }
        IpProtocol::Udp => {
            let udp = UdpPacket::new_checked(view.payload()).ok()?;
            let ports = UdpRepr::parse(&udp, &from, &to, &checksums()).ok()?;
            let endpoints = endpoints(ports.src_port, ports.dst_port);
            Some(Inbound::Udp { endpoints, payload: udp.payload(), packet })
        }
        IpProtocol::Icmp => {
            let icmp = Icmpv4Packet::new_checked(view.payload()).ok()?;
            (icmp.msg_type() == Icmpv4Message::EchoRequest).then_some(Inbound::Ping { packet })
        }
        _ => None,
    }
}

/// A frame for the guest.
pub struct Frame(Vec<u8>);

impl Frame {
    /// A frame whose payload is still to be written.
    pub fn blank(protocol: EthernetProtocol, length: usize) -> Self {
        let mut frame = EthernetFrame::new_unchecked(vec![0; ETHERNET_HEADER_LEN + length]);
        frame.set_src_addr(GATEWAY_MAC);
        frame.set_ethertype(protocol);
        Self(frame.into_inner())
    }

    pub fn payload(&mut self) -> &mut [u8] {
        &mut self.0[ETHERNET_HEADER_LEN..]
    }

    pub fn address_to(mut self, guest: EthernetAddress) -> Vec<u8> {
        EthernetFrame::new_unchecked(&mut self.0).set_dst_addr(guest);
        self.0
    }

    pub fn arp_reply(guest: EthernetAddress) -> Self {
        let reply = ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Reply,
            source_hardware_addr: GATEWAY_MAC,
            source_protocol_addr: GATEWAY_ADDRESS,
            target_hardware_addr: guest,
            target_protocol_addr: GUEST_ADDRESS,
        };
        let mut frame = Self::blank(EthernetProtocol::Arp, reply.buffer_len());
        reply.emit(&mut ArpPacket::new_unchecked(frame.payload()));
        frame
    }

    /// Builds a UDP datagram. The payload plus `UDP_OVERHEAD` must fit the link's MTU.
    pub fn datagram(endpoints: Endpoints, payload: &[u8]) -> Self {
        let from = *endpoints.remote.ip();
        let ports = UdpRepr { src_port: endpoints.remote.port(), dst_port: endpoints.guest_port };
        Self::ip(from, IpProtocol::Udp, UDP_HEADER_LEN + payload.len(), |bytes| {
            ports.emit(
                &mut UdpPacket::new_unchecked(bytes),
                &from.into(),
                &GUEST_ADDRESS.into(),
                payload.len(),
                |room| room.copy_from_slice(payload),
                &checksums(),
            );
        })
    }

    /// Builds the TCP reset that answers a segment which belongs to no connection.
    pub fn reset(endpoints: Endpoints, segment: &TcpRepr<'_>) -> Self {
        let from = *endpoints.remote.ip();
        let reset = TcpRepr {
            src_port: segment.dst_port,
            dst_port: segment.src_port,
            control: TcpControl::Rst,
            seq_number: segment.ack_number.unwrap_or_default(),
            ack_number: Some(segment.seq_number + segment.segment_len()),
            window_len: 0,
            window_scale: None,
            max_seg_size: None,
            sack_permitted: false,
            sack_ranges: [None; 3],
            timestamp: None,
            payload: &[],
        };
        Self::ip(from, IpProtocol::Tcp, reset.buffer_len(), |bytes| {
            let mut packet = TcpPacket::new_unchecked(bytes);
            reset.emit(&mut packet, &from.into(), &GUEST_ADDRESS.into(), &checksums());
        })
    }

    /// Builds an ICMP "port unreachable" reply to a UDP or ICMP packet, so that the sender fails at
    /// once instead of waiting for a timeout.
    pub fn unreachable(packet: &[u8]) -> Option<Self> {
        let view = Ipv4Packet::new_checked(packet).ok()?;
        let error = Icmpv4Repr::DstUnreachable {
            reason: Icmpv4DstUnreachable::PortUnreachable,
            header: Ipv4Repr::parse(&view, &checksums()).ok()?,
            data: view.payload().get(..8)?,
        };
        Some(Self::ip(GATEWAY_ADDRESS, IpProtocol::Icmp, error.buffer_len(), |bytes| {
            error.emit(&mut Icmpv4Packet::new_unchecked(bytes), &checksums());
        }))
    }

    fn ip(
        from: Ipv4Addr,
        protocol: IpProtocol,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Self {
        let header = Ipv4Repr {
            src_addr: from,
            dst_addr: GUEST_ADDRESS,
            next_header: protocol,
            payload_len: length,
            hop_limit: 64,
        };
        let mut frame = Self::blank(EthernetProtocol::Ipv4, IPV4_HEADER_LEN + length);
        header.emit(&mut Ipv4Packet::new_unchecked(frame.payload()), &checksums());
        fill(&mut frame.payload()[IPV4_HEADER_LEN..]);
        frame
    }
}
