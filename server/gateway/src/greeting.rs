//! Recognises the protocol and the TLS server name from the first bytes that the guest sends.

use rustls::server::Acceptor;

/// No real TLS ClientHello or HTTP request line is longer than this limit.
const MAX_BYTES: usize = 64 * 1024;
const TLS_HANDSHAKE: u8 = 0x16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Http1,
    Http2,
}

impl Version {
    pub fn alpn(self) -> &'static [u8] {
        match self {
            Self::Http1 => b"http/1.1",
            Self::Http2 => b"h2",
        }
    }
}

/// What the first message of a connection turned out to be.
#[derive(Debug, PartialEq, Eq)]
pub enum Greeting {
    /// A TLS ClientHello. `http` is `None` if the client offers only protocols other than HTTP.
    Tls {
        name: Option<String>,
        http: Option<Version>,
    },
    Http(Version),
    Other,
    Malformed,
}

impl Greeting {
    /// Returns `None` if more bytes are needed to recognise the protocol.
    pub fn recognise(bytes: &[u8]) -> Option<Self> {
        // Checking the second byte keeps a length prefix of 22 from being mistaken for TLS.
        let greeting = match bytes {
            [] | [TLS_HANDSHAKE] => None,
            [TLS_HANDSHAKE, 3, ..] => recognise_tls(bytes),
            _ => recognise_text(bytes),
        };
        greeting.or((bytes.len() >= MAX_BYTES).then_some(Self::Malformed))
    }
}

fn recognise_tls(mut bytes: &[u8]) -> Option<Greeting> {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        let Ok(1..) = acceptor.read_tls(&mut bytes) else { return Some(Greeting::Malformed) };
        let Ok(accepted) = acceptor.accept() else { return Some(Greeting::Malformed) };
        let Some(accepted) = accepted else { continue };
        let hello = accepted.client_hello();
        // HTTP/1.1 is preferred because every server supports it. HTTP/2 is needed for gRPC
        // clients, which offer nothing else.
        let http = [Version::Http1, Version::Http2]
            .into_iter()
            .find(|version| hello.alpn().is_none_or(|mut all| all.any(|p| p == version.alpn())));
        return Some(Greeting::Tls { name: hello.server_name().map(str::to_owned), http });
    }
    None
}

/// Recognises HTTP loosely, because anything that a lenient server would accept as HTTP must have
/// its `Host` header checked.
fn recognise_text(bytes: &[u8]) -> Option<Greeting> {
    let text = bytes.trim_ascii_start();
    let mut method = text.iter().take_while(|b| !b.is_ascii_whitespace());
    if !method.all(|b| b.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(b)) {
        return Some(Greeting::Other);
    }
    let end = text.iter().position(|&b| b.is_ascii_control() && b != b'\t' && b != b'\r')?;
    let line = text[..end].trim_ascii_end();
    Some(if line == b"PRI * HTTP/2.0" {
        Greeting::Http(Version::Http2)
    } else if line.windows(5).any(|word| word.eq_ignore_ascii_case(b"HTTP/")) {
        Greeting::Http(Version::Http1)
    } else {
        Greeting::Other
    })
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;
    use rustls::{ClientConfig, ClientConnection, RootCertStore};

    use super::*;

    pub fn hello(name: &'static str, protocols: &[&str], fragment: Option<usize>) -> Vec<u8> {
        let mut config = ClientConfig::builder_with_provider(crate::cryptography())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth();
        config.alpn_protocols = protocols.iter().map(|p| p.as_bytes().to_vec()).collect();
        config.max_fragment_size = fragment;
        let mut client = ClientConnection::new(config.into(), name.try_into().unwrap()).unwrap();
        let mut bytes = Vec::new();
        client.write_tls(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn a_fragmented_client_hello_is_recognised_only_when_complete() {
        let bytes = hello("api.test", &["h2", "http/1.1"], Some(64));
        assert!((0..bytes.len()).all(|cut| Greeting::recognise(&bytes[..cut]).is_none()));
        let expected = Greeting::Tls { name: Some("api.test".into()), http: Some(Version::Http1) };
        assert_eq!(Greeting::recognise(&bytes), Some(expected));

        let expected = Greeting::Tls { name: None, http: None };
        assert_eq!(Greeting::recognise(&hello("192.0.2.1", &["imap"], None)), Some(expected));
    }

    #[test]
    fn http_is_distinguished_from_other_protocols() {
        for (bytes, expected) in [
            (&b"GET / HTTP/1.1\r\n"[..], Some(Greeting::Http(Version::Http1))),
            (b"\r\nget /\xc3\xa9 http/1.0\n", Some(Greeting::Http(Version::Http1))),
            (b"PRI * HTTP/2.0\r\n", Some(Greeting::Http(Version::Http2))),
            (b"GET / HT", None),
            (b"{\"id\":1}", Some(Greeting::Other)),
            (b"<?xml version='1.0'?>", Some(Greeting::Other)),
            (b"SSH-2.0-OpenSSH_9.9\r\n", Some(Greeting::Other)),
            (b"\x16\0\0\0", Some(Greeting::Other)),
            (&[b'a'; MAX_BYTES], Some(Greeting::Malformed)),
        ] {
            assert_eq!(Greeting::recognise(bytes), expected, "{}", bytes.escape_ascii());
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_config(1000))]

        #[test]
        fn a_damaged_hello_yields_a_printable_name_or_none(
            damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6),
        ) {
            let mut bytes = hello("api.test", &["h2"], None);
            for (place, byte) in damage {
                *place.get_mut(&mut bytes) = byte;
            }
            if let Some(Greeting::Tls { name: Some(name), .. }) = Greeting::recognise(&bytes) {
                prop_assert!(name.bytes().all(|b| b.is_ascii_graphic()));
            }
        }
    }
}
