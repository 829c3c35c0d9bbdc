//! What `clone` brings into a sandbox. `workspace/tests/import` has the many kinds of checkout.

use std::fs::{self, File};
use std::path::Path;

use dynocap_tests::process::Signal;
use dynocap_tests::{Backend, TestEnv, wait_until};
use serde_json::json;

const STATUS: &str = "git --no-optional-locks status --porcelain --branch -uall";

#[test]
fn a_messy_checkout_looks_the_same_in_a_vm() {
    let env = TestEnv::new();
    env.project("library", &[("code", "library\n")]);
    let project = env.project("app", &[(".gitignore", "*.log\n"), ("edited", "one\n")]);
    project.write_executable("run.sh", "#!/bin/sh\necho ran\n");
    project.sh(r#"
        git config --global core.autocrlf true; printf 'a\r\nb\r\n' > dos.txt
        echo '*.bin filter=lfs' > .gitattributes; head -c 300000 /dev/urandom > model.bin
        mkdir many; (cd many; touch $(seq 400) '!first' "$(printf 'caf\351')")
        ln -s many to-dir; ln -s nowhere dangling; ln -s /etc/passwd absolute
        git -c protocol.file.allow=always submodule add -q ../library vendor
        git add -A; git commit -qm More
        echo two >> edited; git add edited; echo three >> edited; rm many/7
        echo new > untracked; echo KEY=1 > .env; touch ignored.log; mkfifo pipe"#);
    let status = project.sh(STATUS);

    let cloned = project.dynocap(["clone", ".", "t", "--json", "--include", ".env"]).ok();
    assert!(cloned.stderr().contains("\"pipe\""), "{cloned}");
    let revision = env.dynocap(["inspect", "t", "--json"]).json()["sourceRevision"].take();
    assert_eq!(revision, project.git(["rev-parse", "--short=7", "HEAD"]).trim());

    let look = format!(
        "{STATUS}; git log --format=%H; ./run.sh; readlink to-dir dangling absolute; cat vendor/code
         cksum dos.txt model.bin many/caf*; stat -c %Y edited; ls many | wc -l; git diff"
    );
    assert_eq!(env.sh("t", &look), project.sh(&look));
    assert_eq!(env.dynocap(["diff", "t"]).ok().stdout(), "");
    let commit =
        "test ! -e ignored.log; git commit -qm Inside; git fsck; git log -1 --format='%an %ae'";
    assert_eq!(env.sh("t", commit), "Test test@example.com\n");
    env.dynocap(["exec", "t", "--user", "root", "--", "git", "log", "-1"]).ok();
    assert_eq!(project.sh(STATUS), status);
}

#[test]
fn each_history_mode_brings_its_objects_and_no_others() {
    let env = TestEnv::on(Backend::CHEAPEST);
    let project = env.project("app", &[("file", "in-ancestor\n")]);
    project.sh("
        mark() { echo in-$1 > file; git commit -qam Mark; }
        git checkout -qb side; mark branch; git checkout -q main
        mark reflog; git reset -q --hard HEAD~; echo now > file; git commit -qam Now
        echo in-stash > file; git stash -q; echo in-dangling | git hash-object -w --stdin
        git repack -qadk");
    let search =
        "{ test ! -e .git || git cat-file --batch-all-objects --batch; } | grep -a ^in- | sort";
    for (mode, found) in
        [("branches", "in-ancestor\nin-branch\n"), ("head", "in-ancestor\n"), ("none", "")]
    {
        project.dynocap(["clone", ".", mode, "--history", mode]).ok();
        assert_eq!(env.sh(mode, search), found);
    }
    assert_eq!(env.sh("none", "ls -A"), "file\n");
}

#[test]
fn commits_made_in_a_subdirectory_can_be_taken_home() {
    let env = TestEnv::on(Backend::CHEAPEST);
    let project = env.project("app", &[("web/page", "one\n"), ("api/code", "")]);
    for name in ["idle", "t"] {
        project.dynocap(["clone", "web", name]).ok();
    }
    env.sh("idle", "git branch other");
    assert_eq!(env.dynocap(["finish", "idle", "--json"]).json()["bundle"], json!(null));

    env.sh("t", "echo two >> page; git commit -qam Inside");
    let finished = env.dynocap(["finish", "t", "--json"]).json();
    project.git(["fetch", "-q", finished["bundle"].as_str().unwrap(), "main"]);
    project.git(["cherry-pick", "-Xsubtree=web", "FETCH_HEAD"]);
    assert_eq!(project.read("web/page"), "one\ntwo\n");
}

#[test]
fn a_dry_run_lists_what_a_clone_brings() {
    let env = TestEnv::with_home(Backend::Namespace, "app/state");
    let project =
        env.directory("app", &[("src/a", ""), ("data/big", ""), ("b.iso", ""), (".env", "")]);
    let exclude = ["--exclude", "/data/", "--exclude", "*.iso"];

    let listed = project.dynocap(["clone", ".", "--dry-run", "--json"]).args(exclude).ok();
    assert_eq!(listed.json()["paths"], json!(["src/a"]));
    assert!(
        listed.stderr().contains("\".env\"") && listed.stderr().contains("\"state\""),
        "{listed}"
    );
    assert_eq!(env.dynocap(["ls", "--json"]).json(), json!([]));

    project.dynocap(["clone", ".", "t"]).args(exclude).ok();
    assert_eq!(env.sh("t", "find . -type f | sort"), "./src/a\n");
    project.dynocap(["clone", ".", "u", "--exclude", "../a"]).run().assert_fails(2, "../a");
    project.dynocap(["clone", "missing", "u", "--json"]).run().assert_json_error("not_found");
}

#[test]
fn a_result_never_replaces_a_file_that_was_left_out() {
    let env = TestEnv::on(Backend::CHEAPEST);
    let project = env.project("app", &[(".gitignore", ".env.local\n"), ("config/app", "")]);
    let left_out = [".env", ".env.local", "config/master.key", "prod.env", "notes"];
    left_out.iter().chain([&".env.test"]).for_each(|path| project.write(path, "mine\n"));
    // The path to include is written as a shell would complete it.
    let clone = ["clone", "app", "t", "--exclude", "notes", "--include", "app/.env.test"];
    let cloned = env.dynocap(clone).dir(env.root()).ok();
    assert!(cloned.stderr().contains(r#": ".env", ".env.local", "config/master.key", "prod.env""#));
    assert_eq!(env.sh("t", "grep -rl mine ."), "./.env.test\n");

    env.sh(
        "t",
        "rm -r config; mkdir prod.env; echo guest | tee .env .env.local config notes prod.env/a work
        git add -f .env.local",
    );
    assert!(env.dynocap(["diff", "t"]).ok().stderr().contains("files: .env, .env.local, config"));
    let finished = env.dynocap(["finish", "t", "--json"]).ok();
    let named = r#"".env", ".env.local", "config", "notes", "prod.env/a""#;
    assert!(finished.stderr().contains(named), "{finished}");
    let result = finished.json();
    let kept = Path::new(result["resultDirectory"].as_str().unwrap()).join("left-out/.env");
    assert_eq!(fs::read_to_string(kept).unwrap(), "guest\n");
    // The result holds that file, so a repeated finish may ask to keep it.
    env.dynocap(["finish", "t", "--keep", ".env"]).ok();

    project.git(["apply", "--check", result["patch"].as_str().unwrap()]);
    env.dynocap(["apply", "t"]).ok();
    assert_eq!(left_out.map(|path| project.read(path)), ["mine\n"; 5]);
    assert_eq!(project.sh("cat work; ls config"), "guest\nmaster.key\n");
    project.dynocap(["clone", ".", "u", "--include", ".evn"]).run().assert_fails(2, ".evn");
}

#[test]
fn an_interrupted_clone_leaves_nothing() {
    let env = TestEnv::on(Backend::CHEAPEST);
    let project = env.project("app", &[("file", "")]);
    File::create(project.path().join("huge")).unwrap().set_len(16 << 30).unwrap();
    let files = |options: &[&str]| {
        let find = env.command("find").args([env.home().join("tmp"), env.home().join("tasks")]);
        find.args(["-mindepth", "1"]).args(options).run().stdout()
    };
    for signal in [Signal::INT, Signal::KILL] {
        let mut clone = project.dynocap(["clone", ".", "t"]).spawn();
        wait_until("the copy to begin", || {
            !clone.is_running() || !files(&["-size", "+2M"]).is_empty()
        });
        clone.signal(signal);
        assert_eq!(clone.wait().code, 128 + signal.as_raw());
        wait_until("the daemon to clean up", || files(&[]).is_empty());
        assert_eq!(env.dynocap(["ls", "--json"]).json(), json!([]));
    }
    fs::remove_file(project.path().join("huge")).unwrap();
    project.dynocap(["clone", ".", "t"]).ok();
}
