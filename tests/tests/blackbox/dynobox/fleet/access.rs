//! Reaching the queue: addresses, credentials and TLS.

use std::net::TcpListener;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use dynocap_tests::fleet::{Nats, Worker};
use dynocap_tests::{Project, TestEnv};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use super::IDLE;

/// The first thing that a run says once it has been let in.
const ADMITTED: &str = "No worker at";

fn project(env: &TestEnv) -> Project<'_> {
    env.directory("app", &[("a.dyno.yaml", IDLE)])
}

#[track_caller]
fn assert_says(project: &Project, url: &str, arguments: &str, text: &str) {
    let outcome = project.dynobox(["run", "--fleet", url]).args(arguments.split_whitespace()).run();
    outcome.assert_fails(1, text);
    assert!(outcome.stdout.is_empty() && !outcome.stderr().contains("hunter"), "{outcome}");
}

fn from_notepad(text: &str) -> String {
    format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n"))
}

#[test]
fn a_queue_that_cannot_be_used_is_refused_with_the_reason() {
    let env = TestEnv::new();
    let project = project(&env);
    let (mut stopped, plain) = (Nats::start(), Nats::at("127.0.0.1", ""));
    stopped.kill();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for (url, text) in [
        (format!("nats://me:hunter2@{}", stopped.address), "Check the address"),
        (format!("nats://{}", silent.local_addr().unwrap()), "timed out"),
        (format!("tls://{}", plain.address), "Cannot connect to the queue"),
        (plain.url(), "Start nats-server with -js"),
        (format!("http://me:hunter2@{}", plain.address), "--fleet takes nats://"),
        (format!("nats://me:hunter/2@{}", plain.address), "%2F"),
    ] {
        assert_says(&project, &url, "", text);
    }
    assert_says(&project, &plain.url(), "--fleet-credentials none", "Cannot read none");
    assert_says(&project, &plain.url(), "--fleet-credentials a.dyno.yaml", "neither a NATS .creds");
    assert_says(&project, &plain.url(), "--fleet-ca a.dyno.yaml", "holds no PEM certificate");
    let host = dynocap_tests::agent::with_fake_harness(dynocap_tests::Backend::CHEAPEST);
    host.dynobox(["worker", "--fleet", &stopped.url()]).run().assert_fails(1, "Cannot connect");
}

#[test]
fn a_job_runs_over_mutual_tls_with_a_password() {
    let env = TestEnv::new();
    let project = project(&env);
    for prefix in ["", "other-"] {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "fleet CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let (key, params) =
            (KeyPair::generate().unwrap(), CertificateParams::new(["127.0.0.1".into()]));
        let certificate = params.unwrap().signed_by(&key, &issuer).unwrap().pem();
        project.write(format!("{prefix}ca"), issuer.pem());
        project.write(format!("{prefix}both"), certificate.clone() + &key.serialize_pem());
        for (name, text) in
            [("ca", issuer.pem()), ("cert", certificate), ("key", key.serialize_pem())]
        {
            project.write(format!("{prefix}{name}.txt"), from_notepad(&text));
        }
    }
    let [ca, both] = ["ca", "both"].map(|name| project.path().join(name).display().to_string());
    let tls = format!(
        "tls {{cert_file: {both:?}, key_file: {both:?}, ca_file: {ca:?}, verify: true, timeout: 30}}"
    );
    let login = "authorization {user: me, password: 'hunter/2', timeout: 30}";
    let nats = Nats::at("127.0.0.1", &["jetstream {}", &tls, login].join("\n"));
    let url = format!("tls://me:hunter%2F2@{}", nats.address);

    let worker = Worker::start(&url, &["--fleet-ca", &ca, "--fleet-cert", &both]);
    let files = "--fleet-ca ca.txt --fleet-cert cert.txt --fleet-key key.txt";
    for (url, arguments, text) in [
        (&url, "--fleet-ca other-ca --fleet-cert both", "Check --fleet-ca"),
        (&url, "--fleet-ca ca", "--fleet-cert if the server asks"),
        (&url, "--fleet-ca ca --fleet-cert other-both", "--fleet-cert if the server asks"),
        (&url, "--fleet-ca ca --fleet-cert cert.txt", "holds no PEM private key"),
        (&url.replace("%2F", ""), files, "Check the user and password"),
    ] {
        assert_says(&project, url, arguments, text);
    }
    project.dynobox(["run", "--fleet", &url]).args(files.split(' ')).ok();
    assert!(!worker.process.output().contains("hunter"));
}

#[test]
fn a_token_or_an_nkey_is_accepted() {
    let env = TestEnv::new();
    let project = project(&env);
    let nats = Nats::at("127.0.0.1", "jetstream {}\nauthorization {token: hunter2, timeout: 30}");
    assert_says(&project, &format!("nats://hunter2@{}", nats.address), "", ADMITTED);
    assert_says(&project, &nats.url(), "", "authorization violation");

    let user = nkeys::KeyPair::new_user();
    let users = format!("authorization {{users: [{{nkey: {}}}], timeout: 30}}", user.public_key());
    let nats = Nats::at("127.0.0.1", &format!("jetstream {{}}\n{users}"));
    project.write("seed", from_notepad(&user.seed().unwrap()));
    project.write("other", nkeys::KeyPair::new_user().seed().unwrap());
    assert_says(&project, &nats.url(), "--fleet-credentials seed", ADMITTED);
    assert_says(&project, &nats.url(), "--fleet-credentials other", "authorization violation");
}

fn jwt(issuer: &nkeys::KeyPair, subject: &nkeys::KeyPair, mut claims: Value) -> String {
    claims["version"] = 2.into();
    let body =
        json!({"iss": issuer.public_key(), "sub": subject.public_key(), "iat": 1, "nats": claims});
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), body];
    let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[test]
fn a_creds_file_is_accepted() {
    let (operator, user) = (nkeys::KeyPair::new_operator(), nkeys::KeyPair::new_user());
    let [system, account] = [(); 2].map(|()| nkeys::KeyPair::new_account());
    let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "disk_storage": -1, "mem_storage": -1});
    let nats = Nats::at(
        "127.0.0.1",
        &format!(
            "jetstream {{}}\noperator: {:?}\nsystem_account: {system_key}\nresolver: MEMORY\n\
             resolver_preload: {{{system_key}: {:?}, {}: {:?}}}",
            jwt(&operator, &operator, json!({"type": "operator"})),
            jwt(&operator, &system, json!({"type": "account"})),
            account.public_key(),
            jwt(&operator, &account, json!({"type": "account", "limits": limits})),
            system_key = system.public_key(),
        ),
    );
    let creds = format!(
        "-----BEGIN NATS USER JWT-----\n{}\n------END NATS USER JWT------\n\n\
         -----BEGIN USER NKEY SEED-----\n{}\n------END USER NKEY SEED------\n",
        jwt(&account, &user, json!({"type": "user", "subs": -1, "data": -1, "payload": -1})),
        user.seed().unwrap(),
    );
    let env = TestEnv::new();
    let project = project(&env);
    project.write("me.creds", from_notepad(&creds));
    assert_says(&project, &nats.url(), "--fleet-credentials me.creds", ADMITTED);
    assert_says(&project, &nats.url(), "", "authorization violation");
}
