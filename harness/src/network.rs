//! The network settings that let a harness in a sandbox reach its model.

use std::collections::BTreeSet;

use dynocap_client::v1;
use url::Url;

use crate::access::Access;
use crate::address::{host_pattern, is_loopback};
use crate::provider::SUBSCRIPTION_PREFIX;

/// Returns the `user`'s network settings, with each credential added as a secret for its provider's
/// hosts.
pub fn for_models(user: &v1::NetworkSpec, access: &[Access]) -> v1::NetworkSpec {
    let mut spec = user.clone();
    if spec.mode() == v1::NetworkMode::Unspecified {
        spec.set_mode(v1::NetworkMode::Filtered);
    }
    spec.secrets.extend(access.iter().map(|access @ Access { route, secret }| v1::Secret {
        variable: route.variable.into(),
        value: secret.clone().into(),
        hosts: match &route.base_url {
            Some(url) => vec![host_pattern(url)],
            None => route.provider.hosts.iter().map(|&host| host.into()).collect(),
        },
        placeholder: placeholder(access),
    }));
    spec
}

/// The value that the guest sees instead of the credential.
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
