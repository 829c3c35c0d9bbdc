//! One TCP connection from the guest, terminated in smoltcp and exposed as a byte stream.
//!
//! Each connection has its own smoltcp stack with a single socket, so the cost of a packet does not
//! grow with the number of connections. Three users share the stack. The router feeds packets in,
//! and `GuestStream` reads and writes bytes. Both wake the driver (`Flow::drive`), which is the
//! only one of the three that writes to the link.

mod device;
mod stream;

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, IpCidr};
use tokio::sync::Notify;

use super::Link;
use super::packet::{Endpoints, Frame};
use crate::lock;
use device::PacketDevice;
pub use stream::GuestStream;

const TO_GUEST_BYTES: usize = 256 * 1024;
const FROM_GUEST_BYTES: usize = 128 * 1024;
/// A full TCP window needs fewer frames, so only a guest that sends without reading hits this
/// limit.
const MAX_QUEUED_FRAMES: usize = 256;
/// How long a guest may keep its side open after the gateway has closed and delivered its own side.
const LINGER: Duration = Duration::from_secs(60);

pub struct Flow {
    stack: Mutex<Stack>,
    changed: Notify,
}

struct Stack {
    interface: Interface,
    sockets: SocketSet<'static>,
    handle: SocketHandle,
    outbox: Vec<Frame>,
    mtu: usize,
    epoch: std::time::Instant,
    /// While this is set, the guest's SYN is not answered, because the gateway has not yet decided
    /// whether to accept the connection.
    syn_pending: bool,
    was_reset: bool,
    stream_dropped: bool,
}

impl Flow {
    pub fn open(endpoints: Endpoints, syn: &[u8], mtu: usize) -> Arc<Self> {
        let buffer = |bytes| SocketBuffer::new(vec![0; bytes]);
        let mut socket = Socket::new(buffer(FROM_GUEST_BYTES), buffer(TO_GUEST_BYTES));
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        // `listen` fails only for port 0. The socket then stays closed, which ends the flow.
        let _ = socket.listen(endpoints.remote.port());
        let mut sockets = SocketSet::new(Vec::with_capacity(1));
        let handle = sockets.add(socket);

        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = rand::random();
        let mut device = PacketDevice { inbound: None, outbox: &mut Vec::new(), mtu };
        let mut interface = Interface::new(config, &mut device, Instant::ZERO);
        interface
            .update_ip_addrs(|own| own.extend([IpCidr::new((*endpoints.remote.ip()).into(), 32)]));

        let mut stack = Stack {
            interface,
            sockets,
            handle,
            outbox: Vec::new(),
            mtu,
            epoch: std::time::Instant::now(),
            syn_pending: true,
            was_reset: false,
            stream_dropped: false,
        };
        stack.process_inbound(syn);
        Arc::new(Self { stack: Mutex::new(stack), changed: Notify::new() })
    }

    /// Processes an IP packet. Returns `false`, ignoring the packet, if the connection has ended.
    pub fn receive(&self, packet: &[u8]) -> bool {
        self.change(|stack| {
            let before = stack.socket().state();
            if matches!(before, State::Listen | State::Closed | State::TimeWait) {
                return false;
            }
            stack.process_inbound(packet);
            let after = stack.socket().state();
            stack.was_reset =
                before != State::LastAck && matches!(after, State::Closed | State::Listen);
            true
        })
    }

    /// Runs `serve` on the stream and drives the connection, until both have finished.
    pub async fn run<F>(self: Arc<Self>, link: Arc<Link>, serve: impl FnOnce(GuestStream) -> F)
    where
        F: Future<Output = ()>,
    {
        let mut serve = Box::pin(serve(GuestStream(self.clone())));
        let mut drive = pin!(self.drive(&link));
        tokio::select! {
            biased;
            () = &mut serve => {
                drop(serve);
                drive.await;
            }
            // After an orderly close, the guest's last bytes may still be waiting to be read.
            () = &mut drive => if !lock(&self.stack).was_reset {
                serve.await;
            }
        }
    }

    async fn drive(&self, link: &Link) {
        loop {
            let (frames, next) = lock(&self.stack).poll_outbound();
            for frame in frames {
                link.send(frame).await;
            }
            match next {
                Next::Stop => return,
                Next::Wait(None) => self.changed.notified().await,
                Next::Wait(Some(delay)) => {
                    let _ = tokio::time::timeout(delay, self.changed.notified()).await;
                }
            }
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Stack) -> T) -> T {
        let result = change(&mut lock(&self.stack));
        self.changed.notify_one();
        result
    }
}

enum Next {
    Wait(Option<Duration>),
    Stop,
}

impl Stack {
    fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.handle)
    }

    fn now(&self) -> Instant {
        Instant::from_micros(self.epoch.elapsed().as_micros() as i64)
    }

    fn process_inbound(&mut self, packet: &[u8]) {
        let now = self.now();
        let mut device =
            PacketDevice { inbound: Some(packet), outbox: &mut self.outbox, mtu: self.mtu };
        self.interface.poll_ingress_single(now, &mut device, &mut self.sockets);
    }

    fn poll_outbound(&mut self) -> (Vec<Frame>, Next) {
        if self.syn_pending {
            return (Vec::new(), Next::Wait(None));
        }
        if self.stream_dropped {
            let socket = self.socket();
            // Discard unread data, because a full buffer would keep the guest from closing.
            while socket.recv(|unread| (unread.len(), unread.len())).is_ok_and(|n| n > 0) {}
            match socket.state() {
                State::FinWait2 => socket.set_timeout(Some(LINGER.into())),
                // Reset only after all queued data is sent, because a server's last message often
                // explains why it disconnected.
                State::SynReceived | State::Established | State::CloseWait
                    if socket.send_queue() == 0 =>
                {
                    socket.abort()
                }
                _ => {}
            }
        }
        let now = self.now();
        let mut device = PacketDevice { inbound: None, outbox: &mut self.outbox, mtu: self.mtu };
        self.interface.poll(now, &mut device, &mut self.sockets);
        let is_full = self.outbox.len() >= MAX_QUEUED_FRAMES;
        let next = match self.socket().state() {
            // The link neither delays nor duplicates packets, so TIME-WAIT can be skipped. `Listen`
            // means that the guest reset the connection during the handshake.
            State::Closed | State::TimeWait | State::Listen if !is_full => Next::Stop,
            _ => Next::Wait(self.interface.poll_delay(now, &self.sockets).map(Into::into)),
        };
        (std::mem::take(&mut self.outbox), next)
    }
}
