//! What `diff`, `finish` and `apply` cost, in large projects and for a large file.

use dynocap_tests::process::peak_memory;
use dynocap_tests::{Project, TestEnv};

use crate::report::{Report, Target};
use crate::samples::Samples;

const EDIT: &str = "echo edited >> d0/e0/f0";

/// A committed project, a hundred files to a directory.
pub fn project_of(env: &TestEnv, files: usize) -> Project<'_> {
    let project = env.project(&format!("project-{files}"), &[]);
    for n in 0..files {
        let path = format!("d{}/e{}/f{}", n / 2000, n / 100 % 20, n % 100);
        project.write(path, format!("file {n}\n").repeat(20));
    }
    project.commit("Add the files");
    project
}

pub fn diff(report: &mut Report) {
    let env = TestEnv::new();
    let (large, small) = (project_of(&env, 50_000), project_of(&env, 500));
    for (project, name) in [(&large, "large"), (&small, "small")] {
        project.dynocap(["clone", ".", name]).ok();
        env.sh(name, EDIT);
    }
    large.sh(EDIT);
    let time = |command: dynocap_tests::Cmd| {
        let run = command.ok();
        assert!(run.stdout().contains("+edited"), "{run}");
        run.elapsed
    };
    let diff = |name| time(env.dynocap(["diff", name]));
    let label = "one-file `diff` in 50,000 files";
    let (in_large, in_small) = Samples::side_by_side(20, || diff("large"), || diff("small"));
    report.compare((label, &in_large), ("in 500 files", &in_small), Target::Within(2.0));
    let git = || time(env.command("git").arg("diff").dir(large.path()));
    let (ours, theirs) = Samples::side_by_side(20, || diff("large"), git);
    let baseline = "`git diff` of the same on the host";
    report.compare((label, &ours), (baseline, &theirs), Target::Within(1.0));
}

pub fn finish(report: &mut Report) {
    let env = TestEnv::new();
    let project = project_of(&env, 50_000);
    let round = |_| {
        project.dynocap(["clone", ".", "t"]).ok();
        env.sh("t", EDIT);
        let [first, again, finish] =
            ["diff", "diff", "finish"].map(|command| env.dynocap([command, "t"]).ok().elapsed);
        env.dynocap(["rm", "t", "--purge"]).ok();
        (first, again, finish)
    };
    let rounds: Vec<_> = (0..8).map(round).skip(1).collect();
    report.figure("a task's first `diff`", Samples::from_iter(rounds.iter().map(|times| times.0)));
    let diff = rounds.iter().map(|times| times.1).collect();
    let finish = rounds.iter().map(|times| times.2).collect();
    let label = "one-file `finish` in 50,000 files";
    report.compare((label, &finish), ("the `diff` before it", &diff), Target::Within(2.0));
}

pub fn large_file(report: &mut Report) {
    let env = TestEnv::new();
    let project = env.directory("app", &[]);
    project.sh("head -c 524288000 /dev/urandom > data.bin");
    // Preparing a runtime or a template raises the daemon's memory use, so a new daemon is
    // measured.
    env.dynocap(["run"]).ok();
    let edits = [
        ("edited in place", "printf edit | dd of=data.bin bs=1 seek=9999999 conv=notrunc"),
        ("with every byte moved", "{ printf edit; cat data.bin; } > new; mv new data.bin"),
    ];
    for (how, edit) in edits {
        env.dynocap(["daemon", "--stop"]).ok();
        let clone = project.dynocap(["clone", ".", "t"]).ok();
        env.sh("t", edit);
        let finish = env.dynocap(["finish", "t", "--json"]).ok();
        let expected = env.directory("expected", &[]);
        expected.sh(&format!("cp ../app/data.bin .; {edit}"));
        let apply = env.dynocap(["apply", "t"]).ok();
        project.sh("cmp data.bin ../expected/data.bin");

        let [clone_s, finish_s, apply_s] =
            [&clone, &finish, &apply].map(|run| run.elapsed.as_secs_f64());
        let times =
            format!("clone {clone_s:.1} s, finish {finish_s:.1} s, apply {apply_s:.1} s (1 run)");
        report.figure(&format!("500 MiB binary file, {how}"), times);
        let patch = std::fs::metadata(finish.json()["patch"].as_str().unwrap()).unwrap();
        report.figure("  the patch", format!("{} bytes", patch.len()));
        report.memory("  the daemon's peak memory", peak_memory(env.daemon_pid().unwrap()), 256);
        env.dynocap(["rm", "t", "--purge"]).ok();
    }
}
