//! Git LFS and other filters, from `clone` to `apply`.

use dynocap_tests::{Backend, TestEnv};
use serde_json::json;

#[test]
fn an_lfs_checkout_works_in_a_vm_and_its_commits_come_home_whole() {
    let env = TestEnv::new();
    let project = env.project("app", &[("README", "")]);
    project.sh("git lfs install; git lfs track '*.png'; head -c 300000 /dev/urandom > logo.png
        git add -A; git commit -qm Logo");
    let logo = project.sh("cksum logo.png");
    project.dynocap(["clone", ".", "t"]).ok();

    let restore = "echo x >> logo.png; git restore logo.png; git status --short; cksum logo.png";
    assert_eq!(env.sh("t", restore), logo);
    assert_eq!(env.dynocap(["diff", "t"]).ok().stdout(), "");
    env.sh(
        "t",
        "echo draft > icon.png; git add icon.png; git commit -qm Icon; echo final > icon.png",
    );
    let finished = env.dynocap(["finish", "t", "--json"]).ok();
    assert!(finished.stderr().contains("lfs/"), "{finished}");
    env.dynocap(["apply", "t"]).ok();
    assert_eq!(project.sh("cat icon.png; cksum logo.png"), format!("final\n{logo}"));

    let result = finished.json()["resultDirectory"].as_str().unwrap().to_owned();
    let check_out = format!(
        "rm icon.png; cp -R '{result}/lfs' .git/; git pull -q '{result}/commits.bundle' main
        git lfs fsck >&2; git status --short; git lfs ls-files -n; cat icon.png"
    );
    assert_eq!(project.sh(&check_out), "icon.png\nlogo.png\ndraft\n");
}

#[test]
fn no_stored_form_replaces_a_real_file() {
    let env = TestEnv::on(Backend::CHEAPEST);
    let attributes = "*.png filter=lfs\nvault filter=git-crypt\n*.note filter=rot13\n";
    let project = env.project("app", &[(".gitattributes", attributes)]);
    project.sh("git lfs install; git-crypt init
        git config filter.rot13.clean 'tr a-z n-za-m'; git config filter.rot13.smudge 'tr a-z n-za-m'
        save() { echo $1 | tee logo.png vault old.note edited.note plain; git add -A; git commit -qm $1; }
        save first; save second; rm -r .git/lfs/objects");
    project.dynocap(["clone", ".", "t"]).ok();

    env.sh("t", "git checkout HEAD~ -- .; echo more >> vault; echo edited > edited.note");
    let finished = env.dynocap(["finish", "t", "--json"]).ok();
    assert_eq!(finished.json()["changedPaths"], json!(2));
    assert!(finished.stderr().contains(r#""logo.png", "old.note", "vault""#), "{finished}");
    env.dynocap(["apply", "t"]).ok();
    let files = project.sh("cat logo.png vault old.note edited.note plain");
    assert_eq!(files, "second\nsecond\nsecond\nedited\nfirst\n");
}
