//! Clients in other languages: the examples, generated from `proto/`, and `grpcurl`.

use std::path::{Path, PathBuf};

use dynocap_tests::{Cmd, TestEnv, dev_tool};
use serde_json::Value;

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
    assert!(missing.stderr().contains("Code: NotFound"), "{missing}");
}
