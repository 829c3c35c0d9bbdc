//! Spares, which the daemon prepares in advance so that the next sandbox starts sooner. A spare is
//! either a machine or a copy of the last import.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;

use dynocap_tests::process::{Signal, kill};
use dynocap_tests::{TestEnv, wait_until};

#[test]
fn a_spare_becomes_one_sandbox_with_its_own_project_and_disk() {
    let env = TestEnv::new().with_spares();
    let (first, second) = (env.project("a", &[("a", "1\n")]), env.project("b", &[("b", "2\n")]));
    env.and_await_spare(|| first.dynocap(["clone", ".", "a"]).ok());
    env.sh("a", "touch /tmp/mark");
    let spare = env.spares()[0];

    second.dynocap(["clone", ".", "b"]).ok();
    assert!(env.daemon_children().contains(&spare));
    assert_eq!(env.sh("b", "ls; ls /tmp; cat b; echo kept >> b"), "b\n2\n");
    let random = |name| env.sh(name, "head -c 16 /dev/urandom | sha256sum");
    assert_ne!(random("a"), random("b"));

    kill(env.daemon_pid().unwrap(), Signal::KILL);
    assert!(env.dynocap(["diff", "b"]).ok().stdout().contains("+kept"));
}

#[test]
fn a_sandbox_that_is_removed_at_once_still_leaves_a_spare() {
    let env = TestEnv::new().with_spares();
    env.and_await_spare(|| {
        env.dynocap(["run", "--name", "t"]).ok();
        env.dynocap(["rm", "t", "--force"]).ok();
    });
    assert_eq!(env.spares().len(), 1);
}

#[test]
fn a_spare_that_died_costs_only_time() {
    let env = TestEnv::new().with_spares();
    env.and_await_spare(|| env.dynocap(["run"]).ok());
    kill(env.spares()[0], Signal::KILL);

    env.and_await_spare(|| env.dynocap(["run", "--name", "t"]).ok());
    assert_eq!(env.sh("t", "echo works"), "works\n");
}

#[test]
fn only_the_last_two_sizes_keep_a_spare() {
    let env = TestEnv::new().with_spares();
    let mut made = Vec::new();
    for (cpus, memory) in [("1", "256"), ("1", "512"), ("2", "1024")] {
        env.and_await_spare(|| env.dynocap(["run", "--cpus", cpus, "--memory", memory]).ok());
        made.extend(env.spares().into_iter().find(|spare| !made.contains(spare)));
    }
    wait_until("the oldest spare to end", || !env.spares().contains(&made[0]));
    assert_eq!(env.spares().len(), 2);
}

#[test]
fn a_second_clone_starts_from_a_copy_that_the_first_task_does_not_share() {
    let env = TestEnv::new().with_spares();
    let project = env.project("app", &[("a", "1\n"), ("b", "1\n")]);
    project.sh("head -c 2000000 /dev/urandom > bulk");
    project.dynocap(["clone", ".", "first"]).ok();
    wait_until("the copy", || env.daemon_log().contains("a spare import is ready"));
    let copy = spare_import(&env).unwrap();

    project.sh("echo 2 > a");
    project.dynocap(["clone", ".", "second"]).ok();
    let tasks = fs::read_dir(env.home().join("tasks")).unwrap().flatten();
    let baselines = tasks.map(|task| task.path().join("baseline").metadata().unwrap().ino());
    assert_eq!(baselines.filter(|inode| *inode == copy.ino()).count(), 1);

    let sum = project.sh("cksum bulk");
    assert_eq!(env.sh("first", "cat a; cksum bulk"), format!("1\n{sum}"));
    assert_eq!(env.sh("second", "cat a; cksum bulk; echo 3 > b"), format!("2\n{sum}"));
    env.dynocap(["finish", "second"]).ok();
    env.dynocap(["apply", "second"]).ok();
    assert_eq!(project.sh("cat a b"), "2\n3\n");

    wait_until("the next copy", || env.daemon_log().matches("a spare import is ready").count() > 1);
    assert!(spare_import(&env).is_some());
    env.dynocap(["rm", "second", "--purge"]).ok();
    assert!(spare_import(&env).is_none());
}

fn spare_import(env: &TestEnv) -> Option<Metadata> {
    let spares = fs::read_dir(env.home().join("spares")).unwrap().flatten();
    spares.filter_map(|entry| entry.metadata().ok()).find(Metadata::is_file)
}
