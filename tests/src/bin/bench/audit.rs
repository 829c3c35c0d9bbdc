//! What `--audit` costs: the same work in a sandbox with it, and in one without.

use dynocap_tests::{Backend, Project, TestEnv};

use crate::report::{Report, Target};
use crate::results::project_of;
use crate::samples::Samples;

/// Each of 1,000 targets starts a shell, which starts `sed` and so reads one file and writes one.
const MAKEFILE: &str = "\
    all: $(patsubst %,%.out,$(filter-out %.out,$(wildcard d0/e[0-9]/f*)))\n\
    %.out: %; @sed s/file/built/ $< > $@\n";

pub fn in_vm(report: &mut Report) {
    compare(report, Backend::Vm, 3);
}

pub fn in_namespace(report: &mut Report) {
    compare(report, Backend::Namespace, 7);
}

pub fn floor_in_vm(report: &mut Report) {
    compare_floor(report, Backend::Vm, 1);
}

pub fn floor_in_namespace(report: &mut Report) {
    compare_floor(report, Backend::Namespace, 7);
}

/// Clones the project as `plain`, and returns the project.
fn clone_plain(env: &TestEnv) -> Project<'_> {
    let project = project_of(env, 5000);
    project.write("Makefile", MAKEFILE);
    project.write(".gitignore", "*.out\n");
    project.commit("Add the build");
    project.dynocap(["clone", ".", "plain"]).ok();
    project
}

/// Each piece of work, with its label and the number of runs.
fn works(builds: usize) -> [(&'static str, &'static [&'static str], usize); 2] {
    [
        ("`git status` in 5,000 files", &["git", "status"], 21),
        ("a `make -j2` that starts 2,000 processes", &["make", "-B", "-j2"], builds),
    ]
}

fn compare_floor(report: &mut Report, backend: Backend, builds: usize) {
    let env = TestEnv::on(backend);
    clone_plain(&env);
    env.dynocap(["cp"]).arg(std::env::current_exe().unwrap()).arg("plain:/tmp/bench").ok();
    for (label, argv, runs) in works(builds) {
        let time = |wrapper: &[&str]| env.exec("plain", [wrapper, argv].concat()).ok().elapsed;
        let held = || time(&["/tmp/bench", "--under-listener"]);
        let (held, plain) = Samples::side_by_side(runs, held, || time(&[]));
        report.compare((label, &held), ("the same without the listener", &plain), Target::None);
    }
}

fn compare(report: &mut Report, backend: Backend, builds: usize) {
    let env = TestEnv::on(backend);
    clone_plain(&env).dynocap(["clone", ".", "audited", "--audit"]).ok();
    for (label, argv, runs) in works(builds) {
        let time = |sandbox| env.exec(sandbox, argv).ok().elapsed;
        let (audited, plain) = Samples::side_by_side(runs, || time("audited"), || time("plain"));
        let baseline = "the same without `--audit`";
        report.compare((label, &audited), (baseline, &plain), Target::Within(1.15));
    }
    let record = env.dynocap(["audit", "audited", "--json"]).json();
    let events = record["events"].as_array().unwrap();
    let programs = events.iter().filter(|event| event["type"] == "executed").count();
    assert!(record["complete"] == true && programs > 2000 * (builds + 1), "{programs} programs");
}
