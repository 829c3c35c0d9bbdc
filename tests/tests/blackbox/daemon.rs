//! How commands find, start and stop the daemon.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use dynocap_tests::process::{Signal, is_alive, kill};
use dynocap_tests::{Backend, TestEnv, binary, wait_for, wait_until};
use serde_json::json;

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn ten_racing_commands_start_one_daemon() {
    let env = TestEnv::new();
    let racers: Vec<_> = (0..10).map(|_| env.dynocap(["ls", "--json"]).spawn()).collect();
    for racer in racers {
        assert_eq!(racer.wait().json(), json!([]));
    }
    let log = env.daemon_log();
    assert!(log.matches("serving").count() == 1 && !log.contains("error"), "{log}");
    assert_eq!(env.socket(), env.home().join("daemon.sock"));
    assert_eq!((mode(env.home()), mode(&env.socket())), (0o700, 0o600));

    // A killed daemon leaves its socket behind.
    let first = env.daemon_pid().unwrap();
    kill(first, Signal::KILL);
    wait_until("the daemon to die", || !is_alive(first));
    env.dynocap(["ls"]).ok();
    assert_ne!(env.daemon_pid().unwrap(), first);

    assert_eq!(env.dynocap(["daemon", "--stop", "--json"]).json(), json!({"stopped": true}));
    assert!(!env.socket().exists());
    assert_eq!(env.dynocap(["daemon", "--stop", "--json"]).json(), json!({"stopped": false}));
}

#[test]
fn the_daemon_keeps_nothing_of_the_command_that_started_it() {
    let env = TestEnv::new();
    // This returns only once every copy of the pipe is closed, and the terminal then hangs up.
    let script = env.command("sh").args(["-c", "\"$0\" ls 7>&1 | cat"]).arg(binary("dynocap"));
    assert_eq!(script.on_terminal().wait(), 0);
    assert!(env.daemon_pid().is_some());
}

#[test]
fn a_daemon_in_the_foreground_serves_until_it_is_stopped() {
    let env = TestEnv::new();
    let mut daemon = env.dynocap(["daemon"]).spawn();
    daemon.expect("serving");
    assert_eq!(wait_for("an answer", || env.daemon_pid()), daemon.pid());
    env.dynocap(["daemon"]).run().assert_fails(1, "already running");

    daemon.signal(Signal::INT);
    let outcome = daemon.wait();
    assert_eq!((outcome.code, outcome.stdout().as_str()), (0, ""));
}

#[test]
fn a_daemon_that_cannot_start_says_why() {
    let env = TestEnv::new();
    env.directory("home", &[("state.db", &"not a database ".repeat(100))]);
    let error = env.dynocap(["ls", "--json"]).run().assert_json_error("daemon_unavailable");
    assert!(error["message"].as_str().unwrap().contains("not a database"), "{error}");
    assert!(error["recovery"].as_str().unwrap().contains("daemon.log"), "{error}");

    env.dynocap(["ls", "--home", "home/state.db"]).run().assert_fails(1, "--home");
}

#[test]
fn a_home_of_any_length_works() {
    let long = format!("{0}/a, b='c' é/{0}", "x".repeat(150));
    let env = TestEnv::with_home(Backend::Vm, &long);
    let project = env.project("app", &[("a", "1\n")]);
    project.dynocap(["clone", ".", "t"]).ok();
    env.sh("t", "echo 2 > a");
    assert_eq!(mode(env.socket().parent().unwrap()), 0o700);

    // The flag wins over the variable, and may be relative.
    let finish =
        env.dynocap(["finish", "t", "--json", "--home", &long]).env("DYNOCAP_HOME", "other");
    project.sh(finish.json()["applyCommand"].as_str().unwrap());
    assert_eq!(project.read("a"), "2\n");
    assert!(!env.root().join("other").exists());
}
