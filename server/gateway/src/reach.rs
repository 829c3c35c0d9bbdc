//! The operator's limit on the addresses that a sandbox may reach, whatever its own policy allows.

use std::io;
use std::net::{IpAddr, UdpSocket};

use serde::{Deserialize, Serialize};

use crate::policy::{AddressClass, classify};

/// The widest class of addresses that a sandbox may reach. The host's operator sets this limit,
/// whereas the sandbox's user sets the policy. The variants are ordered from strictest to widest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reach {
    Public,
    Private,
    /// Every address that the policy allows, including the host's own addresses.
    #[default]
    Host,
}

impl Reach {
    /// The strictest limit that allows `address`.
    pub fn needed_for(address: IpAddr) -> Self {
        match classify(address) {
            AddressClass::Forbidden(_) => Self::Host,
            _ if is_host_address(address) => Self::Host,
            AddressClass::Private => Self::Private,
            AddressClass::Public => Self::Public,
        }
    }

    pub(crate) fn allows(self, address: IpAddr) -> bool {
        self == Self::Host || self >= Self::needed_for(address)
    }
}

/// Whether `address` belongs to this host. Such addresses are treated separately because a
/// connection to them bypasses the network's firewalls. The test is to bind a socket, which sends
/// nothing and succeeds only for a local address. An unexpected error also counts as local.
fn is_host_address(address: IpAddr) -> bool {
    let bound = UdpSocket::bind((address.to_canonical(), 0));
    !bound.is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable)
}
