//! Each thing that doctor checks is broken, and then repaired where `--fix` can.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use dynocap_tests::remote::RemoteHost;
use dynocap_tests::{Backend, Cmd, TestEnv, binary, wait_until};
use serde_json::{Value, json};

/// The report is on stdout whether or not the checks pass, and the exit code agrees with it.
#[track_caller]
pub fn report(doctor: Cmd) -> Value {
    let outcome = doctor.arg("--json").run();
    let report: Value =
        serde_json::from_slice(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome}"));
    assert_eq!(outcome.code, if report["ok"] == true { 0 } else { 1 }, "{outcome}");
    report
}

#[track_caller]
pub fn assert_check(report: &Value, id: &str, status: &str, fix: Option<&str>, text: &[&str]) {
    let check = report["checks"].as_array().unwrap().iter().find(|check| check["id"] == id);
    let check = check.unwrap_or_else(|| panic!("no {id} in {report:#}"));
    assert_eq!((&check["status"], &check["fix"]), (&json!(status), &json!(fix)), "{report:#}");
    assert_eq!(check["recovery"].is_null(), status == "ok", "{check:#}");
    let words = format!("{} {}", check["message"], check["recovery"]);
    assert!(text.iter().all(|text| words.contains(text)), "{text:?} is not in {check:#}");
}

/// Each as "FIX STATUS".
pub fn repairs(report: &Value) -> Vec<String> {
    let text = |repair: &Value, field: &str| repair[field].as_str().unwrap().to_owned();
    let repairs = report["repairs"].as_array().unwrap().iter();
    repairs.map(|repair| format!("{} {}", text(repair, "fix"), text(repair, "status"))).collect()
}

fn damage(file: &Path) {
    let file = File::options().write(true).open(file).unwrap();
    file.write_all_at(b"not what was written", file.metadata().unwrap().len() / 2).unwrap();
}

#[test]
fn looking_changes_nothing() {
    let mut env = TestEnv::new();
    env.set("DYNOCAP_CACHE", env.home().join("cache"));
    let project = env.directory("my app", &[("package.json", "{}")]);

    let fresh = report(env.dynocap(["doctor"]));
    assert_eq!(fresh["runtimes"], json!([]));
    assert_eq!(fresh["home"], json!(env.home()));
    assert_eq!(fresh["socket"], json!(env.socket()));
    assert_eq!(fresh["arch"], std::env::consts::ARCH);
    assert!(fresh.get("repairs").is_none());
    assert_check(&fresh, "platform", "ok", None, &["guest architecture"]);
    assert_check(&fresh, "runtime", "warning", None, &["no runtime is prepared"]);
    assert_check(&fresh, "store", "ok", None, &["No task"]);
    assert_check(&fresh, "daemon", "ok", None, &["not running"]);

    let here = report(project.dynocap(["doctor"]));
    assert_eq!(here["runtimes"], json!([{"name": "node", "version": "24"}]));
    let named = report(env.dynocap(["doctor", "my app", "--runtime", "go:1.26"]));
    let command = format!("dynocap doctor --fix --runtime go:1.26 '{}'", project.path().display());
    assert_check(&named, "runtime", "error", Some("prepare-runtime"), &["not prepared", &command]);
    let for_people = project.dynocap(["doctor"]).run().stdout();
    assert!(for_people.contains("✗ runtime   Runtime node:24 is not prepared"), "{for_people}");

    env.dynocap(["doctor", "--runtime", "node:3"]).run().assert_fails(2, "node:24");
    env.dynocap(["doctor", "nowhere"]).run().assert_fails(1, "nowhere");
    assert!(!env.home().exists());
}

#[cfg(target_os = "linux")]
#[test]
fn a_bare_host_is_told_what_to_install() {
    let mut env = TestEnv::new();
    env.own_cache();
    env.set("PATH", env.root().join("tmp"));
    // Without apt, the default would be to download the kernel.
    env.set("DYNOCAP_KERNEL_PACKAGE", env.root().join("missing.deb"));

    let bare = report(env.dynocap(["doctor", "--fix", "--runtime", "shell:1"]));
    assert_check(&bare, "platform", "warning", None, &["Install Git"]);
    assert_check(&bare, "backend", "error", None, &["is not installed", "apt-get install qemu"]);
    assert_check(&bare, "images", "error", Some("build-images"), &["no guest kernel"]);
    assert_check(&bare, "runtime", "error", None, &["not prepared", "See to the `backend` check"]);
    assert_eq!(repairs(&bare), ["build-images failed", "prepare-runtime skipped"]);
    assert_eq!(env.daemon_pid(), None);
}

#[cfg(target_os = "linux")]
#[test]
fn ready_means_that_a_sandbox_has_started() {
    let env = TestEnv::new();
    env.dynocap(["runtime", "prepare"]).ok();
    env.dynocap(["daemon", "--stop"]).ok();
    let doctor = || env.dynocap(["doctor", "--runtime", "shell:1"]);
    assert_check(&report(doctor()), "start", "ok", None, &["ran a command"]);
    assert_eq!(env.daemon_pid(), None);

    let broken = report(doctor().env("DYNOCAP_QEMU", "/bin/false"));
    assert_check(&broken, "backend", "error", None, &["false fails with"]);
    let bin = env.directory("bin", &[]);
    let only_lists = "#!/bin/sh\n[ $1 = -machine ] || { echo no firmware >&2; exit 1; }\n\
                      exec qemu-system-$(uname -m) \"$@\"";
    bin.write_executable("qemu", only_lists);
    let failed = report(doctor().env("DYNOCAP_QEMU", bin.path().join("qemu")));
    assert_check(&failed, "start", "error", None, &["no firmware"]);
}

