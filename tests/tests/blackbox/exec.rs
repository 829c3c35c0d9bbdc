//! `exec` and `logs` through pipes: arguments, input, output, deadlines and signals.

use std::ffi::OsStr;
use std::io::{Read, pipe};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use dynocap_tests::process::Signal;
use dynocap_tests::{Backend, TestEnv, wait_until};

/// A task called `t`.
pub fn task(backend: Backend) -> TestEnv {
    let env = TestEnv::on(backend);
    env.project("app", &[("src/a", "a\n")]).dynocap(["clone", ".", "t"]).ok();
    env
}

/// Whether a `sleep` of this many seconds runs in `t`.
fn sleeps(env: &TestEnv, seconds: u32) -> bool {
    env.exec("t", ["pgrep", "-fx", &format!("sleep {seconds}")]).run().code == 0
}

#[test]
fn a_command_gets_what_it_was_given_and_nothing_else() {
    let env = task(Backend::Vm);
    let run = |line: &str| env.dynocap(["exec", "t"]).args(line.split(' ')).env("LEAK", "1").run();

    let words: [&[u8]; 6] = [b"printf", b"[%s]", b"$HOME; *", b"", b"--json", b"\xff"];
    assert_eq!(
        env.exec("t", words.map(OsStr::from_bytes)).ok().stdout,
        b"[$HOME; *][][--json][\xff]"
    );
    assert_eq!(run("--env A=b=c --env B= --env A=d=e -- printenv A B").stdout(), "d=e\n\n");
    assert_eq!(run("-- printenv LEAK").code, 1);
    assert_eq!(run("--cwd src -- pwd").stdout(), "/workspace/src\n");
    assert_eq!(run("--cwd /tmp -- pwd").stdout(), "/tmp\n");
    assert_eq!(run("-- id -un").stdout(), "dev\n");
    assert_eq!(run("--user root -- id -u").stdout(), "0\n");

    run("-- no-such-program").assert_fails(127, "no-such-program");
    run("-- ./src/a").assert_fails(126, "src/a");
    run("--cwd /nowhere -- true").assert_fails(126, "/nowhere");
    assert_eq!(env.exec("t", ["sh", "-c", "kill -9 $$"]).run().code, 137);
    let own = env.exec("t", ["sh", "-c", "echo out; echo err >&2; exit 124"]).run();
    assert_eq!((own.code, own.stdout().as_str(), own.stderr().as_str()), (124, "out\n", "err\n"));
}

