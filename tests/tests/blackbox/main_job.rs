//! The main job: a project goes into a real VM, is changed there, and comes home as a patch.

use dynocap_tests::{TestEnv, process};

#[test]
fn clone_exec_diff_finish() {
    let env = TestEnv::new();
    let project = env.project("it's an app", &[("README.md", "hello\n"), (".gitignore", "out/\n")]);
    project.write("notes.txt", "not committed\n");
    project.write("out/ignored", "stays here\n");
    let checkout = || project.sh("git status --short; find . -type f -exec cksum {} + | sort");
    // The first `git status` may refresh the index.
    checkout();
    let before = checkout();

    let cloned = project.dynocap(["clone", ".", "demo"]).ok().stdout();
    assert!(cloned.contains("shell:1"), "{cloned}");
    let [machine] = env.daemon_children()[..] else { panic!("not one machine") };

    let boot = "uname -r; cat /proc/sys/kernel/random/boot_id 2>/dev/null || true";
    assert_ne!(env.sh("demo", boot), project.sh(boot));
    assert_eq!(env.sh("demo", "git log -1 --format=%H"), project.git(["log", "-1", "--format=%H"]));
    assert_eq!(env.sh("demo", "git status --short; ls"), "?? notes.txt\nREADME.md\nnotes.txt\n");
    assert_eq!(env.dynocap(["diff", "demo"]).ok().stdout(), "");

    env.sh("demo", "echo hi >> README.md; rm notes.txt; mkdir out; touch out/built");
    env.sh("demo", r"printf '\0\1\377' > 'my logo.png'");
    let diff = env.dynocap(["diff", "demo"]).ok();
    assert!(diff.stdout().starts_with("diff --git a/README.md b/README.md\n"), "{diff}");
    assert!(diff.stderr().contains("1 new path that Git ignores"), "{diff}");

    let result = env.dynocap(["finish", "demo", "--json"]).json();
    assert!(!process::is_alive(machine));
    assert_eq!(std::fs::read(result["patch"].as_str().unwrap()).unwrap(), diff.stdout);
    assert_eq!(env.dynocap(["diff", "demo"]).ok().stdout, diff.stdout);
    assert_eq!(env.dynocap(["finish", "demo", "--json"]).json(), result);
    assert_eq!(checkout(), before);

    project.sh(result["applyCommand"].as_str().unwrap());
    assert_eq!(project.read("README.md"), "hello\nhi\n");
    assert_eq!(std::fs::read(project.path().join("my logo.png")).unwrap(), b"\0\x01\xff");
    assert!(!project.path().join("notes.txt").exists());
}
