//! Forks and checkpoints that keep memory and processes, which only QEMU has.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use dynocap_tests::network::{IsolatedNetwork, Origin};
use dynocap_tests::process::private_memory;
use dynocap_tests::{TestEnv, wait_until};

use crate::checkpoints::labels;

/// Keeps a count in memory. For each line in `/tmp/ask`, it runs that line and puts the output in
/// `/tmp/answer`. It also prints more than a connection's window, to a client that may be gone.
const SERVER: &str = r#"mkfifo /tmp/ask /tmp/answer; count=0; echo ready
    while read -r line < /tmp/ask; do
        head -c 1500000 /dev/zero; count=$((count + 1)); eval "$line" > /tmp/answer 2>&1
    done"#;

fn ask(env: &TestEnv, sandbox: &str, line: &str) -> String {
    let relay = env.exec(sandbox, ["sh", "-c", "echo \"$0\" > /tmp/ask; cat /tmp/answer", line]);
    relay.ok().stdout().trim().to_owned()
}

fn a_server_answers_in_each_copy(env: &TestEnv, options: &[&str]) {
    env.project("app", &[]).dynocap(["clone", ".", "t"]).args(options).ok();
    let mut server = env.exec("t", ["bash", "-c", SERVER]).spawn();
    server.expect("ready");
    assert_eq!(ask(env, "t", "echo before > file; echo $count"), "1");

    let forks = env.dynocap(["fork", "t", "copy", "--live", "--count", "2", "--json"]).json();
    assert_eq!([&forks[0]["name"], &forks[1]["name"]], ["copy-1", "copy-2"]);
    let random = ["t", "copy-1", "copy-2"].map(|name| {
        let answer = ask(env, name, &format!("echo {name} >> file; echo $count $SRANDOM$SRANDOM"));
        answer.strip_prefix("2 ").expect("each has counted on from the fork").to_owned()
    });
    assert!(random[0] != random[1] && random[1] != random[2], "{random:?}");

    // The copies of copies take turns on the serial ports.
    env.dynocap(["fork", "copy-1", "second", "--live"]).ok();
    env.dynocap(["fork", "second", "third", "--live"]).ok();
    env.dynocap(["rm", "copy-1", "second", "--force", "--purge"]).ok();
    assert_eq!(ask(env, "third", "echo $count $(cat file)"), "3 before copy-1");
    assert!(server.is_running());

    // A later start must not bring the old memory back.
    env.dynocap(["stop", "third"]).ok();
    env.dynocap(["start", "third"]).ok();
    assert_eq!(env.sh("third", "cat file; pgrep -c -f 'mkfif[o]' || true"), "before\ncopy-1\n0\n");
}

