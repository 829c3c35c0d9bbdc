//! A sandbox's network settings, and the gateway that is made from them at each start.

pub mod forward;

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::path::Path;

use dynocap_gateway::{GATEWAY_ADDRESS, GUEST_ADDRESS, PREFIX_LENGTH};
use dynocap_gateway::{Gateway, HostPattern, Log, Mode, Name, Policy, Proxy, Reach, Roots, Secret};
use dynocap_machine::MachineSpec;
use dynocap_proto::guest;
use dynocap_runtime::Manifest;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub mode: Mode,
    allow: Vec<HostPattern>,
    resolve: BTreeMap<Name, IpAddr>,
    pub reach: Reach,
    #[serde(skip)]
    pub private: Private,
}

/// What belongs to the user who started the machine. It is never stored, and ends with the machine.
#[derive(Clone, Default)]
pub struct Private {
    pub secrets: Vec<Secret>,
    pub proxy: Proxy,
    pub roots: Roots,
}

/// What a request says about the network. What it leaves out stays as it was.
#[derive(Default)]
pub struct Change {
    pub mode: Option<Mode>,
    pub allow: Vec<HostPattern>,
    pub resolve: BTreeMap<Name, IpAddr>,
    pub reach: Option<Reach>,
    pub private: Private,
}

impl Change {
    /// The most that this change adds to a sandbox's stored record.
    pub fn stored_size(&self) -> u64 {
        let implied: Vec<_> = self.private.secrets.iter().flat_map(Secret::hosts).collect();
        if self.allow.is_empty() && self.resolve.is_empty() && implied.is_empty() {
            return 0;
        }
        crate::store::stored_size(&(&self.allow, &self.resolve, implied))
    }
}

impl Settings {
    pub fn apply(&mut self, Change { mode, allow, resolve, reach, private }: Change) {
        let hosts = private.secrets.iter().flat_map(Secret::hosts);
        let implied: Vec<_> = hosts.filter(|host| !host.is_loopback()).cloned().collect();
        let least =
            if allow.is_empty() && implied.is_empty() { Mode::None } else { Mode::Filtered };
        self.mode = mode.unwrap_or(self.mode.max(least));
        if !allow.is_empty() {
            self.allow = allow;
        }
        for host in implied {
            if !self.allow.contains(&host) {
                self.allow.push(host);
            }
        }
        if !resolve.is_empty() {
            self.resolve = resolve;
        }
        self.reach = reach.unwrap_or(self.reach);
        self.private = private;
    }

    pub fn policy(&self, runtime: &Manifest) -> Policy {
        Policy {
            mode: self.mode,
            allow: self.allow.clone(),
            resolve: self.resolve.clone(),
            // One at an IPv6 address is no pattern, and the guest could not reach it either.
            registries: runtime.registries.iter().flat_map(|host| host.parse()).collect(),
        }
    }

    /// Makes a gateway, and adds to `machine` what the guest needs to use it.
    pub fn gateway(
        &self,
        runtime: &Manifest,
        log: Log,
        mtu: u32,
        machine: &mut MachineSpec,
    ) -> Result<Gateway> {
        let Private { secrets, proxy, roots } = self.private.clone();
        let (policy, reach) = (self.policy(runtime), self.reach);
        let settings = dynocap_gateway::Settings { policy, secrets, proxy, roots, reach };
        let gateway = Gateway::new(settings, log).map_err(failed)?;
        // Even offline, since the mode can change while the machine runs.
        machine.interface = Some(interface(mtu));
        machine.files.extend(gateway.guest_files().into_iter().map(|file| guest::File {
            path: file.path.into(),
            content: file.content.into(),
            mode: 0o644,
        }));
        Ok(gateway)
    }
}

impl From<Change> for Settings {
    fn from(change: Change) -> Self {
        let mut settings = Self::default();
        settings.apply(change);
        settings
    }
}

pub fn interface(mtu: u32) -> guest::Interface {
    guest::Interface {
        address: GUEST_ADDRESS.into(),
        prefix_length: PREFIX_LENGTH,
        gateway: GATEWAY_ADDRESS.into(),
        mtu,
    }
}

pub fn failed(error: std::io::Error) -> Error {
    Error::Internal(format!("the network gateway failed: {error}"))
}

/// What a sandbox's earlier machines logged. No start should fail over a lost log.
pub fn read_log(path: &Path) -> Log {
    fs::read(path).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
}

pub async fn keep_log(path: &Path, log: Log) {
    if log.connections.is_empty() {
        return;
    }
    let json = serde_json::to_vec(&log).expect("a log is plain data");
    if let Err(error) = tokio::fs::write(path, json).await {
        tracing::warn!(path = %path.display(), %error, "could not keep the connection log");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(mode: Option<Mode>, allow: &[&str], secret_host: Option<&str>) -> Change {
        let secret = |host: &str| Secret::new("KEY", "canary".into(), vec![host.parse()?], None);
        let secrets = secret_host.map(|host| secret(host).unwrap()).into_iter().collect();
        let allow = allow.iter().map(|host| host.parse().unwrap()).collect();
        Change {
            mode,
            allow,
            private: Private { secrets, ..Private::default() },
            ..Change::default()
        }
    }

    #[test]
    fn a_host_implies_the_filtered_mode_unless_one_is_set() {
        let mode = |change| Settings::from(change).mode;
        assert_eq!(mode(change(None, &[], None)), Mode::None);
        assert_eq!(mode(change(None, &["a.test"], None)), Mode::Filtered);
        assert_eq!(mode(change(None, &[], Some("a.test"))), Mode::Filtered);
        assert_eq!(mode(change(None, &[], Some("localhost:80"))), Mode::None);
        assert_eq!(mode(change(Some(Mode::None), &["a.test"], None)), Mode::None);
    }

    #[test]
    fn new_pins_replace_the_old_ones() {
        let pin = |name: &str| Change {
            resolve: [(name.parse().unwrap(), [127, 0, 0, 1].into())].into(),
            ..Change::default()
        };
        let mut settings = Settings::from(pin("old.test"));
        settings.apply(pin("new.test"));
        settings.apply(Change::default());
        assert_eq!(settings.resolve, pin("new.test").resolve);
    }

    #[test]
    fn a_restart_keeps_the_mode_and_hosts_but_no_secret() {
        let first = Settings::from(change(Some(Mode::Nat), &["a.test"], Some("b.test")));
        let stored = serde_json::to_string(&first).unwrap();
        assert!(!stored.contains("canary"));

        let mut again: Settings = serde_json::from_str(&stored).unwrap();
        again.apply(change(None, &[], Some("b.test")));
        assert_eq!((again.mode, &again.allow), (Mode::Nat, &first.allow));
    }
}
