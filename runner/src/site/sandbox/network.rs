//! What a job's sandbox may reach.

use std::collections::BTreeSet;

use dynocap_client::v1;
use url::Url;

use crate::dyno::Task;
use crate::harness::Access;
use crate::is_loopback;

/// Harnesses tell a subscription's token from an API key by how it starts.
pub const SUBSCRIPTION_PREFIX: &str = "sk-ant-oat";

/// The user's settings, with the model's hosts and the scenario's endpoints allowed.
pub fn spec(user: &v1::NetworkSpec, task: &Task, access: &[Access]) -> v1::NetworkSpec {
    let mut spec = for_models(user, access);
    if spec.mode() == v1::NetworkMode::Filtered {
        let is_mocked =
            |url: &Url| task.http_mocks.contains_key(url.host_str().unwrap_or_default());
        let urls = task.endpoints.iter().map(|endpoint| &endpoint.url);
        spec.allow.extend(urls.filter(|url| !is_loopback(url) && !is_mocked(url)).map(pattern));
    }
    spec
}

/// The user's settings, with each credential as a secret for its model's hosts.
pub fn for_models(user: &v1::NetworkSpec, access: &[Access]) -> v1::NetworkSpec {
    let mut spec = user.clone();
    if spec.mode() == v1::NetworkMode::Unspecified {
        spec.set_mode(v1::NetworkMode::Filtered);
    }
    spec.secrets.extend(access.iter().map(|access @ Access { route, secret }| v1::Secret {
        variable: route.variable.into(),
        value: secret.clone().into(),
        hosts: match &route.base_url {
            Some(url) => vec![pattern(url)],
            None => route.provider.hosts.iter().map(|&host| host.into()).collect(),
        },
        placeholder: placeholder(access),
    }));
    spec
}

/// What the guest holds in place of a credential.
pub fn placeholder(access: &Access) -> String {
    match access.secret.starts_with(SUBSCRIPTION_PREFIX) {
        true => format!("{SUBSCRIPTION_PREFIX}-dynobox-placeholder"),
        false => format!("dynocap-{}-placeholder", access.route.variable),
    }
}

/// The ports of the host's loopback on which a model is served.
pub fn loopback_ports(access: &[Access]) -> BTreeSet<u16> {
    let urls = access.iter().filter_map(|access| access.route.base_url.as_ref());
    urls.filter(|url| is_loopback(url)).filter_map(Url::port_or_known_default).collect()
}

/// The gateway's name for a URL's host and port.
pub fn pattern(url: &Url) -> String {
    let host = if is_loopback(url) { "localhost" } else { url.host_str().unwrap_or_default() };
    format!("{host}:{}", url.port_or_known_default().unwrap_or_default())
}
