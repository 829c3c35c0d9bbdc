//! What each mode reaches, directly and through a proxy.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, UdpSocket};
use std::thread;
use std::time::Duration;

use dynocap_tests::network::{IsolatedNetwork, Origin};
use dynocap_tests::v1::{ListConnectionsRequest, RefusalKind};
use dynocap_tests::{TestEnv, wait_until};
use rustix::net::sockopt::set_socket_linger;

use super::{CANARY, assert_logged, connections};

/// Runs each line as the guest's root, and compares its exit code and its output.
#[track_caller]
fn check(env: &TestEnv, cases: &[(&str, &str)]) {
    let script: String = (cases.iter())
        .map(|(command, _)| format!("out=$({command} 2>/dev/null); echo $? ${{out//$'\\r'}}\n"))
        .collect();
    let output = env
        .dynocap(["exec", "t", "--user", "root", "--timeout", "0", "--", "bash", "-c", &script])
        .ok()
        .stdout();
    let commands = cases.iter().map(|(command, _)| *command);
    assert_eq!(Vec::from_iter(commands.zip(output.lines())), cases, "{:#?}", connections(env, "t"));
}

/// A TCP server that speaks first, repeats one line and resets the connection, and a UDP echo.
fn serve_other_protocols() {
    let listener = TcpListener::bind("0.0.0.0:2222").unwrap();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            thread::spawn(move || {
                writeln!(client, "hello")?;
                let mut line = String::new();
                BufReader::new(&client).read_line(&mut line)?;
                client.set_nodelay(true)?;
                client.write_all(line.as_bytes())?;
                std::io::Result::Ok(set_socket_linger(&client, Some(Duration::ZERO))?)
            });
        }
    });
    let socket = UdpSocket::bind((IsolatedNetwork::PUBLIC, 7)).unwrap();
    thread::spawn(move || {
        let mut buffer = [0; 64];
        while let Ok((length, client)) = socket.recv_from(&mut buffer) {
            socket.send_to(&buffer[..length], client).unwrap();
        }
    });
}

const TALK: &str =
    "(exec 3<>/dev/tcp/good.test/2222; read a <&3; echo you >&3; read b <&3; echo $a $b)";
const UDP: &str = "(exec 3<>/dev/udp/good.test/7; printf ping >&3; head -c4 <&3)";

#[test]
fn each_mode_reaches_what_it_promises() {
    IsolatedNetwork::run(&["shell:1"], |isolated| {
        let env = TestEnv::new();
        let origin = Origin::new(env.root(), &["good.test", "*.wild.test", "other.test"]);
        for port in [80, 443, 8080] {
            origin.listen(&format!("0.0.0.0:{port}"));
        }
        serve_other_protocols();
        for name in ["good.test", "a.wild.test", "other.test", "turns.test", "narrow.test"] {
            isolated.point(name, IsolatedNetwork::PUBLIC);
        }
        isolated.point("inner.test", IsolatedNetwork::PRIVATE);
        isolated.point("local.test", "127.0.0.1");
        let allowed = ["good.test", "*.wild.test", "turns.test", "narrow.test:80", "pinned.test"];
        env.dynocap(["run", "--name", "t", "--resolve", "pinned.test=127.0.0.1", "--ca-cert"])
            .arg(origin.root())
            .args(allowed.iter().flat_map(|host| ["--allow", host]))
            .ok();

        filtered(&env, &isolated, &origin);
        nat(&env);
        none(&env);
    });
}

fn filtered(env: &TestEnv, isolated: &IsolatedNetwork, origin: &Origin) {
    check(
        env,
        &[
            ("curl -s https://good.test/", "0 v1.0.0"),
            ("curl -s https://a.wild.test/bytes/3000000 | wc -c", "0 3000000"),
            ("head -c 3000000 /dev/zero | curl -s -T- http://good.test:8080/upload", "0 3000000"),
            ("curl -s turns.test narrow.test pinned.test", "0 v1.0.0 v1.0.0 v1.0.0"),
            (TALK, "0 hello you"),
        ],
    );
    origin.take_seen();
    isolated.point("turns.test", IsolatedNetwork::PRIVATE);
    // curl's 6 is "no such name", 7 "cannot connect" and 35 "TLS failed". A hang would be neither.
    check(
        env,
        &[
            ("curl -s http://other.test/", "6"),
            ("curl -s http://smuggled.example/", "6"),
            ("curl -s http://typo.wild.test/", "6"),
            ("curl -s http://203.0.113.10/", "7"),
            ("curl -s http://198.18.200.1/", "7"),
            ("curl -s http://narrow.test:8080/", "7"),
            ("curl -s http://turns.test/", "7"),
            ("curl -s --connect-to ::good.test: https://other.test/", "35"),
            ("curl -sf -H 'Host: other.test' http://good.test:8080/", "22"),
            // The second request reuses the first one's connection.
            ("curl -s good.test/first --next -sf -H 'Host: other.test' good.test", "22 v1.0.0"),
            (UDP, "1"),
        ],
    );
    assert_eq!(Vec::from_iter(origin.take_seen().into_iter().map(|s| s.line)), ["GET /first"]);
    assert!(isolated.look_ups().iter().all(|name| name.starts_with("typo.wild.test")));
    assert_logged(
        env,
        "t",
        &[
            "tcp good.test:443 allowed",
            "dns other.test refused: the host is not allowed",
            "dns typo.wild.test failed: the name does not resolve on the host",
            "tcp 203.0.113.10:80 refused: no look-up gave this address",
            "tcp narrow.test:8080 refused: the port is not allowed",
            "tcp turns.test:80 refused: 10.9.9.9 is a private address",
            "tcp good.test:443 refused: the TLS name is other.test",
            "tcp good.test:8080 refused: the Host header names another host",
            "udp good.test:7 refused: UDP needs the nat mode",
        ],
    );
    let kinds = refusal_kinds(env);
    for (host, kind) in [
        ("a.wild.test", RefusalKind::Unspecified),
        ("other.test", RefusalKind::Host),
        ("203.0.113.10", RefusalKind::NotLookedUp),
        ("narrow.test", RefusalKind::Port),
        ("turns.test", RefusalKind::PrivateAddress),
        ("good.test", RefusalKind::NameMismatch),
        ("good.test", RefusalKind::Udp),
    ] {
        assert!(kinds.contains(&(host.into(), kind)), "no {kind:?} for {host} in {kinds:?}");
    }
    let table = env.dynocap(["network", "t"]).ok().stdout();
    let download = table.lines().find(|line| line.contains("a.wild.test:443"));
    assert!(
        download.is_some_and(|line| line.contains("allowed") && line.contains("MiB")),
        "{table}"
    );
}

