//! The Ethernet link to the guest, and its addresses.

pub mod packet;
pub mod tcp;

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::time::Duration;

use rustix::io::Errno;
use smoltcp::wire::EthernetAddress;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::lock;
use packet::Frame;

// These addresses are in 198.18.0.0/15. That range is reserved for benchmarks, so it does not hide
// any host on a user's network.
pub const GATEWAY_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 19, 255, 1);
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 19, 255, 2);
pub const PREFIX_LENGTH: u32 = 30;
pub const FIRST_SYNTHETIC_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

/// Whether `address` is in the range that is used only between the guest and the gateway.
pub fn is_internal(address: Ipv4Addr) -> bool {
    matches!(address.octets(), [198, 18 | 19, ..])
}

pub struct Link {
    fd: AsyncFd<OwnedFd>,
    mtu: usize,
    /// The guest's MAC address. Each backend chooses the address, so it is learnt from frames.
    guest: Mutex<EthernetAddress>,
}

impl Link {
    pub fn new(fd: OwnedFd, mtu: u32) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&fd, true)?;
        let guest = Mutex::new(EthernetAddress::BROADCAST);
        #[allow(unsafe_code)]
        // SAFETY: an `OwnedFd` keeps the same open descriptor until it is dropped, and this
        // `OwnedFd` is never replaced.
        let fd = unsafe { AsyncFd::register(fd) }?;
        Ok(Self { fd, mtu: mtu.min(u16::MAX.into()) as usize, guest })
    }

    pub fn mtu(&self) -> usize {
        self.mtu
    }

    pub fn set_guest_address(&self, address: EthernetAddress) {
        *lock(&self.guest) = address;
    }

    /// Reads one frame, or returns `None` once the machine is gone.
    pub async fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let read = |fd: &OwnedFd| Ok(rustix::io::read(fd, &mut *buffer)?);
        let length = self.fd.async_io(Interest::READABLE, read).await.ok().filter(|&n| n > 0)?;
        Some(&buffer[..length])
    }

    /// Sends a frame, waiting while the link's buffer is full. Any other error drops the frame.
    pub async fn send(&self, frame: Frame) {
        let bytes = frame.address_to(*lock(&self.guest));
        loop {
            match rustix::io::write(&self.fd, &bytes) {
                Err(Errno::AGAIN) => match self.fd.writable().await {
                    Ok(mut ready) => ready.clear_ready(),
                    Err(_) => return,
                },
                // macOS reports a full datagram socket this way, and has no event for free space.
                Err(Errno::NOBUFS) => tokio::time::sleep(Duration::from_millis(1)).await,
                _ => return,
            }
        }
    }
}
