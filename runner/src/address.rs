//! The parts of a URL that say where a request goes.

pub use dynocap_harness::address::{host_pattern, is_loopback};
use url::Url;

/// Returns the URL's host, or an empty string if `url` is not a URL with a host.
pub fn host_of(url: &str) -> String {
    Url::parse(url).ok().and_then(|url| Some(url.host_str()?.to_owned())).unwrap_or_default()
}

/// Returns the URL's scheme, host and port.
pub fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// Parses `text`, and returns `None` unless it is an http or https URL.
pub fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}
