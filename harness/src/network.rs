//! The network settings that let a harness in a sandbox reach its model.

use std::collections::BTreeSet;

use dynocap_client::v1;
use url::Url;

use crate::address::{host_pattern, is_loopback};
use crate::provider::{
    Access, CHATGPT_PATHS, CODEX_TOKEN_PREFIX, CODEX_WORKSPACE, OPENAI_KEY_PREFIX, Route,
    SUBSCRIPTION_PREFIX,
};

/// Returns the network settings that the user gave, with each credential in `access` added as a
/// secret for its provider's hosts.
pub fn for_models(user: &v1::NetworkSpec, access: &[Access]) -> v1::NetworkSpec {
    let mut spec = user.clone();
    if spec.mode() == v1::NetworkMode::Unspecified {
        spec.set_mode(v1::NetworkMode::Filtered);
    }
    // A project's file may name the harness's own key too, which then goes only to its provider.
    spec.secrets.retain(|it| !access.iter().any(|access| access.route.variable == it.variable));
    spec.secrets.extend(access.iter().map(secret));
    // OpenCode's two services share a key.
    spec.secrets.dedup();
    // A company's gateway to its models often has a private address.
    let urls = access.iter().filter_map(|access| access.route.base_url.as_ref());
    spec.private_hosts.extend(urls.filter(|url| !is_loopback(url)).map(host_pattern));
    spec
}

pub(crate) fn secret(access @ Access { route, secret }: &Access) -> v1::Secret {
    let paths = route.chatgpt_account.iter().flat_map(|_| CHATGPT_PATHS);
    v1::Secret {
        variable: route.variable.into(),
        value: secret.clone().into(),
        hosts: hosts(route),
        paths: paths.map(String::from).collect(),
        placeholder: placeholder(access),
        exchanged_for_tokens: route.provider.issues_tokens(),
    }
}

/// The hosts that may see a route's credential.
pub(crate) fn hosts(route: &Route) -> Vec<String> {
    match &route.base_url {
        Some(url) => vec![host_pattern(url)],
        None => route.provider.hosts.iter().map(|&host| host.into()).collect(),
    }
}

/// The value that the guest sees instead of the credential.
pub fn placeholder(access: &Access) -> String {
    if access.secret.starts_with(SUBSCRIPTION_PREFIX) {
        return format!("{SUBSCRIPTION_PREFIX}-dynobox-placeholder");
    }
    let prefix = match access.route.provider {
        _ if access.is_openai_key() => OPENAI_KEY_PREFIX,
        provider if *provider == CODEX_WORKSPACE => CODEX_TOKEN_PREFIX,
        _ => "",
    };
    let plain = || format!("{prefix}{}", access.route.plain_placeholder());
    access.route.chatgpt_placeholder().unwrap_or_else(plain)
}

/// The ports of the host's loopback on which a model is served.
pub fn loopback_ports(access: &[Access]) -> BTreeSet<u16> {
    let urls = access.iter().filter_map(|access| access.route.base_url.as_ref());
    urls.filter(|url| is_loopback(url)).filter_map(Url::port_or_known_default).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agents::HarnessId;

    fn secret(id: HarnessId, variable: &str, key: &str) -> v1::Secret {
        let access = Access::find(&id.into(), |name| (name == variable).then(|| key.into()), "");
        for_models(&Default::default(), &access.unwrap()).secrets.remove(0)
    }

    #[test]
    fn a_placeholder_keeps_the_prefix_that_a_harness_looks_for() {
        for (variable, key, expected) in [
            ("OPENAI_API_KEY", "sk-proj-1", "sk-dynocap-OPENAI_API_KEY-placeholder"),
            ("OPENAI_API_KEY", "eyJ.a.b", "dynocap-OPENAI_API_KEY-placeholder"),
            ("ANTHROPIC_API_KEY", "sk-ant-api03-1", "dynocap-ANTHROPIC_API_KEY-placeholder"),
            ("ANTHROPIC_API_KEY", "sk-ant-oat01-1", "sk-ant-oat-dynobox-placeholder"),
        ] {
            assert_eq!(secret(HarnessId::Pi, variable, key).placeholder, expected);
        }
    }

    #[test]
    fn only_the_key_of_cursor_is_exchanged_for_tokens() {
        assert!(secret(HarnessId::Cursor, "CURSOR_API_KEY", "key").exchanged_for_tokens);
        assert!(!secret(HarnessId::Codex, "OPENAI_API_KEY", "key").exchanged_for_tokens);
    }
}
