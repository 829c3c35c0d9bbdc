//! What `--audit` costs: the same work in a sandbox with it, and in one without.

use dynocap_tests::{Backend, TestEnv};

use crate::report::{Report, Target};
use crate::results::project_of;
use crate::samples::Samples;

/// Each of 1,000 targets starts a shell, which starts `sed` and so reads one file and writes one.
const MAKEFILE: &str = "all: $(patsubst %,%.out,$(wildcard d0/e[0-9]/f*))\n\
    %.out: %; @sed s/file/built/ $< > $@\n";

pub fn in_vm(report: &mut Report) {
    compare(report, Backend::Vm, 3);
}

pub fn in_namespace(report: &mut Report) {
    compare(report, Backend::Namespace, 7);
}

fn compare(report: &mut Report, backend: Backend, builds: usize) {
    let env = TestEnv::on(backend);
    let project = project_of(&env, 5000);
    project.write("Makefile", MAKEFILE);
    project.write(".gitignore", "*.out\n");
    project.commit("Add the build");
    project.dynocap(["clone", ".", "audited", "--audit"]).ok();
    project.dynocap(["clone", ".", "plain"]).ok();
    let works: [(_, &[&str], _); 2] = [
        ("`git status` in 5,000 files", &["git", "status"], 21),
        ("a `make -j2` that starts 2,000 processes", &["make", "-B", "-j2"], builds),
    ];
    for (label, argv, runs) in works {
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
