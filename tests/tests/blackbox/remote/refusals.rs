//! Credentials and hosts that are missing, wrong or gone.

use std::fs;
use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use dynocap_tests::remote::RemoteHost;
use dynocap_tests::{Backend, Outcome, TestEnv, binary};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;

const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----";

fn ls(env: &TestEnv, address: &str, credential: &Path) -> Outcome {
    env.dynocap(["ls", "--json", "--host", address]).env("DYNOCAP_CREDENTIAL", credential).run()
}

#[test]
fn only_a_credential_of_this_host_gets_in() {
    let (host, other) = (RemoteHost::start(Backend::Vm, &[]), RemoteHost::start(Backend::Vm, &[]));
    let [own, foreign] =
        [&host, &other].map(|it| fs::read_to_string(it.credential("alice")).unwrap());
    let (env, path) = (TestEnv::new(), host.env.root().join("edited.pem"));
    let with = |pem: &str| {
        fs::write(&path, pem).unwrap();
        ls(&env, &host.address, &path)
    };
    let authority = |pem: &str| pem.rfind(CERTIFICATE).unwrap();
    let spliced = [&foreign[..authority(&foreign)], &own[authority(&own)..]].concat();
    for (pem, code, cause) in [
        (&foreign[..], "unauthenticated", "not the one that issued"),
        (&spliced, "unauthenticated", "refused this credential"),
        (&own[..authority(&own)], "invalid_usage", "two certificates"),
        (&own[authority(&own)..], "invalid_usage", "no whole private key"),
        (&own[..100], "invalid_usage", "no whole private key"),
    ] {
        let error = with(pem).assert_json_error(code);
        assert!(error["message"].as_str().unwrap().contains(cause), "{error}");
    }
    assert_eq!(with(&format!("\u{feff}{}", own.replace('\n', "\r\n"))).json(), json!([]));
    let by_name = host.address.replace("127.0.0.1", "localhost");
    ls(&env, &by_name, &path).assert_fails(1, "no certificate for that name");
    let mistaken = ls(&env, &host.address, own.as_ref());
    assert!(mistaken.code == 2 && !mistaken.stderr().contains("PRIVATE"), "{mistaken}");

    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(&own.as_bytes()[authority(&own)..]).unwrap()).unwrap();
    #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
    let provider = rustls::crypto::ring::default_provider();
    let config = rustls::ClientConfig::builder_with_provider(provider.into());
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let name = "127.0.0.1".try_into().unwrap();
    let tls = rustls::ClientConnection::new(Arc::new(config.with_no_client_auth()), name).unwrap();
    let mut anonymous = rustls::StreamOwned::new(tls, TcpStream::connect(&host.address).unwrap());
    let refusal = anonymous.read(&mut [0]).unwrap_err();
    let alert = rustls::Error::AlertReceived(rustls::AlertDescription::CertificateRequired);
    assert_eq!(refusal.downcast::<rustls::Error>().unwrap(), alert);

    let plain = env.command("curl").args(["-s", "--noproxy", "*", &host.address]).run();
    assert!(plain.code != 0 && plain.stdout.is_empty(), "{plain}");
    assert_eq!(with(&own).json(), json!([]));
    assert!(!env.home().exists());
}

#[test]
fn revoking_ends_a_client_s_calls_and_keeps_its_work() {
    let host = RemoteHost::start(Backend::CHEAPEST, &[]);
    let (alice, bob) = (host.user("alice"), host.user("bob"));
    alice.dynocap(["run", "--name", "t"]).ok();
    let mut exec = alice.exec("t", ["sh", "-c", "echo work | tee /tmp/a; sleep 9999"]).spawn();
    exec.expect("work");

    assert_eq!(host.env.dynocap(["host", "revoke", "alice", "--json"]).json()["revoked"], 1);
    exec.wait().assert_fails(1, "connection to the daemon failed");
    alice.dynocap(["ls"]).run().assert_fails(1, "has been revoked");
    alice
        .directory("app", &[("a", "")])
        .dynocap(["clone", ".", "u"])
        .run()
        .assert_fails(1, "revoked");
    bob.dynocap(["ls"]).ok();
    assert_eq!(host.env.dynocap(["host", "clients", "--json"]).json()[0]["client"], "bob");

    fs::remove_file(host.credential("alice")).unwrap();
    assert_eq!(host.user("alice").sh("t", "cat /tmp/a"), "work\n");
    alice.dynocap(["ls", "--json"]).run().assert_json_error("unauthenticated");
}

