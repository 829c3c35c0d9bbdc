//! Walks the published commands, and checks each one's JSON, nulls included.

use std::path::Path;

use dynocap_tests::TestEnv;
use serde_json::{Value, json};

const WEEK: i64 = 7 * 24 * 3600;

/// Every expected field is present with that value. Consumers tolerate further fields.
#[track_caller]
fn assert_has(actual: &Value, expected: Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(actual.get(field), Some(value), "`{field}` of {actual:#}");
    }
}

fn is_digest(value: &Value) -> bool {
    let hex = value.as_str().and_then(|digest| digest.strip_prefix("sha256:"));
    hex.is_some_and(|hex| hex.len() == 64 && hex.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

#[test]
fn a_named_task() {
    let env = TestEnv::new();
    let project = env.project("app", &[("README.md", "hello\n")]);
    let ask = |line: &str| env.dynocap(line.split(' ')).arg("--json").json();
    assert_eq!(ask("ls"), json!([]));

    let runtime = ask("runtime prepare .");
    let shell = json!([{"name": "shell", "version": "1"}]);
    let arch = std::env::consts::ARCH;
    assert_has(&runtime, json!({"runtimes": shell, "arch": arch, "verified": true}));
    assert!(is_digest(&runtime["artifactDigest"]));
    assert!(Path::new(runtime["directory"].as_str().unwrap()).is_dir());
    assert!(Path::new(runtime["buildLogPath"].as_str().unwrap()).is_file());
    assert!(ask("runtime ls").as_array().unwrap().contains(&runtime));

    let task = ask("clone app demo");
    let (id, created) = (task["id"].as_str().unwrap(), task["createdAtUnix"].as_i64().unwrap());
    let revision = &project.git(["rev-parse", "HEAD"])[..7];
    let expires = task["expiresAtUnix"].as_i64().unwrap();
    assert!(id.starts_with("task-") && id.len() == 13);
    assert_eq!(expires, created + 1800);
    assert_has(
        &task,
        json!({"name": "demo", "phase": "running", "runtimeDigest": runtime["artifactDigest"],
               "sourceUrl": null, "sourceRevision": revision}),
    );
    assert_has(
        &ask("ls")[0],
        json!({"id": id, "name": "demo", "kind": "task", "phase": "running", "runtime": "shell:1",
               "network": "none", "sandboxExpiresAtUnix": expires,
               "resultExpiresAtUnix": created + WEEK, "resultDirectory": null}),
    );
    assert_eq!(ask("ps"), json!([]));
    assert_has(
        &ask("inspect demo"),
        json!({"id": id, "name": "demo", "kind": "task", "taskPhase": "running",
               "sandboxPhase": "running", "runtime": "shell:1", "network": "none",
               "createdAtUnix": created, "sandboxExpiresAtUnix": expires,
               "resultExpiresAtUnix": created + WEEK, "resultDirectory": null, "patchPath": null,
               "sourcePath": project.path(), "sourceRevision": revision,
               "cpus": 2, "memoryMib": 1024, "diskGib": 16}),
    );
    assert_eq!(env.sh(id, "nproc; pwd; mkdir .husky; touch .husky/pre-commit"), "2\n/workspace\n");
    assert_eq!(env.dynocap(["logs", "demo"]).ok().stdout(), "2\n/workspace\n");

    env.dynocap(["daemon", "--stop"]).ok();
    assert_has(
        &ask("ls")[0],
        json!({"phase": "stopped", "sandboxExpiresAtUnix": null, "resultDirectory": null}),
    );
    assert_has(&ask("inspect demo"), json!({"taskPhase": "stopped", "sandboxPhase": "stopped"}));
    assert_has(&ask("start demo"), json!({"id": id, "phase": "running"}));

    let result = ask("finish demo");
    let directory = env.home().join("tasks").join(id).join("result");
    let patch = directory.join("changes.patch");
    let apply = format!("git apply --check '{0}' && git apply '{0}'", patch.display());
    assert_has(
        &result,
        json!({"applyCommand": apply, "hostCheckout": "unchanged", "id": id, "name": "demo",
               "baseline": "imported_checkout_including_uncommitted_changes", "patch": patch,
               "phase": "completed", "priorCommandFailure": false, "resultDirectory": directory,
               "resultExpiresAtUnix": created + WEEK, "sandbox": "stopped"}),
    );
    assert_has(&result["sensitivePaths"][0], json!({"kind": "added", "path": ".husky/pre-commit"}));
    assert!(result["sensitivePaths"][0]["reason"].is_string());
    let finished = ask("inspect demo");
    assert!(finished["sandboxExpiresAtUnix"].is_i64());
    assert!(finished["backend"].is_string() && finished["accelerator"].is_string());
    assert_has(
        &finished,
        json!({"taskPhase": "completed", "sandboxPhase": "stopped", "resultDirectory": directory,
               "patchPath": patch}),
    );

    assert_eq!(ask("rm demo"), json!({"target": "demo", "removed": true, "purged": false}));
    assert_has(
        &ask("ls")[0],
        json!({"id": id, "name": null, "phase": "completed", "sandboxExpiresAtUnix": null,
               "resultDirectory": directory}),
    );
    assert!(patch.is_file());
    assert_eq!(
        ask(&format!("rm {id} --purge")),
        json!({"target": id, "removed": true, "purged": true})
    );
    assert_eq!(ask("ls"), json!([]));
    assert!(!env.home().join("tasks").join(id).exists());
}

#[test]
fn a_nameless_task_without_git() {
    let env = TestEnv::new();
    env.directory("app", &[("a", "1\n")]);
    let task = env.dynocap(["task", "start", "app", "--json"]).json();
    let id = task["id"].as_str().unwrap();
    assert_has(&task, json!({"name": null, "sourceUrl": null, "sourceRevision": null}));

    let failed = env.dynocap(["task", "exec", id, "--", "sh", "-c", "cat a; exit 3"]).run();
    assert_eq!((failed.code, failed.stdout().as_str()), (3, "1\n"));
    let result = env.dynocap(["task", "finish", id, "--json"]).json();
    assert_has(
        &result,
        json!({"name": null, "phase": "completed", "priorCommandFailure": true, "sensitivePaths": []}),
    );
}

#[test]
fn a_raw_sandbox() {
    let env = TestEnv::new();
    let ask = |line: &str| env.dynocap(["--json"]).args(line.split(' ')).json();
    let started = ask("run --name raw");
    let expires = started["sandboxExpiresAtUnix"].as_i64().unwrap();
    assert_has(
        &started,
        json!({"id": "raw", "name": "raw", "kind": "sandbox", "phase": "running",
               "network": "none", "ttlSeconds": 1800}),
    );
    assert_eq!(env.sh("raw", "nproc; pwd"), "1\n/\n");
    assert_eq!(ask("ps"), ask("ls"));
    assert_has(
        &ask("ps")[0],
        json!({"id": "raw", "name": "raw", "kind": "sandbox", "phase": "running",
               "runtime": "minimal", "network": "none", "sandboxExpiresAtUnix": expires,
               "resultExpiresAtUnix": null, "resultDirectory": null}),
    );
    assert_has(
        &ask("inspect raw"),
        json!({"kind": "sandbox", "taskPhase": null, "sandboxPhase": "running",
               "resultExpiresAtUnix": null, "resultDirectory": null, "patchPath": null,
               "sourcePath": null, "sourceRevision": null}),
    );

    // Extending never shortens.
    assert_has(&ask("extend raw --ttl 30"), json!({"sandboxExpiresAtUnix": expires}));
    let extended = ask("extend raw --ttl 7200")["sandboxExpiresAtUnix"].as_i64().unwrap();
    assert!(extended >= expires + 5400);
    assert_eq!(ask("ps")[0]["sandboxExpiresAtUnix"], extended);

    env.dynocap(["destroy", "raw"]).run().assert_fails(1, "--force");
    assert_eq!(
        ask("destroy raw --force"),
        json!({"target": "raw", "removed": true, "purged": false})
    );
    assert_eq!(ask("ps"), json!([]));
    assert!(env.daemon_children().is_empty());

    let nameless = env.dynocap(["run", "--ttl", "600", "--json"]).env("DYNOCAP_BACKEND", "").json();
    assert_has(&nameless, json!({"name": null, "ttlSeconds": 600}));
    env.sh(nameless["id"].as_str().unwrap(), "true");
}

#[test]
fn commands_that_need_no_daemon() {
    let env = TestEnv::new();
    assert_eq!(
        env.dynocap(["version", "--json"]).json(),
        json!({"version": env!("CARGO_PKG_VERSION"), "guestArch": std::env::consts::ARCH,
               "virtualizationAvailable": true})
    );
    let report = env.dynocap(["doctor", "--json"]).run().json();
    assert_has(
        &report,
        json!({"home": env.home(), "arch": std::env::consts::ARCH, "runtimes": []}),
    );
    assert!(report["ok"].is_boolean());
    for check in report["checks"].as_array().unwrap() {
        let fields = ["id", "status", "message", "recovery", "fix"];
        assert!(fields.iter().all(|field| check.get(field).is_some()), "{check}");
    }

    let published = "runtime prepare,clone,ls,doctor,logs,inspect,exec,shell,diff,finish,rm,run,\
                     ps,destroy,daemon,task start,task exec,task finish,version";
    for command in published.split(',') {
        let help = env.dynocap(["help"]).args(command.split(' ')).ok().stdout();
        assert!(help.contains(&format!("Usage: dynocap {command}")), "{help}");
        assert!(help.contains("Examples:"), "{help}");
    }
    let completions = env.dynocap(["completions", "bash"]).ok().stdout();
    let complete = "COMP_WORDS=(dynocap fin); COMP_CWORD=1; _dynocap dynocap fin dynocap";
    let script = format!("{completions}\n{complete}; echo \"${{COMPREPLY[@]}}\"");
    assert_eq!(env.command("bash").input(script).ok().stdout(), "finish\n");
    assert!(!env.home().exists());
}

#[test]
fn the_manual_covers_all_three_programs() {
    let env = TestEnv::new();
    env.dynocap(["manual", "share"]).ok();
    for (file, word) in [
        ("man/man1/dynocap-clone.1", "history"),
        ("man/man1/dynobox-run.1", "iterations"),
        ("man/man1/dynocapd.1", "verbose"),
        ("zsh/site-functions/_dynobox", "validate"),
    ] {
        let text = std::fs::read_to_string(env.root().join("share").join(file)).unwrap();
        assert!(text.contains(word), "{file}: {text}");
    }
}
