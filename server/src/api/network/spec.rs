//! Checks a request's network settings.

use std::collections::HashSet;

use dynocap_gateway::{HostPattern, Mode, Proxy, Reach, Roots, Secret};
use dynocap_proto::v1::{self, NetworkMode};

use crate::access::Caller;
use crate::error::{Error, Result};
use crate::record::{NetworkChange, Permission, UserSettings};

/// The length limit for each list of hosts, pinned addresses or secrets.
const MAX_ENTRIES: usize = 1024;

pub fn change(spec: v1::NetworkSpec, caller: &Caller) -> Result<NetworkChange> {
    let allow = patterns(&spec.allow)?;
    allow.iter().try_for_each(HostPattern::check_reachable)?;
    let pins = bounded(Vec::from_iter(spec.resolve))?.into_iter().map(|(name, address)| {
        let bad =
            |_| Error::usage(format!("{address:?} is not an IP address."), "Pin a name to one.");
        let address = address.parse().map_err(bad)?;
        // The gateway would also refuse this address, but only when a command tried to connect.
        match Reach::needed_for(address) {
            needed if needed <= caller.reach() => Ok((name.parse()?, address)),
            Reach::Host => Err(Error::NotAllowed(Permission::HostNetwork)),
            _ => Err(Error::NotAllowed(Permission::PrivateNetwork)),
        }
    });
    let proxy = match caller.account() {
        None => spec.proxy,
        Some(client) => caller.may(Permission::HostProxy).then(|| client.policy.proxy.clone()),
    };
    let v1::Proxy { http_proxy, https_proxy, no_proxy } = proxy.unwrap_or_default();
    let user = UserSettings {
        secrets: secrets(spec.secrets)?,
        proxy: Proxy { http: http_proxy, https: https_proxy, no: no_proxy },
        roots: Roots::with_extra(&spec.ca_roots)?,
    };
    // When the operator starts a client's sandbox, the sandbox keeps its stored reach.
    let reach = caller.account().map(|_| caller.reach());
    Ok(NetworkChange {
        mode: mode(spec.mode)?,
        allow,
        resolve: pins.collect::<Result<_>>()?,
        private_hosts: patterns(&spec.private_hosts)?,
        reach,
        user,
    })
}

fn secrets(given: Vec<v1::Secret>) -> Result<Vec<Secret>> {
    let mut variables = HashSet::new();
    let parse = |given| {
        let secret = secret(given)?;
        if !variables.insert(secret.variable().to_owned()) {
            let problem = format!("The secret {} is given twice.", secret.variable());
            return Err(Error::usage(problem, "Give it once, with all of its hosts."));
        }
        Ok(secret)
    };
    bounded(given)?.into_iter().map(parse).collect()
}

pub fn secret(given: v1::Secret) -> Result<Secret> {
    let v1::Secret { variable, value, hosts, placeholder, exchanged_for_tokens, paths } = given;
    let placeholder = Some(placeholder).filter(|text| !text.is_empty());
    let secret = Secret::new(&variable, value, patterns(&hosts)?, placeholder)?;
    let secret = secret.only_for_paths(bounded(paths)?)?;
    Ok(if exchanged_for_tokens { secret.exchanged_for_tokens() } else { secret })
}

pub fn patterns(texts: &[String]) -> Result<Vec<HostPattern>> {
    bounded(Vec::from_iter(texts))?.into_iter().map(|text| Ok(text.parse()?)).collect()
}

pub fn bounded<T>(list: Vec<T>) -> Result<Vec<T>> {
    if list.len() > MAX_ENTRIES {
        let problem = format!("A network setting has more than {MAX_ENTRIES} entries.");
        return Err(Error::usage(problem, "Cover many names with one, as in '*.example.com'."));
    }
    Ok(list)
}

pub fn mode(number: i32) -> Result<Option<Mode>> {
    Ok(match NetworkMode::try_from(number).map_err(|_| unknown_mode())? {
        NetworkMode::Unspecified => None,
        NetworkMode::None => Some(Mode::None),
        NetworkMode::Filtered => Some(Mode::Filtered),
        NetworkMode::Nat => Some(Mode::Nat),
    })
}

pub fn unknown_mode() -> Error {
    Error::usage(
        "The network mode is not one that this daemon knows.",
        "Use none, filtered or nat.",
    )
}

pub fn mode_of(mode: Mode) -> NetworkMode {
    match mode {
        Mode::None => NetworkMode::None,
        Mode::Filtered => NetworkMode::Filtered,
        Mode::Nat => NetworkMode::Nat,
    }
}