#[test]
fn a_host_that_is_down_or_silent_is_an_error_and_starts_no_local_daemon() {
    let host = RemoteHost::start(Backend::Vm, &[]);
    let (env, credential) = (TestEnv::new(), host.credential("alice"));
    // Bound, so that nobody else gets the port.
    let down = tokio::net::TcpSocket::new_v4().unwrap();
    down.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for address in [down.local_addr().unwrap(), silent.local_addr().unwrap()] {
        let error =
            ls(&env, &address.to_string(), &credential).assert_json_error("daemon_unavailable");
        assert!(
            error.to_string().contains(&format!("Cannot reach the host at {address}")),
            "{error}"
        );
    }
    env.dynocap(["ls"])
        .env("DYNOCAP_HOST", "biuld")
        .run()
        .assert_fails(2, "No host is saved as biuld");
    env.dynocap(["ls", "--host", ""]).run().assert_fails(2, "not the address");
    assert!(!env.home().exists());
}

#[test]
fn setting_up_says_what_is_wrong() {
    let env = TestEnv::new();
    let listen = |address| env.command(binary("dynocapd")).args(["--listen", address]).run();
    listen("127.0.0.1:0").assert_fails(1, "dynocap host init");
    env.dynocap(["host", "issue", "alice"]).run().assert_fails(1, "dynocap host init");
    env.dynocap(["host", "init", "--name", "a.test:7443"]).run().assert_fails(2, "without a port");
    env.dynocap(["host", "init", "--name", "a.test"]).ok();
    listen("127.0.0.1").assert_fails(2, "Cannot listen");

    env.dynocap(["host", "issue", "alice"]).ok();
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&env.root().join("alice.pem")), 0o600);
    for (line, code, cause) in [
        ("issue alice", 2, "exists already"),
        ("issue ../bob", 2, "lower-case"),
        ("issue bob --out missing/bob.pem", 1, "missing/bob.pem"),
        ("revoke bob", 1, "no credential"),
        ("revoke alice --host a.test", 2, "this machine only"),
        ("add local a.test --credential alice.pem", 2, "reserved"),
        ("add a https://a.test --credential alice.pem", 2, "not the address"),
        ("add a a.test --credential missing.pem", 2, "missing.pem"),
        ("rm a", 1, "No host is saved"),
    ] {
        env.dynocap(["host"]).args(line.split(' ')).run().assert_fails(code, cause);
    }
    env.dynocap(["host", "add", "a", "a.test", "--credential", "alice.pem"]).ok();
    assert_eq!(mode(&env.home().join("hosts/a/credential.pem")), 0o600);
    let saved = || env.dynocap(["host", "ls", "--json"]).json();
    assert_eq!(saved(), json!([{"name": "a", "address": "a.test:7443"}]));
    env.dynocap(["host", "rm", "a"]).ok();
    assert_eq!(saved(), json!([]));
    assert_eq!(env.daemon_pid(), None);
}

#[test]
#[cfg(target_os = "linux")]
fn without_listen_there_is_no_tcp_listener() {
    dynocap_tests::network::IsolatedNetwork::run(&[], |_| {
        let listeners = || fs::read_to_string("/proc/net/tcp").unwrap().matches(" 0A ").count();
        let host = RemoteHost::start(Backend::Vm, &[]);
        assert_eq!(listeners(), 1);
        host.env.dynocap(["daemon", "--stop"]).ok();
        host.daemon.wait();
        host.env.dynocap(["ls"]).ok();
        assert_eq!(listeners(), 0);
    });
}
