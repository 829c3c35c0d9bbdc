//! No work is lost: not to a stop, a kill, a cleared cache or a full disk.

use std::fs;

use dynocap_tests::process::{Signal, is_alive, kill};
use dynocap_tests::{Backend, TestEnv, faults, shared_cache, wait_until};

fn work_survives_every_way_of_stopping(backend: Backend) {
    let env = TestEnv::on(backend);
    let project = env.project("app", &[("log", ""), ("src/a", "a\n")]);
    project.dynocap(["clone", ".", "t"]).ok();
    env.sh("t", "mv src lib; echo kept > ~/outside-the-project");

    let mut expected = String::new();
    for way in ["stop", "daemon", "machine", "both"] {
        env.sh("t", &format!("echo {way} >> log"));
        expected += &format!("+{way}\n");
        let mut victim = env.exec("t", ["sh", "-c", "echo began; exec sleep 9999"]).spawn();
        victim.expect("began");
        let (daemon, machines) = (env.daemon_pid().unwrap(), env.daemon_children());
        match way {
            "stop" => drop(env.dynocap(["daemon", "--stop"]).ok()),
            "daemon" => kill(daemon, Signal::KILL),
            "machine" => kill(machines[0], Signal::KILL),
            _ => [machines[0], daemon].into_iter().for_each(|pid| kill(pid, Signal::KILL)),
        }
        victim.wait().assert_fails(1, "dynocap ");
        wait_until("no machine is left", || !machines.iter().any(|&pid| is_alive(pid)));
        wait_until("the task is stopped", || env.phase("t") == "stopped");
        env.dynocap(["exec", "t", "--", "true"]).run().assert_fails(1, "dynocap start t");
        if way != "both" {
            env.dynocap(["start", "t"]).ok();
            assert_eq!(env.sh("t", "cat ~/outside-the-project lib/a"), "kept\na\n", "{way}");
        }
    }

    let patch = env.dynocap(["diff", "t"]).ok().stdout();
    assert!(patch.contains(&expected) && patch.contains("rename to lib/a"), "{patch}");
    assert_eq!(env.phase("t"), "stopped");
    env.dynocap(["rm", "t", "--purge"]).run().assert_fails(1, "--force");
    let result = env.dynocap(["finish", "t", "--json"]).json();
    assert_eq!(fs::read_to_string(result["patch"].as_str().unwrap()).unwrap(), patch);
    assert_eq!(env.daemon_children(), [0; 0]);
    env.dynocap(["rm", "t"]).ok();
    project.dynocap(["clone", ".", "t"]).ok();
}

#[test]
fn work_in_a_vm_survives_every_way_of_stopping() {
    work_survives_every_way_of_stopping(Backend::Vm);
}

#[test]
fn random_kills_of_vms_lose_nothing() {
    let tally = faults::run(Backend::Vm, 1, 6);
    assert!(tally.edits_checked > 0 && !tally.interrupted.is_empty(), "{tally:?}");
}

#[cfg(target_os = "linux")]
#[test]
fn work_in_namespaces_survives_every_way_of_stopping() {
    work_survives_every_way_of_stopping(Backend::Namespace);
}

#[cfg(target_os = "linux")]
#[test]
fn random_kills_of_namespaces_lose_nothing() {
    let tally = faults::run(Backend::Namespace, 2, 15);
    assert!(tally.interrupted_applies > 0, "{tally:?}");
    assert!(tally.edits_checked > 0 && !tally.interrupted.is_empty(), "{tally:?}");
}

#[test]
fn clearing_the_cache_strands_no_task() {
    let mut env = TestEnv::new();
    env.dynocap(["run"]).ok();
    env.dynocap(["daemon", "--stop"]).ok();
    // A cache of this test's own, linked from the shared one.
    let cache = env.root().join("cache");
    let link = r#"cd "$0"; tar -cf - kernels runtimes/*/shell@1 | tar -xf - -C "$1""#;
    fs::create_dir(&cache).unwrap();
    env.command("/bin/sh").args(["-ec", link]).arg(shared_cache()).arg(&cache).ok();
    env.set("DYNOCAP_CACHE", &cache);

    let project = env.project("app", &[("log", "")]);
    project.dynocap(["clone", ".", "t"]).ok();
    env.sh("t", "echo before >> log");
    env.dynocap(["runtime", "rm", "shell:1"]).ok();
    env.dynocap(["prune"]).ok();
    env.sh("t", "echo live >> log; git status");
    env.dynocap(["daemon", "--stop"]).ok();
    // An upgrade outdates the templates, as this does.
    fs::remove_dir_all(cache.join("templates")).unwrap();
    env.dynocap(["start", "t"]).ok();
    assert_eq!(env.sh("t", "cat log"), "before\nlive\n");
    assert_eq!(env.dynocap(["runtime", "ls", "--json"]).json(), serde_json::json!([]));
}

/// Runs a script in a project and in a mount namespace, where it can put the home on a small tmpfs.
#[cfg(target_os = "linux")]
fn run_with_own_mounts(env: &TestEnv, script: &str) -> dynocap_tests::Outcome {
    let project = env.project("app", &[("log", "")]);
    let steps = env.command("unshare").args(["--map-root-user", "--mount", "sh", "-euc"]);
    steps.args([script, "-"]).arg(dynocap_tests::binary("dynocap")).dir(project.path()).ok()
}

#[cfg(target_os = "linux")]
#[test]
fn purge_and_prune_work_on_a_full_disk_and_start_the_daemon_if_they_must() {
    let ran = run_with_own_mounts(&TestEnv::new(), include_str!("full_disk_cleanup.sh"));
    assert!(ran.stdout().contains("\n+kept\n"), "{ran}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_host_disk_is_a_clear_error_and_finish_works_once_there_is_room() {
    let env = TestEnv::new();
    let ran = run_with_own_mounts(&env, include_str!("full_disk.sh"));
    let read = |name: &str| fs::read_to_string(env.root().join(name)).unwrap();
    for refused in ["finish", "clone"] {
        assert!(read(refused).contains(r#""code":"disk_full""#), "{}", read(refused));
    }
    assert!(read("exec").contains("disk is full"), "{}", read("exec"));
    assert!(ran.stdout().contains("\n+before\n+after\n"), "{ran}");
}
