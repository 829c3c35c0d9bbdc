//! Benchmarks with many sandboxes: started at once, started in sequence, and forked.

use std::fs;
use std::thread;
use std::time::{Duration, Instant};

use dynocap_tests::process::private_memory;
use dynocap_tests::{TestEnv, wait_until};

use crate::report::{Report, Target};
use crate::samples::Samples;

pub fn remove(env: &TestEnv, name: &str) {
    env.dynocap(["rm", name, "--force", "--purge"]).ok();
}

/// Times a command that makes the sandbox `timed`.
pub fn time_making(env: &TestEnv, args: &[&str]) -> Duration {
    let elapsed = env.dynocap(args).ok().elapsed;
    remove(env, "timed");
    elapsed
}

pub fn crowd(report: &mut Report) {
    let env = TestEnv::new();
    let project = env.project("app", &[("log", "")]);
    let names: Vec<_> = (0..20).map(|n| format!("t{n}")).collect();
    let began = Instant::now();
    thread::scope(|scope| {
        for name in &names {
            scope.spawn(|| project.dynocap(["clone", ".", name]).ok());
        }
    });
    report.figure("20 clones at once", format!("{:.1?} (1 run)", began.elapsed()));
    assert_eq!(env.daemon_children().len(), 20);

    let client = || {
        let append = |name: &String| env.exec(name, ["sh", "-c", "echo x >> log"]).run();
        names.iter().map(append).filter(|outcome| outcome.code != 0).count()
    };
    let failed: usize = thread::scope(|scope| {
        let clients: Vec<_> = (0..10).map(|_| scope.spawn(client)).collect();
        clients.into_iter().map(|client| client.join().unwrap()).sum()
    });
    let lines = |name: &String| env.dynocap(["diff", name]).ok().stdout().matches("+x\n").count();
    let kept: usize = names.iter().map(lines).sum();
    let outcome = format!("{failed} failed, {kept} of 200 edits in the patches");
    report.judge("10 clients, a command in each", outcome, "no error", failed == 0 && kept == 200);
}

pub fn burst(report: &mut Report) {
    let env = TestEnv::new();
    let start = |count: usize| {
        let names: Vec<_> = (0..count).map(|n| format!("s{n}")).collect();
        let began = Instant::now();
        let runs: Vec<_> =
            names.iter().map(|n| env.dynocap(["run", "--name", n]).spawn()).collect();
        runs.into_iter().for_each(|run| assert_eq!(run.wait().code, 0));
        let elapsed = began.elapsed();
        names.iter().for_each(|name| remove(&env, name));
        elapsed
    };
    let (ten, one) = Samples::side_by_side(5, || start(10), || start(1));
    report.compare(("10 `run`s at once", &ten), ("one", &one), Target::Within(7.0));

    // Busy loops give the lower bound, because an emulated start keeps one core busy and the host
    // has few cores.
    let spin = |count: usize| {
        let began = Instant::now();
        let busy = || env.command("awk").arg("BEGIN { while (i++ < 1e7); }").spawn();
        let spinners: Vec<_> = (0..count).map(|_| busy()).collect();
        spinners.into_iter().for_each(|spinner| assert_eq!(spinner.wait().code, 0));
        began.elapsed()
    };
    let (ten, one) = Samples::side_by_side(5, || spin(10), || spin(1));
    report.compare(("10 busy loops at once on the host", &ten), ("one", &one), Target::None);
}

pub fn cycles(report: &mut Report) {
    let env = TestEnv::new();
    let project = env.project("app", &[("log", "")]);
    let cycle = |_| {
        project.dynocap(["clone", ".", "t"]).ok();
        remove(&env, "t");
    };
    // Preparing a runtime may raise this daemon's memory use, so a new daemon is measured.
    cycle(0);
    env.dynocap(["daemon", "--stop"]).ok();
    env.dynocap(["ls"]).ok();
    let daemon = env.daemon_pid().expect("the daemon runs");
    let descriptors = || {
        wait_until("scratch is deleted", || {
            fs::read_dir(env.home().join("tmp")).unwrap().count() == 0
        });
        // The daemon closes a client's socket a moment after the client has gone.
        thread::sleep(Duration::from_millis(500));
        fs::read_dir(format!("/proc/{daemon}/fd")).unwrap().count()
    };
    let at_start = descriptors();
    (0..20).for_each(cycle);
    let early = private_memory(daemon) as f64;
    (20..200).for_each(cycle);
    let (late, at_end) = (private_memory(daemon) as f64, descriptors());

    let open = format!("{at_start} before, {at_end} after");
    report.judge("descriptors over 200 clones and removals", open, "equal", at_start == at_end);
    let mib = f64::from(1 << 20);
    let grown = format!("{:.1} MiB after 20, {:.1} MiB after 200", early / mib, late / mib);
    report.judge("the daemon's private memory", grown, "within 10%", late <= early * 1.1);
    // The allocator's caches fill for a while, but a leak would go on.
    (200..400).for_each(cycle);
    report.figure("  after 400", format!("{:.1} MiB", private_memory(daemon) as f64 / mib));
}

pub fn fork(report: &mut Report) {
    let env = TestEnv::new();
    env.dynocap(["run", "--name", "base"]).ok();
    let fork = || time_making(&env, &["fork", "base", "timed"]);
    let run = || time_making(&env, &["run", "--name", "timed"]);
    let (fresh, runs) = Samples::side_by_side(9, fork, run);
    report.compare(("`fork` of a fresh sandbox", &fresh), ("`run`", &runs), Target::Within(1.5));
    env.sh("base", "date > ~/written");
    let (used, runs) = Samples::side_by_side(9, fork, run);
    report.compare(("`fork` after one file was written", &used), ("`run`", &runs), Target::None);
    let rewrite_and_fork = || {
        env.sh("base", "rm ~/written; yes | head -c 500M > ~/written");
        fork()
    };
    let (large, runs) = Samples::side_by_side(5, rewrite_and_fork, run);
    let label = "`fork` after 500 MiB were written";
    report.compare((label, &large), ("`run`", &runs), Target::Within(1.3));
    // The floor has a sandbox of its own, whose disk has neither many layers nor much data.
    remove(&env, "base");
    env.dynocap(["run", "--name", "small"]).ok();
    env.sh("small", "date > ~/written");
    let restart = || {
        env.dynocap(["stop", "small"]).ok();
        env.dynocap(["start", "small"]).ok().elapsed
    };
    let (restarts, runs) = Samples::side_by_side(9, restart, run);
    let floor = "the floor: `start`, which mounts a used disk";
    report.compare((floor, &restarts), ("`run`", &runs), Target::None);
}

pub fn idle(report: &mut Report) {
    const COUNT: usize = 100;
    let env = TestEnv::new();
    let exec = || env.exec("s0", ["true"]).ok().elapsed;
    let start = |n| {
        env.dynocap(["run", "--name", &format!("s{n}")]).ok();
        env.exec(&format!("s{n}"), ["true"]).ok();
    };
    start(0);
    thread::sleep(Duration::from_secs(10));
    let alone = Samples::of(100, exec);
    (1..COUNT).for_each(start);
    thread::sleep(Duration::from_secs(10));
    let bytes: u64 = env.daemon_children().into_iter().map(private_memory).sum();
    report.memory("the private memory of each of 100 sandboxes", bytes / COUNT as u64, 48);
    let among = ("a warm `exec` in one of them", &Samples::of(100, exec));
    report.compare(among, ("the same alone", &alone), Target::Within(1.2));
}
