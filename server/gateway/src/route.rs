//! A connection's destination, and the checks that apply to that destination.

use std::sync::Arc;

use crate::Mode;
use crate::host::{Destination, Host};
use crate::log::OpenConnection;
use crate::shared::Shared;
use crate::upstream::{ConnectError, Dial, Duplex};

/// What the gateway knows about a connection before reading any of its bytes.
pub struct Route {
    pub shared: Arc<Shared>,
    pub destination: Destination,
    pub log_entry: OpenConnection,
    /// Set only for a reverse forward, which connects to a client instead of the host's network.
    pub forward: Option<Dial>,
}

impl Route {
    /// Opens a new connection to the server, checking it against the current policy.
    pub async fn connect(&self) -> Result<Box<dyn Duplex>, ConnectError> {
        match &self.forward {
            Some(dial) => Ok(dial().await?),
            None => self.shared.network.connect(&self.shared.policy(), &self.destination).await,
        }
    }

    /// Whether `name`, taken from TLS or a `Host` header, is the host that the guest connected to.
    pub fn is_destination_host(&self, name: &str) -> bool {
        Host::parse(name).as_ref() == Some(&self.destination.host)
    }

    /// Whether the names in TLS and HTTP must match the destination. They must wherever the guest
    /// could get around the policy or obtain a secret by connecting to one host and naming another.
    pub fn checks_names(&self) -> bool {
        let is_filtered = self.shared.policy().mode == Mode::Filtered;
        (is_filtered && matches!(self.destination.host, Host::Name(_))) || self.is_intercepted()
    }

    pub fn is_intercepted(&self) -> bool {
        let mut hosts = self.shared.secrets.iter().flat_map(|secret| secret.hosts());
        hosts.any(|pattern| pattern.matches(&self.destination))
            || self.shared.interceptors.any_wants(&self.destination)
    }
}
