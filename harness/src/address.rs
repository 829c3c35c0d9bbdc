//! The host and port of a URL, as a sandbox's gateway sees them.

use url::{Host, Url};

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Returns the `host:port` pattern by which the gateway's rules refer to a URL.
pub fn host_pattern(url: &Url) -> String {
    let host = if is_loopback(url) { "localhost" } else { url.host_str().unwrap_or_default() };
    format!("{host}:{}", url.port_or_known_default().unwrap_or_default())
}