#[test]
fn a_server_answers_in_each_live_fork() {
    a_server_answers_in_each_copy(&TestEnv::new(), &[]);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_server_answers_in_each_live_fork_of_a_booted_guest_on_the_newest_qemu() {
    a_server_answers_in_each_copy(&crate::contract::with_newest_qemu(), &["--cold"]);
}

fn a_copy_gives_memory_back_and_the_others_keep_theirs(env: &TestEnv) {
    const SUM: &str = "cksum < /dev/shm/shared";
    env.dynocap(["run", "--name", "t"]).ok();
    let sum = env.sh("t", &format!("yes | head -c 60M > /dev/shm/shared; {SUM}"));
    env.dynocap(["checkpoint", "t", "full", "--live"]).ok();
    let fork = |name| env.dynocap(["fork", "t", name, "--live", "--from", "full"]).ok();
    let original = env.daemon_children();
    fork("freeing");
    let qemu = env.daemon_children().into_iter().find(|it| !original.contains(it)).unwrap();
    fork("keeping");

    // This frees pages of the checkpoint and pages of the copy's own, and fills the page cache.
    let fill = "head -c 150M /dev/zero | tee /dev/shm/own > ~/cached; echo full; read -r; \
        rm /dev/shm/*";
    let (input, release) = std::io::pipe().unwrap();
    let mut filling = env.exec("freeing", ["bash", "-c", fill]).stdin(input).spawn();
    filling.expect("full");
    let full = private_memory(qemu);
    drop(release);
    assert_eq!(filling.wait().stderr(), "");
    wait_until("both files' memory to come back", || private_memory(qemu) + (220 << 20) < full);

    assert_eq!(env.sh("freeing", "head -c 150M /dev/zero | cmp - ~/cached"), "");
    assert_eq!(env.sh("keeping", SUM), sum);
}

#[test]
fn a_live_fork_gives_memory_back_and_the_others_keep_theirs() {
    a_copy_gives_memory_back_and_the_others_keep_theirs(&TestEnv::new());
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_live_fork_gives_memory_back_on_the_newest_qemu() {
    a_copy_gives_memory_back_and_the_others_keep_theirs(&crate::contract::with_newest_qemu());
}

#[test]
fn a_live_checkpoint_outlasts_the_daemon_and_is_refused_where_it_no_longer_fits() {
    let env = TestEnv::new().with_spares();
    let project = env.project("app", &[]);
    env.and_await_spare(|| project.dynocap(["clone", ".", "first"]).ok());
    project.dynocap(["clone", ".", "t", "--audit"]).ok();
    env.sh("t", &format!("bash -c '{SERVER}' > /dev/null & until [ -e /tmp/answer ]; do :; done"));
    assert_eq!(ask(&env, "t", "echo $count"), "1");
    env.dynocap(["checkpoint", "t", "warm", "--live"]).ok();
    let authority = || env.sh("t", "cat /etc/dynocap/ca.pem");
    let saved_authority = authority();
    assert_eq!(ask(&env, "t", "touch later; echo $count"), "2");
    env.dynocap(["daemon", "--stop"]).ok();

    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let saved_at = now();
    wait_until("the saved time to be stale", || now() > saved_at + 1);
    assert_eq!(env.dynocap(["restore", "t", "warm", "--json"]).json()["phase"], "running");
    let answer = ask(&env, "t", "ls; /usr/bin/printf '%s ' $count; date +%s");
    let time: u64 = answer.strip_prefix("2 ").expect(&answer).parse().unwrap();
    assert!((saved_at + 2..=now()).contains(&time), "{time}");
    // The new daemon's gateway signs with a new key, so the guest's files must follow.
    assert_ne!(authority(), saved_authority);
    // The record goes on with the processes that were saved, and says that it has a gap.
    let audit = env.dynocap(["audit", "t"]).run();
    let audit = audit.stdout() + &audit.stderr();
    assert!(audit.contains("printf '%s ' 2") && audit.contains("saved memory"), "{audit}");

    env.dynocap(["fork", "t", "copy", "--live", "--from", "warm"]).ok();
    assert_eq!(ask(&env, "copy", "echo $count"), "2");

    let memory = env.sandbox_directory("t").join("checkpoints/1/memory");
    let description = fs::read_to_string(memory.join("machine.json")).unwrap();
    fs::write(memory.join("machine.json"), description.replace("platform-", "older-")).unwrap();
    env.dynocap(["restore", "t", "warm"]).run().assert_fails(2, "--files-only");
    assert_eq!(ask(&env, "t", "touch later; echo $count"), "3");
    assert_eq!(labels(&env, "t"), ["warm", "before-restore-1"]);
    env.dynocap(["restore", "t", "warm", "--files-only"]).ok();
    assert_eq!(env.sh("t", "ls; pgrep -c -f 'mkfif[o]' || true"), "0\n");
}

#[test]
fn a_live_fork_s_processes_keep_the_addresses_and_the_authority_that_they_know() {
    IsolatedNetwork::run(&["shell:1"], |_network| {
        let env = TestEnv::new();
        let origin = Origin::new(env.root(), &["a.test"]);
        let port = origin.listen("127.0.0.1:0");
        let run = env.dynocap(["run", "--name", "t", "--resolve", "a.test=127.0.0.1", "--ca-cert"]);
        let run = run.arg(origin.root()).args(["--secret", &format!("KEY@a.test:{port}")]);
        run.env("KEY", "canary-value").ok();
        let url = format!("https://a.test:{port}/");
        let learn =
            format!("cp $SSL_CERT_FILE ~/roots; curl -s -o /dev/null -w %{{remote_ip}} {url}");
        let address = env.sh("t", &learn);
        origin.take_seen();

        env.dynocap(["fork", "t", "copy", "--live"]).ok();
        env.sh(
            "copy",
            &format!("curl -s --cacert ~/roots --resolve a.test:{port}:{address} -H \"x-key: $KEY\" {url}"),
        );
        assert_eq!(origin.take_seen().len(), 1);
        let connections =
            |name| env.dynocap(["network", name, "--json"]).json()["connections"].take();
        assert!(connections("copy").to_string().contains("a.test"));
    });
}
