//! What a sandbox may reach, as pure functions.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};

use crate::host::{Destination, Host};
use crate::{HostPattern, Name, link};

/// Ordered from the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    None,
    Filtered,
    Nat,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub mode: Mode,
    pub allow: Vec<HostPattern>,
    /// Names that the user pinned to an address, which is then trusted whatever it is.
    pub resolve: BTreeMap<Name, IpAddr>,
    /// The runtime's registries. A mirror's address may be private. Without a port, the web's two.
    pub registries: Vec<HostPattern>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the network is off")]
    Offline,
    #[error("the host is not allowed")]
    Host,
    #[error("the port is not allowed")]
    Port,
    #[error("no look-up gave this address")]
    NotLookedUp,
    #[error("{0} is a {1} address")]
    Address(IpAddr, &'static str),
    #[error("the host's operator does not let remote clients reach {0}")]
    Reach(IpAddr),
    #[error("UDP needs the nat mode")]
    Udp,
    #[error("the TLS name is {}", .0.as_deref().unwrap_or("missing"))]
    TlsName(Option<String>),
    #[error("TLS to this host is read, so it must offer HTTP/1.1 or HTTP/2")]
    TlsProtocol,
    #[error("TRACE is not passed on")]
    Trace,
    #[error("the guest's first message was left unfinished")]
    Unfinished,
    #[error("the Host header names another host")]
    HostHeader,
    #[error("this port carries only well-formed HTTP and TLS")]
    Protocol,
    #[error("the sandbox has {0} open already")]
    TooMany(usize),
}

impl Policy {
    /// Whether the guest may learn an address for a name.
    pub(crate) fn admit_name(&self, host: &Host) -> Result<(), Refusal> {
        let is_listed = || self.allow.iter().chain(&self.registries).any(|p| p.covers(host));
        match (self.mode, host) {
            (Mode::None, _) => Err(Refusal::Offline),
            (_, Host::Loopback) => Err(Refusal::Host),
            (Mode::Nat, _) => Ok(()),
            (Mode::Filtered, _) if is_listed() => Ok(()),
            (Mode::Filtered, Host::Address(_)) => Err(Refusal::NotLookedUp),
            (Mode::Filtered, _) => Err(Refusal::Host),
        }
    }

    /// Whether the guest may connect. A name's addresses must then pass `admit_address`.
    pub(crate) fn admit(&self, destination: &Destination) -> Result<(), Refusal> {
        self.admit_name(&destination.host)?;
        let is_allowed = self.allow.iter().any(|pattern| pattern.matches(destination));
        if self.mode == Mode::Filtered && !is_allowed && !self.is_registry(destination) {
            return Err(Refusal::Port);
        }
        match destination.host {
            Host::Address(address) if link::is_internal(address) => Err(Refusal::NotLookedUp),
            Host::Address(address) => self.admit_address(destination, address.into()),
            _ => Ok(()),
        }
    }

    /// Whether an admitted destination may be reached at this address.
    pub(crate) fn admit_address(
        &self,
        destination: &Destination,
        address: IpAddr,
    ) -> Result<(), Refusal> {
        if self.pin(&destination.host) == Some(address) || self.is_registry(destination) {
            return Ok(());
        }
        // In the filtered mode an address is admitted only if the user wrote it out.
        let may_be_private = self.mode == Mode::Nat || matches!(destination.host, Host::Address(_));
        match range(address) {
            Range::Public => Ok(()),
            Range::Private if may_be_private => Ok(()),
            Range::Private => Err(Refusal::Address(address, "private")),
            Range::Closed(kind) => Err(Refusal::Address(address, kind)),
        }
    }

    pub(crate) fn pin(&self, host: &Host) -> Option<IpAddr> {
        match host {
            Host::Name(name) => self.resolve.get(name).copied(),
            _ => None,
        }
    }

