//! Work that moves both ways while a task runs, and the other changes to a running sandbox.

mod apply;
mod commits;
mod ssh;

use dynocap_tests::remote::RemoteHost;
use dynocap_tests::{Backend, Project, TestEnv};

const LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";

/// Clones a project of two files as `t`.
fn cloned(env: &TestEnv) -> Project<'_> {
    let project = env.project("app", &[("a.txt", LINES), ("src/b.txt", LINES)]);
    project.dynocap(["clone", ".", "t"]).ok();
    project
}

fn here_and_on_a_remote_host(test: fn(&TestEnv)) {
    test(&TestEnv::on(Backend::CHEAPEST));
    test(&RemoteHost::start(Backend::CHEAPEST, &[]).user("client"));
}

#[test]
fn stop_keeps_the_disk_and_takes_several_names() {
    let env = TestEnv::on(Backend::CHEAPEST);
    cloned(&env).dynocap(["clone", ".", "u", "--ttl", "2h"]).ok();
    let mut command = env.exec("t", ["sh", "-c", "echo work > new; echo ready; sleep 999"]).spawn();
    command.expect("ready");
    env.dynocap(["stop", "t", "missing", "u"]).run().assert_fails(1, "missing");
    command.wait().assert_fails(137, "was stopped");
    assert_eq!([env.phase("t"), env.phase("u")], ["stopped"; 2]);
    assert_eq!(env.daemon_children(), [0; 0]);
    env.dynocap(["stop", "t"]).ok();
    env.dynocap(["start", "t", "--ttl", "1h30m"]).ok();
    assert_eq!(env.sh("t", "cat new"), "work\n");
    env.dynocap(["extend", "t", "--ttl", "2d"]).run().assert_fails(2, "172800");
    env.dynocap(["rm", "--force", "--purge", "t", "u"]).ok();
    assert_eq!(env.dynocap(["ls", "--json"]).json(), serde_json::json!([]));
}

#[test]
fn hosts_are_allowed_and_denied_while_a_sandbox_runs() {
    allow_and_deny(&TestEnv::on(Backend::CHEAPEST));
    allow_and_deny(
        &RemoteHost::start(Backend::CHEAPEST, &["--allow-remote", "host-network"]).user("client"),
    );
}

fn allow_and_deny(env: &TestEnv) {
    let port = dynocap_tests::serve(|_, _| Some(b"hello".to_vec())).port();
    env.dynocap(["run", "--name", "t", "--resolve", "docs.a.test=127.0.0.1"]).ok();
    let reaches = || env.exec("t", ["curl", "-sf", &format!("docs.a.test:{port}")]).run().code == 0;
    assert!(!reaches());
    let with_port = format!("docs.a.test:{port}");
    for (option, host, expected) in [
        ("--allow", "*.a.test", true),
        ("--deny", "docs.a.test", false),
        ("--allow", "docs.a.test", true),
        ("--deny", &with_port, false),
    ] {
        env.dynocap(["network", "t", option, host]).ok();
        assert_eq!(reaches(), expected, "{option} {host}");
    }
    env.dynocap(["stop", "t"]).ok();
    env.dynocap(["start", "t"]).ok();
    assert!(!reaches());
    env.dynocap(["network", "t", "--allow", "https://a.test"]).run().assert_fails(2, "scheme");
}
