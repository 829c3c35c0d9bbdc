//! Brings up loopback and the sandbox's one interface, whose gateway is also its name server.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::{io, mem};

use dynocap_guest_protocol::{self as guest, Interface};
use rustix::net::{AddressFamily, SocketType};

use crate::error::ErrorContext;
use crate::identity;

const INTERFACE: &CStr = c"eth0";

pub fn configure(interface: Option<&Interface>) -> io::Result<()> {
    // Both settings are optional, and a kernel may lack them. The link carries only IPv4.
    let _ = fs::write("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1");
    let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");

    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    bring_up(&socket, c"lo").context("bring up loopback")?;
    interface.map_or(Ok(()), |interface| {
        configure_interface(&socket, interface).context("set up the network")
    })
}

pub fn set_name_server(interface: &Interface) -> io::Result<()> {
    let content = format!("nameserver {}\n", Ipv4Addr::from(interface.gateway)).into();
    identity::write_file(&guest::File { path: "/etc/resolv.conf".into(), content, mode: 0o644 })
}

/// Creates the interface as a tap device, through the `tun` device at `path`.
pub fn create_tap(path: &str) -> io::Result<OwnedFd> {
    let tap = File::options().read(true).write(true).open(path)?;
    let mut request = request_for(INTERFACE);
    request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI) as libc::c_short;
    // SAFETY: this request takes an `ifreq`.
    unsafe { ioctl(&tap, libc::TUNSETIFF as _, &mut request) }?;
    Ok(tap.into())
}

fn configure_interface(socket: &OwnedFd, interface: &Interface) -> io::Result<()> {
    let netmask = !u32::MAX.checked_shr(interface.prefix_length).unwrap_or(0);
    let mut request = request_for(INTERFACE);
    // SAFETY: these requests take an `ifreq`.
    unsafe {
        request.ifr_ifru.ifru_addr = socket_address(interface.address);
        ioctl(socket, libc::SIOCSIFADDR, &mut request)?;
        request.ifr_ifru.ifru_netmask = socket_address(netmask);
        ioctl(socket, libc::SIOCSIFNETMASK, &mut request)?;
        request.ifr_ifru.ifru_mtu = interface.mtu as libc::c_int;
        ioctl(socket, libc::SIOCSIFMTU, &mut request)?;
    }
    bring_up(socket, INTERFACE)?;

    // SAFETY: zeroes are a valid `rtentry`.
    let mut route: libc::rtentry = unsafe { mem::zeroed() };
    route.rt_dst = socket_address(0);
    route.rt_genmask = socket_address(0);
    route.rt_gateway = socket_address(interface.gateway);
    route.rt_flags = libc::RTF_UP | libc::RTF_GATEWAY;
    // SAFETY: this request takes an `rtentry`, whose one pointer may be null.
    unsafe { ioctl(socket, libc::SIOCADDRT, &mut route) }
}

fn bring_up(socket: &OwnedFd, name: &CStr) -> io::Result<()> {
    let mut request = request_for(name);
    // SAFETY: both requests take an `ifreq`, and the first fills in its flags.
    unsafe {
        ioctl(socket, libc::SIOCGIFFLAGS, &mut request)?;
        request.ifr_ifru.ifru_flags |= libc::IFF_UP as libc::c_short;
        ioctl(socket, libc::SIOCSIFFLAGS, &mut request)
    }
}

fn request_for(name: &CStr) -> libc::ifreq {
    // SAFETY: zeroes are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    for (to, from) in request.ifr_name.iter_mut().zip(name.to_bytes()) {
        *to = *from as libc::c_char;
    }
    request
}

fn socket_address(address: u32) -> libc::sockaddr {
    let mut sa_data = [0; 14];
    // The first two bytes are the port.
    sa_data[2..6].copy_from_slice(&address.to_be_bytes().map(|byte| byte as libc::c_char));
    libc::sockaddr { sa_family: libc::AF_INET as libc::sa_family_t, sa_data }
}

/// # Safety
///
/// `request` must take a pointer to a `T`.
unsafe fn ioctl<T>(fd: impl AsFd, request: libc::c_ulong, argument: &mut T) -> io::Result<()> {
    // SAFETY: the caller guarantees the type, and the reference guarantees valid memory.
    match unsafe { libc::ioctl(fd.as_fd().as_raw_fd(), request as _, argument as *mut T) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
