//! How near to the host a sandbox may come, whatever its own policy says.

use std::io;
use std::net::{IpAddr, UdpSocket};

use serde::{Deserialize, Serialize};

use crate::policy::{Range, range};

/// Set by the host's operator, where the policy is set by the sandbox's user. Ordered from the
/// strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reach {
    Public,
    Private,
    /// Every address that the policy admits.
    #[default]
    Host,
}

impl Reach {
    /// The least that covers an address.
    pub fn needed_for(address: IpAddr) -> Self {
        match range(address) {
            Range::Closed(_) => Self::Host,
            _ if is_own(address) => Self::Host,
            Range::Private => Self::Private,
            Range::Public => Self::Public,
        }
    }

    pub(crate) fn covers(self, address: IpAddr) -> bool {
        self == Self::Host || self >= Self::needed_for(address)
    }
}

/// A connection to one of the host's own addresses passes no firewall on its way. Only those can
/// be bound, and binding sends nothing. In doubt an address counts as the host's.
fn is_own(address: IpAddr) -> bool {
    let bound = UdpSocket::bind((address.to_canonical(), 0));
    !bound.is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable)
}
