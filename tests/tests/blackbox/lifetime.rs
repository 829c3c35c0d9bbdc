//! The TTL, retention, and how a finish treats running commands.

use std::fs;

use dynocap_tests::process::{Signal, kill};
use dynocap_tests::{TestEnv, wait_until};

const FILES: &[(&str, &str)] = &[("README.md", "hello\n")];

#[test]
fn at_its_ttl_a_task_is_finished_even_under_an_endless_command() {
    let env = TestEnv::new();
    let project = env.project("app", FILES);
    project.dynocap(["clone", ".", "extended", "--ttl", "30"]).ok();
    env.dynocap(["extend", "extended", "--ttl", "3600"]).ok();
    env.dynocap(["run", "--name", "raw", "--ttl", "30"]).ok();
    project.dynocap(["clone", ".", "t", "--ttl", "30"]).ok();

    let endless = env.exec("t", ["sh", "-c", "echo late >> README.md; exec sleep 9999"]).run();
    endless.assert_fails(137, "TTL");
    wait_until("the task is finished", || env.phase("t") == "completed");
    assert!(env.dynocap(["diff", "t"]).ok().stdout().contains("\n+late\n"));
    assert_eq!(env.dynocap(["finish", "t", "--json"]).json()["priorCommandFailure"], true);
    wait_until("the raw sandbox is gone", || env.dynocap(["inspect", "raw"]).run().code == 1);
    assert_eq!(env.sh("extended", "echo alive"), "alive\n");
    assert_eq!(env.daemon_children().len(), 1);
}

#[test]
fn the_end_of_retention_deletes_a_task_and_nothing_else() {
    let env = TestEnv::new();
    let project = env.project("app", FILES);
    for name in ["old", "recent"] {
        project.dynocap(["clone", ".", name]).ok();
    }
    let old = env.dynocap(["finish", "old", "--json"]).json();
    env.dynocap(["daemon", "--stop"]).ok();
    // A week passes for one. The other's TTL passes while it is stopped, which discards nothing.
    let store = rusqlite::Connection::open(env.home().join("state.db")).unwrap();
    let age = "UPDATE sandboxes SET record = json_set(record, ?2, 1) WHERE name = ?1";
    assert_eq!(store.execute(age, ["old", "$.retained_until"]).unwrap(), 1);
    assert_eq!(store.execute(age, ["recent", "$.expires_at"]).unwrap(), 1);
    drop(store);

    wait_until("the old task is gone", || env.dynocap(["inspect", "old"]).run().code == 1);
    assert!(!fs::exists(old["resultDirectory"].as_str().unwrap()).unwrap());
    assert_eq!(env.phase("recent"), "stopped");
    env.dynocap(["start", "recent"]).ok();
    assert_eq!(env.sh("recent", "cat README.md"), "hello\n");
}

#[test]
fn a_finish_waits_for_commands_unless_forced() {
    let env = TestEnv::new();
    env.project("app", FILES).dynocap(["clone", ".", "t"]).ok();
    let mut command =
        env.exec("t", ["sh", "-c", "echo x > x; echo began; exec sleep 9999"]).spawn();
    command.expect("began");

    let mut patient = env.dynocap(["finish", "t"]).spawn();
    wait_until("admission is closed", || env.phase("t") == "stopping");
    env.dynocap(["exec", "t", "--", "true"]).run().assert_fails(1, "stopping");
    env.dynocap(["fork", "t", "u"]).run().assert_fails(1, "stopping");
    env.dynocap(["start", "t"]).run().assert_fails(1, "stopping");
    env.dynocap(["rm", "t"]).run().assert_fails(1, "--force");
    assert!(env.dynocap(["diff", "t"]).ok().stdout().contains("\n+x\n"));
    patient.expect("Waiting for 1 running command");
    patient.signal(Signal::INT);
    assert_eq!(patient.wait().code, 130);
    wait_until("an abandoned finish reopens the task", || env.phase("t") == "running");
    assert!(command.is_running());

    let patient = env.dynocap(["finish", "t", "--json"]).spawn();
    wait_until("admission is closed", || env.phase("t") == "stopping");
    let forced = env.dynocap(["finish", "t", "--force", "--json"]).json();
    command.wait().assert_fails(137, "by force");
    assert_eq!(patient.wait().json(), forced);
    assert!(fs::read_to_string(forced["patch"].as_str().unwrap()).unwrap().contains("\n+x\n"));
}

#[test]
fn a_guest_that_never_answers_holds_up_no_other_and_can_be_removed() {
    let env = TestEnv::new();
    let project = env.project("app", FILES);
    project.dynocap(["clone", ".", "hung"]).ok();
    let hung = env.daemon_children()[0];
    project.dynocap(["clone", ".", "well"]).ok();
    kill(hung, Signal::STOP);
    let finish = env.dynocap(["finish", "hung"]).spawn();
    wait_until("the finish has begun", || env.phase("hung") == "stopping");

    env.sh("well", "echo more >> README.md");
    assert_eq!(env.dynocap(["finish", "well", "--json"]).json()["changedPaths"], 1);
    env.dynocap(["rm", "hung", "--force"]).ok();
    assert_eq!(finish.wait().code, 1);
    assert_eq!(env.daemon_children(), [0; 0]);
}

#[test]
fn a_command_that_ended_in_time_is_not_timed_out_by_a_slow_reader() {
    let env = TestEnv::on(dynocap_tests::Backend::CHEAPEST);
    env.dynocap(["run", "--name", "t"]).ok();
    // The writer is left in the background, so the command ends while its output is backed up.
    let pipeline = r#"{ "$0" exec t --timeout 5 -- sh -c 'head -c 64M /dev/zero & sleep 1'
                        echo $? > code; } | { sleep 6; wc -c; }"#;
    env.command("/bin/sh").args(["-c", pipeline]).arg(dynocap_tests::binary("dynocap")).ok();
    assert_eq!(fs::read_to_string(env.root().join("code")).unwrap(), "0\n");
}
