//! One sandbox's gateway, and the state that its connections share.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

use crate::authority::Authority;
use crate::dns::SyntheticAddresses;
use crate::host::{Destination, Host};
use crate::link::{Link, router};
use crate::log::Recorder;
use crate::upstream::{Dial, Duplex, Network};
use crate::web::intercept::Interceptors;
use crate::{
    Answers, Events, InterceptFilter, Log, Mode, Policy, Roots, Secret, Settings, connection, lock,
};

const BUNDLE_PATH: &str = "/etc/dynocap/ca-bundle.pem";
const AUTHORITY_PATH: &str = "/etc/dynocap/ca.pem";

/// Environment variables that point to the CA bundle. OpenSSL, Go and uv read the first variable.
/// The others are for tools that would otherwise use a bundle of their own.
const BUNDLE_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
];

/// A file to write into the guest, where every user can read it.
pub struct GuestFile {
    pub path: &'static str,
    pub content: String,
}

/// The network gateway of one sandbox. It runs no task until a link is attached, and sets no timer
/// while the guest sends nothing. Dropping the gateway closes every connection.
pub struct Gateway {
    shared: Arc<Shared>,
    roots: Roots,
    stop: CancellationToken,
}

pub struct Shared {
    rules: Mutex<Rules>,
    pub secrets: Vec<Secret>,
    pub authority: Authority,
    pub network: Network,
    pub synthetic_addresses: SyntheticAddresses,
    pub interceptors: Interceptors,
    pub log: Recorder,
}

struct Rules {
    policy: Arc<Policy>,
    revoked: CancellationToken,
}

impl Shared {
    pub fn policy(&self) -> Arc<Policy> {
        lock(&self.rules).policy.clone()
    }

    /// Returns a token that is cancelled when the mode next becomes stricter. Get the token before
    /// checking the policy, or a change between the two calls would be missed.
    pub fn revoked(&self) -> CancellationToken {
        lock(&self.rules).revoked.clone()
    }
}

impl Gateway {
    /// Creates a gateway that continues `log`, which an earlier gateway of the sandbox recorded.
    pub fn new(settings: Settings, log: Log) -> io::Result<Self> {
        let Settings { policy, secrets, proxy, roots, reach } = settings;
        let shared = Shared {
            rules: Mutex::new(Rules { policy: policy.into(), revoked: CancellationToken::new() }),
            secrets,
            authority: Authority::new()?,
            network: Network::new(&proxy, roots.clone(), reach),
            synthetic_addresses: SyntheticAddresses::default(),
            interceptors: Interceptors::default(),
            log: Recorder::resume(log),
        };
        Ok(Self { shared: Arc::new(shared), roots, stop: CancellationToken::new() })
    }

    pub fn guest_files(&self) -> Vec<GuestFile> {
        let authority = self.shared.authority.pem();
        vec![
            GuestFile { path: BUNDLE_PATH, content: self.roots.pem() + &authority },
            GuestFile { path: AUTHORITY_PATH, content: authority },
        ]
    }

    /// The `KEY=VALUE` variables to set for every command in the guest.
    pub fn guest_env(&self) -> Vec<String> {
        // Node has the public roots built in, and starts faster without a second copy to parse.
        let for_node = if self.roots.has_extra() { BUNDLE_PATH } else { AUTHORITY_PATH };
        (BUNDLE_VARIABLES.iter().map(|name| format!("{name}={BUNDLE_PATH}")))
            .chain([format!("NODE_EXTRA_CA_CERTS={for_node}")])
            .chain(self.shared.secrets.iter().map(Secret::guest_variable))
            .collect()
    }

    /// Starts serving `link`, a descriptor on which each read or write is one Ethernet frame.
    pub fn attach(&self, link: OwnedFd, mtu: u32) -> io::Result<()> {
        let serve = router::serve(self.shared.clone(), Arc::new(Link::new(link, mtu)?));
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(serve));
        Ok(())
    }

    /// Changes the network mode. A change to a stricter mode closes all connections, because they
    /// were never checked against that mode.
    pub fn set_mode(&self, mode: Mode) {
        let mut rules = lock(&self.shared.rules);
        if mode < rules.policy.mode {
            std::mem::take(&mut rules.revoked).cancel();
        }
        Arc::make_mut(&mut rules.policy).mode = mode;
    }

    #[cfg(test)]
    pub(crate) fn shared(&self) -> Arc<Shared> {
        self.shared.clone()
    }

    pub fn log(&self) -> Log {
        self.shared.log.snapshot()
    }

    /// Reports the HTTP exchanges of new connections, until the `Events` or the `Answers` is
    /// dropped.
    pub fn intercept(&self, filter: InterceptFilter) -> (Events, Answers) {
        self.shared.interceptors.add(filter)
    }

    /// Relays a connection that the guest made to a reverse forward on its own loopback. The
    /// network mode does not apply to the connection, but secrets and interceptors do.
    pub fn relay_forwarded(
        &self,
        guest: Box<dyn Duplex>,
        port: u16,
        dial: Dial,
    ) -> impl Future<Output = ()> + Send + use<> {
        let destination = Destination { host: Host::Loopback, port };
        let relay = connection::serve_forwarded(self.shared.clone(), guest, destination, dial);
        let stop = self.stop.clone();
        async move {
            stop.run_until_cancelled(relay).await;
        }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.stop.cancel();
        self.shared.interceptors.close();
    }
}
