//! Tests that act as both the guest and the server of one connection, in memory.

use async_compression::tokio::bufread::GzipEncoder;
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
        Self::with_secret(secret("api.test:443"), to, proxy, first).await
    }

    async fn with_secret(secret: Secret, to: &str, proxy: &str, first: &[u8]) -> Self {
        let mut settings = Settings::default();
        settings.secrets.push(secret);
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
    async fn exchange(self, text: &str) -> (String, String) {
        self.respond(&format!("x: {text}"), text.as_bytes()).await
    }

    async fn respond(mut self, header: &str, body: &[u8]) -> (String, String) {
        let mut request = String::new();
        while !request.ends_with("\r\n\r\n") {
            request.push(self.server.read_u8().await.unwrap().into());
        }
        let head = format!("HTTP/1.1 200 OK\r\n{header}\r\ncontent-length: {}\r\n\r\n", body.len());
        let (reply, mut response) = ([head.as_bytes(), body].concat(), String::new());
        tokio::try_join!(self.server.write_all(&reply), self.guest.read_to_string(&mut response))
            .unwrap();
        (request, response)
    }

    async fn assert_refused(mut self, why: Refusal) {
        self.guest.read_to_end(&mut Vec::new()).await.unwrap();
        assert_eq!(self.server.read(&mut [0]).await.unwrap(), 0, "the server got something");
        assert_eq!(self.gateway.log().connections[0].outcome, Outcome::Refused(why.to_string()));
    }
}

fn secret(host: &str) -> Secret {
    Secret::new("KEY", "canary".into(), vec![host.parse().unwrap()], None).unwrap()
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
async fn a_response_that_is_compressed_against_the_request_shows_no_secret() {
    let mut gzip = Vec::new();
    GzipEncoder::new(&b"a canary\n"[..]).read_to_end(&mut gzip).await.unwrap();
    let respond = async |header, body: &[u8]| {
        let fixture = Fixture::new("api.test:80", "", &request("GET", "x: y")).await;
        fixture.respond(header, body).await.1
    };
    let decoded = respond("content-encoding: GZIP", &gzip.repeat(2)).await;
    assert_eq!(decoded.matches("a dynocap-KEY-placeholder\n").count(), 2, "{decoded}");
    assert!(!decoded.contains("content-encoding"), "{decoded}");
    for header in [
        "content-encoding: br",
        "content-encoding: gzip, gzip",
        "content-encoding: identity\r\ncontent-encoding: canary",
        "transfer-encoding: gzip, chunked",
    ] {
        let refused = respond(header, &gzip).await;
        assert!(refused.starts_with("HTTP/1.1 502") && refused.contains("compressed"), "{refused}");
        assert!(!refused.contains("canary"), "{refused}");
    }
}

#[tokio::test]
async fn tokens_that_a_secret_is_exchanged_for_stay_in_the_gateway() {
    const JSON: &str = "content-type: application/json; charset=utf-8";
    const ISSUED: &str =
        r#"{"accessToken": "eyJh.eyJl.signed", "more": [{"refresh_token": "opaque\/one"}]}"#;
    let exchange = async |secret: &Secret, header: &str, body: &str| {
        let first = request("GET", header);
        let fixture = Fixture::with_secret(secret.clone(), "api.test:80", "", &first).await;
        fixture.respond(JSON, body.as_bytes()).await
    };
    let (ordinary, exchanged) =
        (secret("api.test:80"), secret("api.test:80").exchanged_for_tokens());
    assert!(exchange(&ordinary, "x: y", ISSUED).await.1.contains("eyJh.eyJl.signed"));

    let (access, refresh) =
        ("eyJh.eyJl.dynocap-KEY-token-1-placeholder", "dynocap-KEY-token-2-placeholder");
    let (_, login) = exchange(&exchanged, "x: y", ISSUED).await;
    assert!(login.contains(access) && !login.contains("signed") && !login.contains("opaque"));

    let long = format!("signed opaque/one\n{}", "~".repeat(1 << 20));
    let (sent, echo) = exchange(&exchanged, &format!("x: {access} {refresh}"), &long).await;
    assert!(sent.contains("x: eyJh.eyJl.signed opaque/one\r\n"), "{sent}");
    assert!(echo.contains(refresh) && !echo.contains("signed") && !echo.contains("opaque"));
    assert_eq!(echo.matches('~').count(), 1 << 20);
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
