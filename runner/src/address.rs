//! The parts of a URL that say where a request goes.

use url::{Host, Url};

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// The gateway's name for a URL's host and port.
pub fn host_pattern(url: &Url) -> String {
    let host = if is_loopback(url) { "localhost" } else { url.host_str().unwrap_or_default() };
    format!("{host}:{}", url.port_or_known_default().unwrap_or_default())
}

/// Empty for text that is not a URL with a host.
pub fn host_of(url: &str) -> String {
    Url::parse(url).ok().and_then(|url| Some(url.host_str()?.to_owned())).unwrap_or_default()
}

/// The scheme, the host and the port.
pub fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}
