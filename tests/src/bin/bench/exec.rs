//! What `exec` costs: one short command, and a gibibyte in each direction.

use std::time::Duration;

use dynocap_tests::process::{peak_memory, reset_peak_memory};
use dynocap_tests::{TestEnv, binary};

use crate::report::{Report, Target};
use crate::samples::Samples;

const GIB: u64 = 1 << 30;

fn running_sandbox() -> TestEnv {
    let env = TestEnv::new();
    env.dynocap(["run", "--name", "t"]).ok();
    env
}

pub fn warm(report: &mut Report) {
    let env = running_sandbox();
    let time = |args: &[&str]| env.dynocap(args).ok().elapsed;
    report.figure("`dynocap --version`", Samples::of(30, || time(&["--version"])));
    // `ps` makes one call that the daemon answers from memory, as a health check would.
    report.figure("`ps`, a bare call", Samples::of(30, || time(&["ps"])));
    let spawn = || {
        let script = "/usr/bin/true; began=${EPOCHREALTIME/.}; /usr/bin/true
            echo $((${EPOCHREALTIME/.} - began))";
        let timed = env.exec("t", ["bash", "-c", script]).ok();
        Duration::from_micros(timed.stdout().trim().parse().unwrap())
    };
    let exec = || time(&["exec", "t", "--", "true"]);
    let (exec, baseline) = Samples::side_by_side(30, exec, || spawn() + time(&["ps"]));
    let label = "spawning `true` inside the guest, plus `ps`";
    report.compare(("`exec -- true`", &exec), (label, &baseline), Target::Within(1.5));
}

pub fn stream(report: &mut Report) {
    let env = running_sandbox();
    // Preparing a runtime may have raised this daemon's memory use, so a new daemon is measured.
    env.dynocap(["daemon", "--stop"]).ok();
    env.dynocap(["run", "--name", "fresh"]).ok();
    let daemon = env.daemon_pid().expect("the daemon runs");
    let (produce, exec) = (format!("head -c {GIB} /dev/zero"), "\"$0\" exec fresh --timeout 0 --");

    for (direction, pipeline) in
        [("in", format!("{produce} | {exec} wc -c")), ("out", format!("{exec} {produce} | wc -c"))]
    {
        reset_peak_memory(daemon);
        let run = env.command("/bin/sh").args(["-c", &pipeline]).arg(binary("dynocap")).ok();
        assert_eq!(run.stdout().trim(), GIB.to_string(), "{run}");
        let seconds = run.elapsed.as_secs_f64();
        let speed = format!("{seconds:.1} s, {:.0} MiB/s (1 run)", 1024.0 / seconds);
        report.figure(&format!("1 GiB {direction}"), speed);
        report.memory("  the daemon's peak memory", peak_memory(daemon), 64);
    }
}