    pub(crate) fn is_registry(&self, destination: &Destination) -> bool {
        self.registries.iter().any(|pattern| {
            pattern.matches(destination)
                && (pattern.has_port() || matches!(destination.port, 80 | 443))
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Range {
    Public,
    Private,
    /// Leads to the host itself, to its cloud's metadata service, or to no single machine.
    Closed(&'static str),
}

pub fn range(address: IpAddr) -> Range {
    match address {
        IpAddr::V4(v4) => match v4.octets() {
            // A connection to the unspecified address reaches the loopback.
            [0 | 127, ..] => Range::Closed("loopback"),
            [169, 254, ..] => Range::Closed("link-local"),
            [224..=255, ..] => Range::Closed("multicast or reserved"),
            [10, ..] | [172, 16..=31, ..] | [192, 168, ..] | [100, 64..=127, ..] => Range::Private,
            _ => Range::Public,
        },
        IpAddr::V6(v6) => match v6.segments() {
            // These carry an IPv4 address: compatible (`::1` with them), mapped, and NAT64.
            [0, 0, 0, 0, 0, 0 | 0xffff, ..] | [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
                range(Ipv4Addr::from_bits(v6.to_bits() as u32).into())
            }
            [0xfe80..=0xfebf, ..] => Range::Closed("link-local"),
            [0xff00..=0xffff, ..] => Range::Closed("multicast or reserved"),
            [0x2000..=0x3fff, ..] => Range::Public,
            _ => Range::Private,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::destination;

    fn policy(mode: Mode) -> Policy {
        let patterns = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect();
        Policy {
            mode,
            allow: patterns(&["api.test:443", "pinned.test", "10.1.2.3:5432", "169.254.169.254"]),
            resolve: [("pinned.test".parse().unwrap(), "127.0.0.1".parse().unwrap())].into(),
            registries: patterns(&["mirror.test"]),
        }
    }

    #[test]
    fn each_mode_admits_its_destinations() {
        // The destination, then whether `filtered` and `nat` admit it.
        for (target, filtered, nat) in [
            ("api.test:443", true, true),
            ("api.test:80", false, true),
            ("other.test:443", false, true),
            ("mirror.test:443", true, true),
            ("mirror.test:22", false, true),
            ("localhost:80", false, false),
            ("192.0.2.1:443", false, true),
            ("10.1.2.3:5432", true, true),
            ("10.1.2.3:22", false, true),
            ("127.0.0.1:80", false, false),
            ("169.254.169.254:80", false, false),
            ("198.18.0.9:80", false, false),
            ("198.19.255.1:80", false, false),
        ] {
            let admits = |mode| policy(mode).admit(&destination(target)).is_ok();
            let admitted = (admits(Mode::None), admits(Mode::Filtered), admits(Mode::Nat));
            assert_eq!(admitted, (false, filtered, nat), "{target}");
        }
    }

    #[test]
    fn a_name_may_resolve_only_to_some_ranges() {
        let public = "192.0.2.1 172.15.255.255 172.32.0.0 100.128.0.1 2001:db8::1 ::ffff:192.0.2.1";
        let private = "10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1 100.64.0.1 fd00::1 fec0::1 \
                       ::ffff:10.0.0.1 64:ff9b::10.0.0.1";
        let closed = "127.0.0.1 127.9.9.9 0.0.0.0 169.254.169.254 224.0.0.1 255.255.255.255 ::1 :: \
                      fe80::1 ff02::1 ::ffff:127.0.0.1 64:ff9b::169.254.169.254";
        for (addresses, expected) in
            [(public, (true, true)), (private, (false, true)), (closed, (false, false))]
        {
            for address in addresses.split_whitespace() {
                let (to, at) = (destination("api.test:443"), address.parse().unwrap());
                let admits = |mode| policy(mode).admit_address(&to, at).is_ok();
                assert_eq!((admits(Mode::Filtered), admits(Mode::Nat)), expected, "{address}");
            }
        }
    }

    #[test]
    fn pins_and_registries_may_be_private() {
        let policy = policy(Mode::Filtered);
        let admits = |to, at: &str| policy.admit_address(&destination(to), at.parse().unwrap());
        assert!(admits("pinned.test:80", "127.0.0.1").is_ok());
        assert!(admits("pinned.test:80", "127.0.0.2").is_err());
        assert!(admits("mirror.test:443", "10.0.0.1").is_ok());
        assert!(admits("mirror.test:22", "10.0.0.1").is_err());
    }
}
