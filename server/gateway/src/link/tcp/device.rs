//! The smoltcp device through which one connection's stack receives and sends packets.

use smoltcp::phy::{Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::time::Instant;
use smoltcp::wire::EthernetProtocol;

use super::MAX_QUEUED_FRAMES;
use crate::link::packet::{Frame, checksums};

/// A device that lives for one call into smoltcp. It holds at most one inbound packet, and collects
/// the outbound frames.
pub struct PacketDevice<'a> {
    pub inbound: Option<&'a [u8]>,
    pub outbox: &'a mut Vec<Frame>,
    pub mtu: usize,
}

pub struct Inbound<'a>(&'a [u8]);
pub struct Outbound<'a>(&'a mut Vec<Frame>);

impl Device for PacketDevice<'_> {
    type RxToken<'a>
        = Inbound<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Outbound<'a>
    where
        Self: 'a;

    fn receive(&mut self, now: Instant) -> Option<(Inbound<'_>, Outbound<'_>)> {
        Some((Inbound(self.inbound.take()?), self.transmit(now)?))
    }

    fn transmit(&mut self, _: Instant) -> Option<Outbound<'_>> {
        (self.outbox.len() < MAX_QUEUED_FRAMES).then_some(Outbound(self.outbox))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = self.mtu;
        capabilities.checksum = checksums();
        capabilities
    }
}

impl RxToken for Inbound<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl TxToken for Outbound<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, write: F) -> R {
        let mut frame = Frame::blank(EthernetProtocol::Ipv4, length);
        let result = write(frame.payload());
        self.0.push(frame);
        result
    }
}