#[test]
fn a_program_is_found_as_a_shell_would_find_it() {
    let env = task(Backend::Vm);
    env.sh(
        "t",
        r#"mkdir locked bare; echo 'echo locked' > locked/tool; echo x > file
        echo 'echo "$0" "$@"' | tee bare/tool > here; chmod +x bare/tool here"#,
    );
    let run = |path: &str, line: &str| {
        let exec = env.dynocap(["exec", "t", "--env", &format!("PATH={path}"), "--"]);
        exec.args(line.split(' ')).run()
    };
    assert_eq!(run("missing:file:locked:bare", "tool a b").stdout(), "bare/tool a b\n");
    assert_eq!(run("/usr/bin:", "here").stdout(), "here\n");
    assert_eq!(run("locked", "bare/tool").stdout(), "bare/tool\n");
    run("locked:missing", "tool").assert_fails(126, "tool");
    run("bare", "true").assert_fails(127, "true");

    // A program inherits no ignored signal, and no descriptor but its own three.
    let status = env.exec("t", ["grep", "^Sig[IB]", "/proc/self/status"]).ok().stdout();
    assert_eq!(status, "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
    assert_eq!(env.exec("t", ["ls", "/proc/self/fd"]).ok().stdout(), "0\n1\n2\n3\n");
}

#[test]
fn input_is_streamed_and_never_waited_for() {
    let env = task(Backend::Vm);
    let bytes: Vec<u8> = (0..3_000_000_u32).map(|n| (n % 251) as u8).collect();
    assert!(env.exec("t", ["cat"]).input(bytes.clone()).ok().stdout == bytes);
    assert_eq!(env.exec("t", ["head", "-c", "2"]).input(bytes).ok().stdout, [0, 1]);
    assert_eq!(env.dynocap(["exec", "t", "--no-input", "--", "cat"]).input("x").ok().stdout(), "");

    let (open, _never_written) = pipe().unwrap();
    let echo = env.dynocap(["exec", "t", "-i", "--", "echo", "hi"]).stdin(open).ok();
    assert_eq!(echo.stdout(), "hi\n");
}

#[test]
fn output_arrives_exactly_and_is_logged() {
    let env = task(Backend::Vm);
    let split = r"printf '\303'; sleep 0.1; printf '\251\377\033[2J'";
    assert_eq!(env.exec("t", ["sh", "-c", split]).ok().stdout, b"\xc3\xa9\xff\x1b[2J");

    // The reader takes nothing at first, and then little at a time.
    let expected: String = (1..=2_000_000).map(|number| format!("{number}\n")).collect();
    let (mut reader, writer) = pipe().unwrap();
    let seq = env.exec("t", ["seq", "2000000"]).stdout(writer).spawn();
    let (mut received, mut pause) = (Vec::new(), Duration::from_secs(1));
    while (&mut reader).take(1 << 16).read_to_end(&mut received).unwrap() > 0 {
        std::thread::sleep(std::mem::replace(&mut pause, Duration::from_millis(2)));
    }
    assert_eq!(seq.wait().code, 0);
    assert!(received == expected.as_bytes());
    assert!(env.dynocap(["logs", "t"]).ok().stdout == received);

    let turns = "echo 1; sleep 0.2; echo 2 >&2; sleep 0.2; echo 3; exit 7";
    assert_eq!(env.exec("t", ["sh", "-c", turns]).run().code, 7);
    let replay = env.dynocap(["logs", "t", "--exec", "2"]).ok();
    assert_eq!((replay.stdout().as_str(), replay.stderr().as_str()), ("1\n3\n", "2\n"));
    let joined = env.command("sh").args(["-c", "\"$0\" logs t 2>&1"]);
    assert_eq!(joined.arg(dynocap_tests::binary("dynocap")).ok().stdout(), "1\n2\n3\n");
    assert_eq!(env.dynocap(["logs", "t", "--exec", "0"]).ok().stdout, b"\xc3\xa9\xff\x1b[2J");
    env.dynocap(["logs", "t", "--exec", "3"]).run().assert_fails(1, "--list");

    let (input, release) = pipe().unwrap();
    let mut waiting =
        env.exec("t", ["sh", "-c", "echo first; cat; echo last"]).stdin(input).spawn();
    waiting.expect("first");
    let mut follower = env.dynocap(["logs", "t", "--follow"]).spawn();
    follower.expect("first");
    assert!(env.dynocap(["logs", "t", "--list"]).ok().stdout().contains("3   running"));
    drop(release);
    assert_eq!(follower.wait().stdout(), "first\nlast\n");
}

#[test]
fn a_closed_stdout_is_a_quiet_exit() {
    let env = task(Backend::CHEAPEST);
    env.sh("t", "echo change > src/a; echo logged");
    for (line, code) in [("ls", 0), ("diff t", 0), ("logs t", 0), ("exec t -- yes", 141)] {
        let (_, closed) = pipe().unwrap();
        let outcome = env.dynocap(line.split(' ')).stdout(closed).run();
        assert_eq!((outcome.code, outcome.stderr().as_str()), (code, ""), "{line}");
    }
    wait_until("`yes` to be killed", || env.exec("t", ["pgrep", "-x", "yes"]).run().code == 1);
}

#[test]
fn background_processes_live_on_and_leave_no_zombies() {
    let env = task(Backend::Vm);
    assert_eq!(env.sh("t", "sleep 3000 & echo ok"), "ok\n");
    wait_until("the background command to start", || sleeps(&env, 3000));

    let orphans = "for i in $(seq 100); do (: &); done; exit 5";
    assert_eq!(env.exec("t", ["sh", "-c", orphans]).run().code, 5);
    wait_until("the orphans to be reaped", || !env.sh("t", "ps -e -o stat=").contains('Z'));
    assert!(sleeps(&env, 3000));
}

#[test]
fn a_deadline_or_a_lost_client_kills_every_descendant() {
    let env = task(Backend::Vm);
    // Job control puts the child in a process group of its own.
    let family = "set -m; (trap '' TERM HUP; sleep 3001 &); echo ready; sleep 3002";
    let late = env.dynocap(["exec", "t", "--timeout", "2", "--", "bash", "-c", family]).run();
    late.assert_fails(124, "timed out after 2s");
    assert!(!sleeps(&env, 3001) && !sleeps(&env, 3002));

    let mut client = env.exec("t", ["bash", "-c", family]).spawn();
    client.expect("ready");
    wait_until("both to start", || sleeps(&env, 3001) && sleeps(&env, 3002));
    client.signal(Signal::KILL);
    wait_until("both to be killed", || !sleeps(&env, 3001) && !sleeps(&env, 3002));
}

#[test]
fn the_first_interrupt_goes_to_the_command_and_the_second_ends_it() {
    let env = task(Backend::Vm);
    let start = |traps: &str| {
        let script = format!("{traps}; echo ready; while :; do sleep 3003 & wait; done");
        // A full stdin must not hold a signal up.
        let mut client = env.exec("t", ["sh", "-c", &script]).input(vec![0; 32 << 20]).spawn();
        client.expect("ready");
        client
    };

    let mut stubborn = start("trap 'echo caught' INT");
    stubborn.signal(Signal::INT);
    stubborn.expect("caught");
    stubborn.signal(Signal::INT);
    assert_eq!(stubborn.wait().code, 130);
    wait_until("the command to be killed", || !sleeps(&env, 3003));

    for (name, signal) in [("INT", Signal::INT), ("TERM", Signal::TERM)] {
        let mut tidy = start(&format!("trap 'exit 9' {name}"));
        tidy.signal(signal);
        let code = tidy.wait().code;
        // After SIGTERM the wait is short, and a loaded machine can outlast it.
        assert!(code == 9 || (name, code) == ("TERM", 143), "{name} gave {code}");
    }
}
