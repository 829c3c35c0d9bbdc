//! Clients in other languages: the examples, generated from `proto/`, and `grpcurl`.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::{fs, thread};

use bstr::ByteSlice;
use dynocap_tests::remote::RemoteHost;
use dynocap_tests::{Backend, Cmd, TestEnv, dev_tool};
use serde_json::Value;
use sha2::{Digest, Sha256};

/// A copy of an example, with its stubs.
fn staged(env: &TestEnv, language: &str) -> PathBuf {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/stage-examples.sh");
    let command = env.command(script).arg(language).arg(env.root());
    command.env("XDG_CACHE_HOME", dev_tool("..")).ok();
    env.root().join("examples").join(language)
}

fn grpcurl(env: &TestEnv) -> Cmd {
    env.command(dev_tool("grpc-tools/bin/grpcurl"))
}

#[test]
fn typescript_clones_streams_and_finishes() {
    let env = TestEnv::new();
    let example = staged(&env, "typescript");
    let project = env.project("app", &[("README.md", "hello\n")]);
    let client = |directory: &str, script: &str| {
        let tsx = env.command(example.join("node_modules/.bin/tsx")).arg(example.join("client.ts"));
        tsx.arg(env.socket()).args([directory, "sh", "-c", script])
    };
    client("app", "true").run().assert_fails(1, "ENOENT");
    env.dynocap(["ps"]).ok();
    client("nowhere", "true").run().assert_fails(1, "[not_found]");

    let script = "echo first; echo oops >&2; until [ -e /tmp/go ]; do sleep 0.1; done
        seq 200000; echo hi >> README.md; touch Makefile; exit 3";
    let mut running = client("app", script).spawn();
    // The command waits for this, so its output cannot have been held back until its end.
    running.expect("first\n");
    env.sh(env.dynocap(["ls", "--json"]).json()[0]["id"].as_str().unwrap(), "touch /tmp/go");
    let outcome = running.wait();
    outcome.assert_fails(3, "oops\n");
    outcome.assert_fails(3, r#"Read "Makefile" first"#);
    assert_eq!(outcome.stdout().lines().count(), 200_001);
    project.sh(outcome.stderr().split_once("Apply the changes with: ").unwrap().1);
    assert_eq!(project.read("README.md"), "hello\nhi\n");
}

#[test]
fn grpcurl_needs_nothing_but_reflection() {
    let env = TestEnv::new();
    env.dynocap(["ps"]).ok();
    let address = format!("unix://{}", env.socket().display());
    let ask =
        |words: &[&str]| grpcurl(&env).args(["-plaintext", &address]).args(words).ok().stdout();
    let call = |method: &str, request: &str| {
        grpcurl(&env).args(["-plaintext", "-d", request, &address, method]).run()
    };
    assert!(ask(&["list"]).contains("dynocap.v1.SandboxService\n"));
    assert!(ask(&["describe", "dynocap.v1.ExecStart"]).contains("repeated bytes argv = 2;"));
    assert!(ask(&["grpc.health.v1.Health/Check"]).contains("SERVING"));

    let created = call("dynocap.v1.SandboxService/CreateSandbox", r#"{"name": "r"}"#);
    assert!(created.stdout().contains("PHASE_RUNNING"), "{created}");
    // `bytes` are base64 in JSON: this is `echo hi`.
    let start = r#"{"start": {"sandbox": "r", "argv": ["ZWNobw==", "aGk="]}}"#;
    let exec = call("dynocap.v1.ExecService/Exec", start);
    let events = serde_json::Deserializer::from_slice(&exec.stdout).into_iter::<Value>();
    assert!(events.flatten().any(|event| event["stdout"] == "aGkK"), "{exec}");

    let missing = call("dynocap.v1.SandboxService/GetSandbox", r#"{"sandbox": "nobody"}"#);
    assert!(missing.stderr().contains(r#""reason": "not_found""#), "{missing}");
}

/// Relays to `address`. Once `is_done`, it cuts the first connection instead of delivering more.
fn lose_first_answer(address: String, is_done: impl FnMut() -> bool + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own = listener.local_addr().unwrap().to_string();
    let mut is_done = Some(is_done);
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let Ok(mut server) = TcpStream::connect(&address) else { return };
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
            let mut is_done = is_done.take();
            thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(length @ 1..) = server.read(&mut buffer)
                    && !is_done.as_mut().is_some_and(|is_done| is_done())
                    && client.write_all(&buffer[..length]).is_ok()
                {}
                [client, server].map(|end| end.shutdown(Shutdown::Both))
            });
        }
    });
    own
}

#[test]
fn python_uploads_over_mutual_tls_retries_and_gets_a_large_patch() {
    let host = RemoteHost::start(Backend::Vm, &[]);
    let env = TestEnv::new();
    let example = staged(&env, "python");
    let project = env.project("app", &[("package.json", "{}\n"), (".gitignore", "*.log\n")]);
    project.write("build.log", "");
    project.write("héllo world", "new\n");
    let credential = host.credential("python");
    let client = |address: &str, script: &str| {
        let python = env.command(dev_tool("python/bin/python")).env("no_proxy", "127.0.0.1");
        let python = python.arg(example.join("client.py")).arg(address).arg(&credential);
        python.args(["app", "changes.patch", "--", "sh", "-c", script]).run()
    };
    let mut list = host.env.dynocap(["ls", "--json"]).into_std();
    let runs = move || list.output().unwrap().stdout.contains_str(r#""running""#);

    let script = "ls; head -c 4500000 /dev/urandom > blob; sha256sum blob; echo oops >&2; exit 3";
    let outcome = client(&lose_first_answer(host.address.clone(), runs), script);
    for note in ["Trying again", "runs node:24", "oops\n"] {
        outcome.assert_fails(3, note);
    }
    let tasks = host.env.dynocap(["ls", "--json"]).json();
    assert_eq!(tasks.as_array().unwrap().len(), 1, "the retry made a second task: {tasks}");
    assert!(env.root().join("changes.patch").metadata().unwrap().len() > 4 << 20);
    project.git(["apply", "../changes.patch"]);
    let digest = hex::encode(Sha256::digest(fs::read(project.path().join("blob")).unwrap()));
    assert_eq!(outcome.stdout(), format!("héllo world\npackage.json\n{digest}  blob\n"));

    let tls = ["-cacert", "-cert", "-key"].map(|flag| [flag.as_ref(), credential.as_os_str()]);
    let list = grpcurl(&env).args(tls.concat()).arg(&host.address);
    assert!(
        list.arg("dynocap.v1.SandboxService/ListSandboxes").ok().stdout().contains("COMPLETED")
    );

    host.env.dynocap(["host", "revoke", "python"]).ok();
    client(&host.address, "true").assert_fails(1, "error: unauthenticated: ");
}
