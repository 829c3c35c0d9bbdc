//! Tests that act as both the guest and the server of one connection, in memory.

use tokio::io::{DuplexStream, duplex};

use super::*;
use crate::greeting::tests::hello;
use crate::host::destination;
use crate::{Gateway, Log, Mode, Outcome, Secret, Settings};

struct Fixture {
    gateway: Gateway,
    guest: DuplexStream,
    server: DuplexStream,
}

impl Fixture {
    /// Sets up a filtered sandbox with a secret for api.test. The guest has already sent `first`.
    async fn new(to: &str, proxy: &str, first: &[u8]) -> Self {
        let mut settings = Settings::default();
        let hosts = vec!["api.test:443".parse().unwrap()];
        settings.secrets.push(Secret::new("KEY", "canary".into(), hosts, None).unwrap());
        (settings.policy.mode, settings.proxy.http) = (Mode::Filtered, proxy.into());
        let gateway = Gateway::new(settings, Log::default()).unwrap();
        let (shared, destination) = (gateway.shared(), destination(to));
        let log_entry = shared.log.open(Protocol::Tcp, &destination.host, destination.port);
        let route = Arc::new(Route { shared, destination, log_entry, forward: None });
        let ((mut guest, near), (server, far)) = (duplex(1 << 16), duplex(1 << 16));
        guest.write_all(first).await.unwrap();
        tokio::spawn(async move { route.relay(Box::new(near), Some(Box::new(far))).await });
        Self { gateway, guest, server }
    }

    /// Answers the request with `text` in a header and in the body. Returns the request that the
    /// server received and the response that the guest received.
    async fn exchange(mut self, text: &str) -> (String, String) {
        let mut request = String::new();
        while !request.ends_with("\r\n\r\n") {
            request.push(self.server.read_u8().await.unwrap().into());
        }
        let length = text.len();
        let reply =
            format!("HTTP/1.1 200 OK\r\nx: {text}\r\ncontent-length: {length}\r\n\r\n{text}");
        self.server.write_all(reply.as_bytes()).await.unwrap();
        let mut response = String::new();
        self.guest.read_to_string(&mut response).await.unwrap();
        (request, response)
    }

    async fn assert_refused(mut self, why: Refusal) {
        self.guest.read_to_end(&mut Vec::new()).await.unwrap();
        assert_eq!(self.server.read(&mut [0]).await.unwrap(), 0, "the server got something");
        assert_eq!(self.gateway.log().connections[0].outcome, Outcome::Refused(why.to_string()));
    }
}

fn request(method: &str, header: &str) -> Vec<u8> {
    format!("{method} / HTTP/1.1\r\nconnection: close\r\n{header}\r\n\r\n").into()
}

#[tokio::test]
async fn a_secret_is_redacted_from_a_response_even_if_the_request_did_not_carry_it() {
    let fixture =
        Fixture::new("api.test:80", "", &request("GET", "x: dynocap-KEY-placeholder")).await;
    let (request, response) = fixture.exchange("canary").await;
    assert!(!request.contains("canary") && !response.contains("canary"), "{request}{response}");
    assert_eq!(response.matches("dynocap-KEY-placeholder").count(), 2, "{response}");
}

#[tokio::test]
async fn proxy_credentials_never_reach_the_guest() {
    let (proxy, encoded) = ("http://me:word@127.0.0.1:1", "bWU6d29yZA==");
    let fixture = Fixture::new("far.test:80", proxy, &request("GET", "x: y")).await;
    let (sent, response) = fixture.exchange(encoded).await;
    assert!(sent.contains(encoded) && !response.contains(encoded), "{sent}{response}");

    let fixture = Fixture::new("far.test:80", proxy, &request("TRACE", "x: y")).await;
    fixture.assert_refused(Refusal::Trace).await;
}

#[tokio::test]
async fn only_an_upgrade_to_a_websocket_is_passed_on() {
    for (to, passes) in
        [("WebSocket", true), ("H2C", false), ("TLS/1.2", false), ("websocket, h2c", false)]
    {
        let fixture =
            Fixture::new("far.test:80", "", &request("GET", &format!("upgrade: {to}"))).await;
        assert_eq!(fixture.exchange("no").await.0.contains("upgrade:"), passes, "{to}");
    }
}

#[tokio::test]
async fn tls_to_the_host_of_a_secret_is_never_relayed_unread() {
    let fixture = Fixture::new("api.test:443", "", &hello("api.test", &["http/1.0"], None)).await;
    fixture.assert_refused(Refusal::TlsProtocol).await;
}

#[tokio::test]
async fn a_first_message_without_a_line_end_does_not_hang() {
    let mut fixture = Fixture::new("far.test:7000", "", br#"{"id":1}"#).await;
    assert_eq!(fixture.server.read_u8().await.unwrap(), b'{');

    Fixture::new("far.test:7000", "", b"GET / HT").await.assert_refused(Refusal::Unfinished).await;
}

#[tokio::test]
async fn an_http2_guest_is_told_its_limits() {
    let mut fixture = Fixture::new("far.test:80", "", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await;
    let mut head = [0; 9];
    fixture.guest.read_exact(&mut head).await.unwrap();
    let mut settings = vec![0; head[2].into()];
    fixture.guest.read_exact(&mut settings).await.unwrap();
    // The settings allow 64 streams, each with a window of 256 KiB.
    for expected in [[0, 3, 0, 0, 0, 64], [0, 4, 0, 4, 0, 0]] {
        assert!(settings.chunks(6).any(|setting| setting == expected), "{settings:?}");
    }
}
