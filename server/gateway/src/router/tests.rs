//! Tests that act as a guest which sends malformed frames, or too many valid frames.
//!
//! The network mode is always `none`. If the mode failed to block traffic, `assert_loopback` would
//! panic before anything was sent.

use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::RecordType;
use proptest::prelude::*;
use proptest::sample::Index;
use smoltcp::wire::{EthernetFrame, Ipv4Packet, TcpPacket, TcpSeqNumber, UdpPacket};

use super::*;
use crate::link::GUEST_ADDRESS;
use crate::{Answers, Events, Gateway, InterceptFilter, Log, Outcome, Settings};

/// An interceptor answers this address, so connections are accepted and segments reach a socket.
const ANSWERED: [u8; 4] = [192, 0, 2, 1];
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

struct Fixture {
    gateway: Gateway,
    router: Router,
    guest: tokio::net::UnixDatagram,
    _interception: (Events, Answers),
}

impl Fixture {
    fn new() -> Self {
        let gateway = Gateway::new(Settings::default(), Log::default()).unwrap();
        let answer = vec!["192.0.2.1".parse().unwrap()];
        let _interception =
            gateway.intercept(InterceptFilter { watch: vec![], answer, bodies: false });
        let (ours, theirs) = UnixDatagram::pair().unwrap();
        theirs.set_nonblocking(true).unwrap();
        let link = Arc::new(Link::new(ours.into(), 1500).unwrap());
        let router = Router::new(gateway.shared(), link);
        Self { gateway, router, guest: theirs.try_into().unwrap(), _interception }
    }

    /// Returns the payload of the next IP packet that is sent to the guest.
    async fn next(&self) -> Vec<u8> {
        let mut frame = Vec::with_capacity(2048);
        let received = self.guest.recv_buf(&mut frame);
        tokio::time::timeout(Duration::from_secs(60), received).await.unwrap().unwrap();
        let frame = EthernetFrame::new_checked(&frame[..]).unwrap();
        Ipv4Packet::new_checked(frame.payload()).unwrap().payload().to_vec()
    }

    /// Lets the router's tasks run, and fails if any task has panicked.
    async fn settle(&mut self) {
        for _ in 0..4 {
            tokio::task::yield_now().await;
            while self.guest.try_recv(&mut [0; 2048]).is_ok() {}
        }
        let Router { tcp, udp, look_ups, .. } = &mut self.router;
        for tasks in [&mut tcp.tasks, &mut udp.tasks, look_ups] {
            while let Some(outcome) = tasks.set.try_join_next() {
                outcome.unwrap();
            }
        }
    }
}

fn frame(protocol: u8, to: [u8; 4], payload: &[u8]) -> Vec<u8> {
    let ethernet = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 8, 0];
    let [high, low] = (20 + payload.len() as u16).to_be_bytes();
    let ip = [0x45, 0, high, low, 0, 0, 0, 0, 64, protocol, 0, 0];
    [&ethernet[..], &ip, &GUEST_ADDRESS.octets(), &to, payload].concat()
}

fn segment(port: u16, flags: u8, seq: i32, ack: i32, window: u16, data: &[u8]) -> Vec<u8> {
    let (port, window) = (port.to_be_bytes(), window.to_be_bytes());
    let (seq, ack) = (seq.to_be_bytes(), ack.to_be_bytes());
    let parts = [&port[..], &[0, 80], &seq, &ack, &[0x50, flags], &window, &[0; 4], data];
    frame(6, ANSWERED, &parts.concat())
}

fn query() -> Vec<u8> {
    let mut message = Message::query();
    message.add_query(Query::query("example.test.".parse().unwrap(), RecordType::A));
    let message = message.to_vec().unwrap();
    let length = (8 + message.len() as u16).to_be_bytes();
    frame(17, GATEWAY_ADDRESS.octets(), &[&[9, 9, 0, 53][..], &length, &[0, 0], &message].concat())
}

fn block_on(test: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test);
}

proptest! {
    #![proptest_config(crate::seeded_config(200))]

    #[test]
    fn the_router_still_answers_after_damaged_frames_and_queries(
        cases in prop::collection::vec(
            (0..4usize, prop::collection::vec(any::<(Index, u8)>(), 0..5), any::<Option<Index>>()),
            50,
        ),
    ) {
        block_on(async {
            let mut fixture = Fixture::new();
            let arp = [&[255; 12][..], &[8, 6, 0, 1, 8, 0, 6, 4, 0, 1], &[2; 16], &GATEWAY_ADDRESS.octets()];
            let ping = frame(1, ANSWERED, &[8, 0, 0, 0, 0, 1, 0, 1]);
            let good = [query(), segment(9, SYN, 0, 0, 999, b"data"), arp.concat(), ping];
            for (which, damage, cut) in cases {
                let mut bytes = good[which].clone();
                for (place, byte) in damage {
                    *place.get_mut(&mut bytes) = byte;
                }
                bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(4 * bytes.len())));
                fixture.router.route(&bytes);
                fixture.settle().await;
            }
            fixture.router.route(&query());
            let reply = loop {
                let packet = fixture.next().await;
                if packet.starts_with(&[0, 53, 9, 9]) {
                    break Message::from_vec(UdpPacket::new_checked(&packet[..]).unwrap().payload());
                }
            };
            assert_eq!(reply.unwrap().metadata.response_code, ResponseCode::NXDomain);
        });
    }

    #[test]
    fn random_tcp_segments_cause_no_panic(
        segments in prop::collection::vec(
            (
                prop_oneof![8 => Just(ACK), 1 => Just(ACK | 1), 1 => 0..64u8],
                prop_oneof![6 => Just(0), 2 => -40..40, 1 => any::<i32>()],
                prop_oneof![6 => Just(0), 2 => -40..200, 1 => any::<i32>()],
                prop_oneof![0..4u16, any::<u16>()],
                prop_oneof![
                    Just(b"GET / HTTP/1.1\r\nHost: other\r\n\r\n".to_vec()),
                    prop::collection::vec(any::<u8>(), 0..40),
                ],
            ),
            40,
        ),
    ) {
        block_on(async {
            let mut fixture = Fixture::new();
            fixture.router.route(&segment(9, SYN, 0, 0, 999, b""));
            let accepted = TcpPacket::new_checked(fixture.next().await).unwrap();
            assert!(accepted.syn() && accepted.ack());
            let (mut next, TcpSeqNumber(theirs)) = (1i32, accepted.seq_number() + 1);
            for (flags, seq, ack, window, data) in segments {
                let (at, ack) = (next.wrapping_add(seq), theirs.wrapping_add(ack));
                fixture.router.route(&segment(9, flags, at, ack, window, &data));
                next += if seq == 0 { data.len() as i32 } else { 0 };
                fixture.settle().await;
            }
        });
    }
}

#[tokio::test]
async fn a_connection_past_the_limit_is_refused_at_once() {
    let mut fixture = Fixture::new();
    for port in 1..=MAX_CONNECTIONS as u16 {
        assert!(fixture.router.route(&segment(port, SYN, 0, 0, 999, b"")).is_none());
    }

    let mut reply = fixture.router.route(&segment(60000, SYN, 0, 0, 999, b"")).unwrap();

    assert!(TcpPacket::new_checked(&reply.payload()[20..]).unwrap().rst());
    let last = fixture.gateway.log().connections.pop().unwrap();
    assert_eq!(last.outcome, Outcome::Refused("the sandbox has 1024 open already".into()));
}