#[test]
fn a_remote_host_is_not_asked_for_a_runtime_that_it_could_not_check() {
    let mut env = TestEnv::new();
    env.own_cache();
    let host = RemoteHost::in_env(env, Backend::Vm, &[]);
    let fix = ["doctor", "--fix", "--runtime", "shell:1", "--backend", "namespace"];
    let refused = report(host.user("alice").dynocap(fix));
    assert_check(&refused, "runtime", "error", None, &["See to the `backend` check"]);
    assert_eq!(repairs(&refused), ["prepare-runtime skipped"]);
}

#[test]
fn an_unusable_home_or_cache_is_named() {
    let env = TestEnv::new();
    let file = env.root().join("file");
    fs::write(&file, "").unwrap();
    let doctor = || env.dynocap(["doctor", "--fix"]).env("DYNOCAP_CACHE", file.join("cache"));

    assert_check(&report(doctor()), "home", "error", None, &["file/cache", "DYNOCAP_CACHE"]);
    let of_file = report(doctor().arg("--home").arg(&file));
    assert_check(&of_file, "home", "error", None, &["not a directory", "--home"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_missing_or_damaged_kernel_is_fetched() {
    let mut env = TestEnv::new();
    let image = env.own_cache().join("kernels").join(std::env::consts::ARCH).join("image");
    let images = Some("build-images");
    assert_check(&report(env.dynocap(["doctor"])), "images", "error", images, &["no guest kernel"]);

    let wrong = env.dynocap(["doctor", "--fix"]).env("DYNOCAP_KERNEL_PACKAGE", "user/.gitconfig");
    let wrong = report(wrong);
    assert_eq!(repairs(&wrong), ["build-images failed"]);
    assert!(wrong["repairs"][0]["recovery"].as_str().unwrap().contains("not a usable kernel"));

    assert_eq!(repairs(&report(env.dynocap(["doctor", "--fix"]))), ["build-images fixed"]);
    let original = fs::read(&image).unwrap();
    damage(&image);
    assert_check(&report(env.dynocap(["doctor"])), "images", "error", images, &["is damaged"]);

    let fixed = report(env.dynocap(["doctor", "--fix"]));
    assert_check(&fixed, "images", "ok", None, &[]);
    assert!(fixed["repairs"][0]["note"].as_str().unwrap().contains("the guest kernel"));
    assert!(Path::new(fixed["repairs"][0]["logPath"].as_str().unwrap()).is_file());
    assert!(fs::read(&image).unwrap() == original);
}

#[test]
fn a_runtime_is_prepared_and_rebuilt_and_an_old_daemon_replaced_once_idle() {
    let mut env = TestEnv::on(Backend::CHEAPEST);
    env.own_cache();
    let doctor = |more: &[&str]| report(env.dynocap(["doctor", "--runtime", "shell:1"]).args(more));
    let old_program = env.root().join("dynocapd");
    env.command("cp").arg(binary("dynocapd")).arg(&old_program).ok();
    let start_old = || {
        let old = env.command(&old_program).spawn();
        wait_until("the old daemon answers", || env.daemon_pid() == Some(old.pid()));
        old
    };

    let old = start_old();
    assert_check(&doctor(&[]), "daemon", "error", Some("restart-daemon"), &["older build"]);
    let fixed = doctor(&["--fix"]);
    assert_eq!(repairs(&fixed).first().unwrap(), "restart-daemon fixed");
    assert_eq!(repairs(&fixed).last().unwrap(), "prepare-runtime fixed");
    assert_eq!(fixed["ok"], true, "{fixed:#}");
    assert_eq!(old.wait().code, 0);
    assert_eq!(doctor(&["--fix"])["repairs"], json!([]));

    env.dynocap(["daemon", "--stop"]).ok();
    let old = start_old();
    env.dynocap(["run", "--name", "busy"]).ok();
    let busy = report(env.dynocap(["doctor", "--fix", "--runtime", "node:22"]));
    assert_check(&busy, "daemon", "error", None, &["1 running machine"]);
    assert_eq!(repairs(&busy), ["prepare-runtime skipped"]);
    assert_eq!(env.daemon_pid(), Some(old.pid()));
    env.sh("busy", "true");
    env.dynocap(["rm", "--force", "busy"]).ok();

    let runtime = env.dynocap(["runtime", "prepare", "--json"]).json();
    let digest = runtime["artifactDigest"].as_str().unwrap().trim_start_matches("sha256:");
    damage(&Path::new(runtime["directory"].as_str().unwrap()).join(format!("{digest}.layer")));
    assert_check(&doctor(&[]), "images", "error", Some("build-images"), &["damaged", "shell:1"]);
    let fixed = doctor(&["--fix"]);
    assert_eq!(repairs(&fixed), ["restart-daemon fixed", "build-images fixed"]);
    assert_eq!(fixed["ok"], true, "{fixed:#}");
}
