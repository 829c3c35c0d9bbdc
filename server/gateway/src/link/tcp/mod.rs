//! One of the guest's TCP connections, ended in smoltcp and offered as a byte stream.
//!
//! Each connection has a stack of its own with one socket in it, so a packet costs the same however
//! many connections there are. Three parties share the stack: the router feeds it packets, the
//! stream moves bytes in and out, and both wake the driver, which alone writes to the link.

mod stream;
mod wire;

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, IpCidr};
use tokio::sync::Notify;

use super::Link;
use super::packet::{Ends, Frame};
use crate::lock;
pub use stream::GuestStream;
use wire::Wire;

const TO_GUEST_BYTES: usize = 256 * 1024;
const FROM_GUEST_BYTES: usize = 128 * 1024;
/// More than a full window takes, so that only a guest that floods without reading meets it.
const MAX_QUEUED_FRAMES: usize = 256;
/// How long a guest may keep its half open once ours is closed and delivered.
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
    /// The SYN stays unanswered until the gateway knows whether to accept it.
    held: bool,
    was_reset: bool,
    stream_dropped: bool,
}

impl Flow {
    pub fn open(ends: Ends, syn: &[u8], mtu: usize) -> Arc<Self> {
        let buffer = |bytes| SocketBuffer::new(vec![0; bytes]);
        let mut socket = Socket::new(buffer(FROM_GUEST_BYTES), buffer(TO_GUEST_BYTES));
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        // This fails for port 0 only, and a socket that stays closed just ends the flow.
        let _ = socket.listen(ends.remote.port());
        let mut sockets = SocketSet::new(Vec::with_capacity(1));
        let handle = sockets.add(socket);

        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = rand::random();
        let mut wire = Wire { inbound: None, outbox: &mut Vec::new(), mtu };
        let mut interface = Interface::new(config, &mut wire, Instant::ZERO);
        interface.update_ip_addrs(|own| own.extend([IpCidr::new((*ends.remote.ip()).into(), 32)]));

        let mut stack = Stack {
            interface,
            sockets,
            handle,
            outbox: Vec::new(),
            mtu,
            epoch: std::time::Instant::now(),
            held: true,
            was_reset: false,
            stream_dropped: false,
        };
        stack.take_in(syn);
        Arc::new(Self { stack: Mutex::new(stack), changed: Notify::new() })
    }

    /// Takes an IP packet, unless the connection is over.
    pub fn receive(&self, packet: &[u8]) -> bool {
        self.change(|stack| {
            let before = stack.socket().state();
            if matches!(before, State::Listen | State::Closed | State::TimeWait) {
                return false;
            }
            stack.take_in(packet);
            let after = stack.socket().state();
            stack.was_reset =
                before != State::LastAck && matches!(after, State::Closed | State::Listen);
            true
        })
    }

    /// Runs `serve` on the stream, and the connection until both are done.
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
            let (frames, next) = lock(&self.stack).give_out();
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

    fn take_in(&mut self, packet: &[u8]) {
        let now = self.now();
        let mut wire = Wire { inbound: Some(packet), outbox: &mut self.outbox, mtu: self.mtu };
        self.interface.poll_ingress_single(now, &mut wire, &mut self.sockets);
    }

    fn give_out(&mut self) -> (Vec<Frame>, Next) {
        if self.held {
            return (Vec::new(), Next::Wait(None));
        }
        if self.stream_dropped {
            let socket = self.socket();
            // Nobody will read this, and a full buffer would keep the guest from closing.
            while socket.recv(|unread| (unread.len(), unread.len())).is_ok_and(|n| n > 0) {}
            match socket.state() {
                State::FinWait2 => socket.set_timeout(Some(LINGER.into())),
                // A server's last words before a reset often say why, so they go first.
                State::SynReceived | State::Established | State::CloseWait
                    if socket.send_queue() == 0 =>
                {
                    socket.abort()
                }
                _ => {}
            }
        }
        let now = self.now();
        let mut wire = Wire { inbound: None, outbox: &mut self.outbox, mtu: self.mtu };
        self.interface.poll(now, &mut wire, &mut self.sockets);
        let is_full = self.outbox.len() >= MAX_QUEUED_FRAMES;
        let next = match self.socket().state() {
            // The link neither delays nor duplicates, so there is no need to sit out TIME-WAIT. A
            // reset during the handshake puts the socket back to listening.
            State::Closed | State::TimeWait | State::Listen if !is_full => Next::Stop,
            _ => Next::Wait(self.interface.poll_delay(now, &self.sockets).map(Into::into)),
        };
        (std::mem::take(&mut self.outbox), next)
    }
}