/// The host and the refusal's kind of each connection, as the API gives them.
fn refusal_kinds(env: &TestEnv) -> Vec<(String, RefusalKind)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let request = ListConnectionsRequest { sandbox: "t".into() };
    let list =
        runtime.block_on(async { env.client().await.network().list_connections(request).await });
    let connections = list.unwrap().into_inner().connections;
    connections.iter().map(|each| (each.host.clone(), each.refusal())).collect()
}

fn nat(env: &TestEnv) {
    env.dynocap(["network", "t", "--set", "nat"]).ok();
    assert_eq!(env.dynocap(["inspect", "t", "--json"]).json()["network"], "nat");
    check(
        env,
        &[
            ("curl -s other.test inner.test 203.0.113.10", "0 v1.0.0 v1.0.0 v1.0.0"),
            (UDP, "0 ping"),
            ("curl -s http://unknown.test/", "6"),
            ("curl -s http://other.test:81/", "7"),
            ("curl -s http://local.test/", "7"),
            ("curl -s http://198.19.255.1/", "7"),
        ],
    );
    assert_logged(
        env,
        "t",
        &[
            "tcp other.test:81 failed: Connection refused",
            "tcp local.test:80 refused: 127.0.0.1 is a loopback address",
        ],
    );
}

fn none(env: &TestEnv) {
    let mut open = env.exec("t", ["bash", "-c", "cat </dev/tcp/good.test/2222"]).spawn();
    open.expect("hello");
    env.dynocap(["network", "t", "--set", "none"]).ok();
    open.wait().assert_fails(1, "Connection reset");
    check(env, &[("curl -s http://good.test/", "6"), ("curl -s http://203.0.113.10/", "7")]);
    wait_until("every connection to close", || {
        let log = env.dynocap(["network", "t", "--json"]).json();
        log["connections"].as_array().unwrap().iter().all(|entry| entry["open"] == false)
    });
    assert_logged(env, "t", &["dns good.test refused: the network is off"]);
}

#[test]
fn the_users_proxy_and_roots_come_with_the_request() {
    IsolatedNetwork::run(&["shell:1"], |isolated| {
        let env = TestEnv::new();
        let origin = Origin::new(env.root(), &["far.test", "api.test", "near.test", "127.0.0.1"]);
        origin.listen("0.0.0.0:443");
        let proxy = format!("me:word@127.0.0.1:{}", origin.listen("127.0.0.1:0"));
        isolated.point("near.test", IsolatedNetwork::PUBLIC);
        isolated.point("inner.test", IsolatedNetwork::PRIVATE);
        // The daemon starts with a proxy that nothing may use, and without the root.
        env.dynocap(["ps"]).env("HTTPS_PROXY", "http://127.0.0.1:1").ok();
        env.dynocap(["run", "--name", "t", "--allow", "*.test", "--secret", "KEY@api.test"])
            .env("KEY", CANARY)
            .env("HTTPS_PROXY", format!("https://{proxy}"))
            .env("http_proxy", format!("http://{proxy}"))
            .env("NO_PROXY", "near.test")
            .env("NODE_EXTRA_CA_CERTS", origin.root())
            .ok();

        check(
            &env,
            &[
                ("curl -s --http1.1 https://far.test/a http://far.test/b", "0 v1.0.0 v1.0.0"),
                ("curl -s --http1.1 https://near.test/c", "0 v1.0.0"),
                ("curl -s -H \"Authorization: $KEY\" https://api.test/d", "0 v1.0.0"),
                ("curl -s https://inner.test/", "7"),
            ],
        );

        let seen = origin.take_seen();
        let credentials = |header| seen.iter().map(move |s| s.headers.get(header));
        let through_proxy = credentials("proxy-authorization")
            .map(|value| value.is_some_and(|v| v == "Basic bWU6d29yZA=="));
        assert_eq!(
            Vec::from_iter(seen.iter().map(|s| &*s.line).zip(through_proxy)),
            [
                ("CONNECT far.test:443", true),
                ("GET /a", false),
                ("GET http://far.test/b", true),
                ("GET /c", false),
                ("CONNECT api.test:443", true),
                ("GET /d", false),
            ]
        );
        assert_eq!(credentials("authorization").next_back().flatten().unwrap(), CANARY);
    });
}
