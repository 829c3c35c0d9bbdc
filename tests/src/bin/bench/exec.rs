//! What `exec` costs: one short command, and a gibibyte in each direction.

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
    let (exec, call) =
        Samples::side_by_side(30, || time(&["exec", "t", "--", "true"]), || time(&["ps"]));
    report.compare(
        ("`exec -- true`", &exec),
        ("`ps`, which only asks the daemon", &call),
        Target::None,
    );
}

pub fn stream(report: &mut Report) {
    let env = running_sandbox();
    // Preparing a runtime may have swollen this daemon, so measure a new one.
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
