//! Host names, destinations, and the patterns that users write for them.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::SettingsError;

/// A DNS name in lower case, without a final dot. The name is safe to print or put in a header.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Name(String);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = SettingsError;

    fn from_str(text: &str) -> Result<Self, SettingsError> {
        match Host::parse(text) {
            Some(Host::Name(name)) => Ok(name),
            _ => Err(SettingsError::Name(text.to_owned())),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Host {
    Name(Name),
    Address(Ipv4Addr),
    /// The guest's own loopback, where a reverse forward listens.
    Loopback,
}

impl Host {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        if text == "localhost" || text == "[::1]" {
            return Some(Self::Loopback);
        }
        if let Ok(address) = text.parse::<Ipv4Addr>() {
            return Some(if address.is_loopback() {
                Self::Loopback
            } else {
                Self::Address(address)
            });
        }
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
        };
        // Resolvers read a name that ends in a number, such as "127.1", as an address.
        let is_numeric = text.rsplit('.').next()?.bytes().all(|b| b.is_ascii_digit());
        (text.len() <= 253 && text.split('.').all(is_label) && !is_numeric)
            .then_some(Self::Name(Name(text)))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name.as_str()),
            Self::Address(address) => address.fmt(f),
            Self::Loopback => f.write_str("localhost"),
        }
    }
}

/// Where the guest asked to connect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// A pattern of the form `HOST[:PORT]`. A HOST that begins with `*.` matches every subdomain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostPattern {
    host: Host,
    #[serde(rename = "below")]
    subdomains: bool,
    port: Option<u16>,
}

impl HostPattern {
    pub fn is_loopback(&self) -> bool {
        self.host == Host::Loopback
    }

    /// Fails for the loopback, which no policy can allow.
    pub fn check_reachable(&self) -> Result<(), SettingsError> {
        if self.is_loopback() { Err(SettingsError::Loopback) } else { Ok(()) }
    }

    pub(crate) fn has_port(&self) -> bool {
        self.port.is_some()
    }

    pub(crate) fn matches(&self, destination: &Destination) -> bool {
        self.matches_host(&destination.host)
            && self.port.is_none_or(|port| port == destination.port)
    }

    /// Whether the pattern matches `host`, ignoring the port.
    pub(crate) fn matches_host(&self, host: &Host) -> bool {
        match (&self.host, host) {
            (Host::Name(parent), Host::Name(name)) if self.subdomains => {
                name.0.strip_suffix(&parent.0).is_some_and(|rest| rest.ends_with('.'))
            }
            (own, host) => own == host,
        }
    }
}

impl FromStr for HostPattern {
    type Err = SettingsError;

    fn from_str(text: &str) -> Result<Self, SettingsError> {
        let bad = |why| SettingsError::Pattern { pattern: text.to_owned(), why };
        if text.contains(['/', '@']) {
            // A URL may contain a password, so the error does not quote the text.
            return Err(SettingsError::Url);
        }
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => match port.parse() {
                Ok(port @ 1..) => (host, Some(port)),
                _ => return Err(bad("its port is not a number from 1 to 65535")),
            },
            None => (text, None),
        };
        let (host, subdomains) = host.strip_prefix("*.").map_or((host, false), |rest| (rest, true));
        match Host::parse(host) {
            Some(host @ Host::Name(_)) => Ok(Self { host, subdomains, port }),
            Some(host) if !subdomains => Ok(Self { host, subdomains, port }),
            _ if subdomains || host.contains('*') => Err(bad("`*.` can only stand before a name")),
            _ => Err(bad("it is neither an ASCII host name nor an IPv4 address")),
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.subdomains { "*." } else { "" }, self.host)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
pub fn destination(text: &str) -> Destination {
    let (host, port) = text.rsplit_once(':').unwrap();
    let host = host.parse().map_or_else(|_| Host::parse(host).unwrap(), Host::Address);
    Destination { host, port: port.parse().unwrap() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_whole_labels_and_their_port() {
        for (pattern, target, expected) in [
            ("Example.COM.", "example.com:22", true),
            ("example.com", "www.example.com:443", false),
            ("example.com:443", "example.com:80", false),
            ("*.example.com", "a.b.example.com:443", true),
            ("*.example.com", "example.com:443", false),
            ("*.example.com", "badexample.com:443", false),
            ("*.example.com", "example.com.evil.test:443", false),
            ("192.0.2.7:5432", "192.0.2.7:5432", true),
            ("127.0.0.1:8765", "localhost:8765", true),
            ("[::1]", "localhost:1", true),
        ] {
            let matched = pattern.parse::<HostPattern>().unwrap().matches(&destination(target));
            assert_eq!(matched, expected, "{pattern} against {target}");
        }
    }

    #[test]
    fn bad_patterns_are_refused() {
        let long = "a".repeat(64);
        for text in [
            "",
            "*",
            "*.",
            "a.*.b",
            "*a.b",
            "*.192.0.2.1",
            "a..b",
            "a b",
            "a:0",
            "a:65536",
            "a:",
            "é.test",
            "127.1",
            "10.0.0.0/8",
            "::1",
            "a\u{1b}",
            &long,
        ] {
            assert!(text.parse::<HostPattern>().is_err(), "{text:?}");
        }
        let error = "https://me:hunter2@example.com".parse::<HostPattern>().unwrap_err();
        assert!(!error.to_string().contains("hunter2"));
    }
}
