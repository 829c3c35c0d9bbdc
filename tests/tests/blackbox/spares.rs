//! Machines that wait for the next sandbox.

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
