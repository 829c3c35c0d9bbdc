//! One client that asks for too much, while another carries on.

use std::net::TcpStream;

use dynocap_tests::remote::RemoteHost;
use dynocap_tests::{Backend, ErrorCode, Failure, v1};
use futures::stream;

#[test]
fn each_client_has_a_quota_of_its_own() {
    let flags = "--client-sandboxes 1 --client-cpus 2 --client-memory 2048 --client-disk 20";
    let host = RemoteHost::start(Backend::CHEAPEST, &Vec::from_iter(flags.split(' ')));
    let (alice, bob) = (host.user("alice"), host.user("bob"));
    let is_refused = |line: &str, limit: &str| {
        let error =
            alice.dynocap(line.split(' ')).arg("--json").run().assert_json_error("quota_exceeded");
        assert!(error.to_string().contains(limit), "{error}");
    };
    is_refused("run --cpus 3", "--client-cpus");
    is_refused("run --memory 4096", "--client-memory");
    is_refused("run --disk 21", "--client-disk");

    let both = ["a", "b"].map(|name| alice.dynocap(["run", "--disk", "1", "--name", name]).spawn());
    let codes = both.map(|run| run.wait().code);
    assert_eq!(codes[0] + codes[1], 1);
    let name = if codes[0] == 0 { "a" } else { "b" };
    is_refused(&format!("fork {name} c"), "--client-sandboxes");
    bob.dynocap(["run"]).ok();
    alice.dynocap(["rm", "--force", name]).ok();
    alice.dynocap(["run"]).ok();
}

#[tokio::test]
async fn an_archive_counts_for_what_it_unpacks_to() {
    let host = RemoteHost::start(Backend::Vm, &["--client-disk", "1"]);
    let mut header = tar::Header::new_gnu();
    header.set_path("large").unwrap();
    header.set_size(2 << 30);
    header.set_cksum();
    let upload = v1::UploadRequest { tar: header.as_bytes().to_vec().into() };
    let refused = host.client("alice").await.files().upload(stream::iter([upload])).await;
    assert_eq!(Failure::from(refused.unwrap_err()).code, ErrorCode::QuotaExceeded);
}

#[tokio::test]
async fn an_oversized_message_is_refused() {
    let host = RemoteHost::start(Backend::Vm, &[]);
    let client = host.client("alice").await;
    let upload = v1::UploadRequest { tar: vec![0; 5 << 20].into() };
    let streamed = Failure::from(client.files().upload(stream::iter([upload])).await.unwrap_err());
    for failure in [streamed, client.get_sandbox(&"x".repeat(5 << 20)).await.unwrap_err()] {
        assert_eq!(failure.code, ErrorCode::InvalidUsage, "{failure:?}");
        assert!(failure.recovery.contains("4 MiB"), "{failure:?}");
    }
    assert_eq!(client.list_sandboxes().await.unwrap(), []);
}

#[tokio::test]
async fn a_flood_of_calls_or_connections_stops_only_its_own_client() {
    let host = RemoteHost::start(Backend::Vm, &[]);
    let (alice, bob) = (host.client("alice").await, host.client("bob").await);
    let (mut calls, mut refused) = (Vec::new(), 0);
    for _ in 0..400 {
        let (input, requests) = futures::channel::mpsc::unbounded();
        match alice.execs().exec(requests).await.map_err(Failure::from) {
            Ok(call) => calls.push((input, call)),
            Err(failure) => {
                assert!(failure.message.contains("256 calls open"), "{failure:?}");
                refused += 1;
            }
        }
    }
    assert_eq!((calls.len(), refused), (256, 144));
    let full = host.client("alice").await.list_sandboxes().await.unwrap_err();
    assert_eq!(full.code, ErrorCode::QuotaExceeded);
    bob.list_sandboxes().await.unwrap();

    let mut connections = Vec::new();
    for _ in 0..128 {
        connections.push(host.client("carol").await);
    }
    let full = host.client("carol").await.list_sandboxes().await.unwrap_err();
    assert!(full.message.contains("128 connections open"), "{full:?}");

    // Nor do connections that never begin their handshake keep anyone out.
    drop(connections);
    let _idle: Vec<_> = (0..300).map(|_| TcpStream::connect(&host.address).unwrap()).collect();
    host.client("bob").await.list_sandboxes().await.unwrap();

    drop((calls, alice));
    let alice = host.user("alice");
    dynocap_tests::wait_until("the calls to end", || alice.dynocap(["ls"]).run().code == 0);
}
