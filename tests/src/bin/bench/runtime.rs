//! What preparing a runtime costs once its packages are downloaded.

use std::fs;

use dynocap_tests::TestEnv;

use crate::report::{Report, Target};
use crate::samples::Samples;

const RUNTIME: &str = "node:24";
/// The slowest part of the runtime's check, which shows that Node and npm work in a guest.
const NPM_CHECK: &str =
    "env NODE_DISABLE_COMPILE_CACHE=1 npm config get registry --no-update-notifier --logs-max=0";

pub fn prepare(report: &mut Report) {
    let mut env = TestEnv::new();
    let cache = env.own_cache();
    let prepare = || env.dynocap(["runtime", "prepare", "--json", "--runtime", RUNTIME]).ok();
    let log_path = prepare().json()["buildLogPath"].as_str().unwrap().to_owned();
    let log = fs::read_to_string(&log_path).unwrap();
    let packages = log.lines().find_map(|line| line.split_once("Wanted: ")).unwrap().1;

    let ours = || {
        env.dynocap(["runtime", "rm", RUNTIME]).ok();
        // The templates are deleted, because an identical image would be restored from its template
        // instead of booting.
        for entry in fs::read_dir(cache.join("templates")).unwrap().flatten() {
            if entry.file_name().to_string_lossy().starts_with("template-") {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        prepare().elapsed
    };
    let mut floors = Vec::new();
    let theirs = || {
        let create = env.command("micromamba").args(["create", "--yes", "--quiet", "--no-rc"]);
        let create = create.arg("--root-prefix").arg(env.root().join("mamba"));
        let create = create.arg("--prefix").arg(env.root().join("prefix"));
        let created = create.args(["--channel", "conda-forge"]).args(packages.split(' ')).ok();
        fs::remove_dir_all(env.root().join("prefix")).unwrap();
        let run = ["run", "--name", "t", "--cold", "--cpus", "2", "--runtime", RUNTIME];
        let booted = env.dynocap(run).ok();
        let checked = env.exec("t", NPM_CHECK.split(' ')).ok();
        floors.push(created.elapsed + booted.elapsed + checked.elapsed);
        env.dynocap(["rm", "--force", "t"]).ok();
        created.elapsed + booted.elapsed
    };
    let (ours, theirs) = Samples::side_by_side(3, ours, theirs);
    report.compare(
        ("`runtime prepare` of node:24, downloads warm", &ours),
        ("`micromamba create` and one cold boot", &theirs),
        Target::Within(2.0),
    );
    // The first run only warmed the caches.
    let floor = Samples::from_iter(floors.into_iter().skip(1));
    let label = "The floor: those two, and one start of npm";
    report.figure(label, format!("{floor}; ours is {:.2} times that", ours.over(&floor)));
    let log = fs::read_to_string(&log_path).unwrap();
    let assembled = log.lines().find_map(|line| line.strip_suffix("Assembled")).unwrap().trim();
    report.figure("Ours, before its check in a guest", format!("{assembled} (last run)"));
}
