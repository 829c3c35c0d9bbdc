//! One sandbox's gateway, and the state that its connections share.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

use crate::authority::Authority;
use crate::dns::StandIns;
use crate::host::{Destination, Host};
use crate::link::{Link, router};
use crate::log::Recorder;
use crate::upstream::{Dial, Duplex, Network};
use crate::web::intercept::Interceptors;
use crate::{
    Answers, Events, Interest, Log, Mode, Policy, Roots, Secret, Settings, connection, lock,
};

const BUNDLE_PATH: &str = "/etc/dynocap/ca-bundle.pem";
const AUTHORITY_PATH: &str = "/etc/dynocap/ca.pem";

/// Read by OpenSSL, Go and uv; then by the tools that would otherwise bring their own bundle.
const BUNDLE_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
];

/// A file that the guest needs, readable by everyone.
pub struct GuestFile {
    pub path: &'static str,
    pub content: String,
}

/// Runs no task until a link is attached, and sets no timer while the guest is silent. Dropping
/// it closes every connection.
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
    pub stand_ins: StandIns,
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

    /// Fires when the mode next gets stricter. Take it before consulting the policy.
    pub fn revoked(&self) -> CancellationToken {
        lock(&self.rules).revoked.clone()
    }
}

impl Gateway {
    /// `log` is what an earlier gateway of the same sandbox recorded.
    pub fn new(settings: Settings, log: Log) -> io::Result<Self> {
        let Settings { policy, secrets, proxy, roots, reach } = settings;
        let shared = Shared {
            rules: Mutex::new(Rules { policy: policy.into(), revoked: CancellationToken::new() }),
            secrets,
            authority: Authority::new()?,
            network: Network::new(&proxy, roots.clone(), reach),
            stand_ins: StandIns::default(),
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

    /// `KEY=VALUE` for every command.
    pub fn guest_env(&self) -> Vec<String> {
        // Node has the public roots built in, and starts faster without a second copy to parse.
        let for_node = if self.roots.has_extra() { BUNDLE_PATH } else { AUTHORITY_PATH };
        (BUNDLE_VARIABLES.iter().map(|name| format!("{name}={BUNDLE_PATH}")))
            .chain([format!("NODE_EXTRA_CA_CERTS={for_node}")])
            .chain(self.shared.secrets.iter().map(Secret::guest_variable))
            .collect()
    }

    /// Starts serving a descriptor on which one read or write is one Ethernet frame.
    pub fn attach(&self, link: OwnedFd, mtu: u32) -> io::Result<()> {
        let serve = router::serve(self.shared.clone(), Arc::new(Link::new(link, mtu)?));
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(serve));
        Ok(())
    }

    /// A stricter mode closes all connections, as they were never checked against it.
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

    /// Reports HTTP exchanges on new connections until either half is dropped.
    pub fn intercept(&self, interest: Interest) -> (Events, Answers) {
        self.shared.interceptors.add(interest)
    }

    /// Relays a connection that the guest made to a reverse forward on its own loopback. No mode
    /// applies to it; secrets and interceptors do.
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
