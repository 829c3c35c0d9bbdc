//! What cannot be done gets an error with a next step, and leaves nothing behind.

use std::fs;
use std::net::TcpListener;

use dynocap_tests::{TestEnv, wait_until};
use serde_json::json;

#[track_caller]
fn assert_refused(env: &TestEnv, line: &str, code: &str, text: &str) {
    let outcome = env.dynocap(["--json"]).args(line.split(' ')).run();
    outcome.assert_json_error(code);
    outcome.assert_fails(if code == "invalid_usage" { 2 } else { 1 }, text);
}

#[track_caller]
fn assert_nothing_is_left(env: &TestEnv) {
    let is_empty = |name| fs::read_dir(env.home().join(name)).unwrap().next().is_none();
    wait_until("the daemon to clean up", || {
        env.dynocap(["ls", "--json"]).json() == json!([])
            && env.daemon_children().is_empty()
            && ["tasks", "tmp"].into_iter().all(is_empty)
    });
}

#[test]
fn a_bad_source_or_runtime_is_refused_without_a_daemon() {
    let env = TestEnv::new();
    env.directory("app", &[("file", "")]);
    for (line, code, text) in [
        ("clone missing t", "not_found", "missing"),
        ("clone app/file t", "invalid_usage", "not a directory"),
        ("clone app t --ref main", "invalid_usage", "for a URL"),
        ("clone app t --runtime node:18", "invalid_usage", "node:24"),
        ("runtime prepare --runtime cobol", "invalid_usage", "cobol"),
        ("clone ext::false t", "invalid_usage", "HTTPS and SSH"),
        ("clone -- --upload-pack=false t", "invalid_usage", "option"),
        ("clone https://git.invalid/a t --history none", "invalid_usage", "--history"),
        ("clone https://git.invalid/a t --git-token-env UNSET", "invalid_usage", "not set"),
    ] {
        assert_refused(&env, line, code, text);
    }
    assert!(!env.home().exists());
}

#[test]
fn a_wrong_name_or_phase_is_refused() {
    let env = TestEnv::new();
    env.project("app", &[("a", "1\n")]);
    let lines = "inspect x,finish x,rm x,destroy x,start x,fork x y,extend x --ttl 60,cp x:a .";
    for line in lines.split(',') {
        assert_refused(&env, line, "not_found", "dynocap ls");
    }
    for line in ["exec x -- true", "diff x", "logs x", "logs x --list"] {
        env.dynocap(line.split(' ')).run().assert_fails(1, "dynocap ls");
    }
    assert_refused(&env, "run --runtime node:18", "invalid_usage", "node:24");
    assert_refused(&env, "runtime rm never:1", "not_found", "never:1");
    assert_nothing_is_left(&env);

    let id = env.dynocap(["clone", "app", "t", "--json"]).json()["id"].take();
    assert_refused(&env, "clone app t", "already_exists", "dynocap rm t");
    assert_refused(&env, "run --name t", "already_exists", "taken");
    assert_refused(&env, "rm t", "invalid_phase", "--force");
    assert_refused(&env, "rm t --purge", "invalid_phase", "--force");
    assert_eq!(env.sh("t", "cat a"), "1\n");

    // By force the work is gone, and the record and its logs stay until they are purged.
    env.dynocap(["rm", "-f", "t"]).ok();
    let id = id.as_str().unwrap();
    let record = env.dynocap(["inspect", id, "--json"]).json();
    assert_eq!((&record["name"], &record["taskPhase"]), (&json!(null), &json!("failed")));
    assert_eq!(env.dynocap(["logs", id]).ok().stdout(), "1\n");
    assert_refused(&env, &format!("finish {id}"), "invalid_phase", "failed");
    env.exec(id, ["true"]).run().assert_fails(1, "failed");
    env.dynocap(["rm", id, "--purge"]).ok();
    assert_nothing_is_left(&env);
}

#[test]
fn a_fetch_that_fails_or_is_interrupted_leaves_nothing() {
    let mut env = TestEnv::new();
    env.set("no_proxy", "127.0.0.1");
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://me:canary@{}/app.git", server.local_addr().unwrap());

    let clone = env.dynocap(["clone", &url, "t"]).spawn();
    drop(server.accept().unwrap());
    let hung_up = clone.wait();
    hung_up.assert_fails(1, "Cannot fetch https://127.0.0.1");
    assert!(!hung_up.stderr().contains("canary"), "{hung_up}");
    assert_nothing_is_left(&env);

    let mut clone = env.dynocap(["clone", &url, "t"]).on_terminal();
    let (mut silent, _) = server.accept().unwrap();
    clone.send("\x03");
    assert_eq!(clone.wait(), 130);
    assert_nothing_is_left(&env);
    // The connection ends only when Git has.
    silent.set_read_timeout(Some(dynocap_tests::DEADLINE)).unwrap();
    std::io::copy(&mut silent, &mut std::io::sink()).unwrap();
}

/// With a project `app`, and QEMU to be found at `bin/qemu`.
#[cfg(target_os = "linux")]
fn without_qemu() -> TestEnv {
    let mut env = TestEnv::new();
    env.dynocap(["runtime", "prepare"]).ok();
    env.dynocap(["daemon", "--stop"]).ok();
    env.set("DYNOCAP_QEMU", env.root().join("bin/qemu"));
    env.project("app", &[("a", "1\n")]);
    env
}

#[cfg(target_os = "linux")]
#[test]
fn an_interrupted_clone_leaves_nothing() {
    use dynocap_tests::process::Signal;

    let env = without_qemu();
    // A machine that never answers, so that the signal cannot come too late.
    env.directory("bin", &[]).write_executable("qemu", "#!/bin/sh\nexec sleep 3000\n");
    for signal in [Signal::INT, Signal::KILL] {
        let mut clone = env.dynocap(["clone", "app", "t"]).spawn();
        wait_until("the machine to start", || !env.daemon_children().is_empty());
        clone.signal(signal);
        assert_eq!(clone.wait().code, 128 + signal.as_raw());
        assert_nothing_is_left(&env);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_missing_or_failing_qemu_is_named() {
    let env = without_qemu();
    let version = env.dynocap(["version", "--json"]).json();
    assert_eq!(version["virtualizationAvailable"], false);
    assert_refused(&env, "clone app t", "backend_unavailable", "Install QEMU");
    assert_nothing_is_left(&env);

    env.directory("bin", &[])
        .write_executable("qemu", "#!/bin/sh\necho its last words >&2; exit 1\n");
    assert_refused(&env, "clone app t", "operation_failed", "its last words");
    assert_nothing_is_left(&env);
}
