//! `cp`, in both directions.

use dynocap_tests::process::Signal;
use dynocap_tests::{Backend, wait_until};

use crate::exec::task;

const LIST: &str = "find . -mindepth 1 | sort; cat deep/er/big | cksum; readlink link; ./run";

#[test]
fn files_and_trees_go_in_and_come_out() {
    let env = task(Backend::Vm);
    let here = env.directory("here", &[("tree/deep/a: b", "text\n"), ("single", "one\n")]);
    here.write("tree/deep/er/big", (0..2_000_000_u32).map(|n| n as u8).collect::<Vec<_>>());
    here.write_executable("tree/run", "#!/bin/sh\necho ran\n");
    here.symlink("tree/link", "/no/such/file");
    let cp = |source: &str, destination: &str| here.dynocap(["cp", source, destination]).run();
    let copied = |source, destination| {
        let outcome = cp(source, destination);
        assert!(outcome.code == 0 && outcome.stdout.is_empty(), "{outcome}");
        outcome.stderr()
    };
    let original = here.sh(&format!("cd tree; {LIST}"));

    copied("tree", "t:src");
    copied("tree/", "t:/tmp/renamed");
    copied("tree/deep/.", "t:/tmp");
    copied("single", "t:");
    copied("single", "t:src/a");
    assert_eq!(env.sh("t", &format!("cd src/tree; {LIST}")), original);
    assert_eq!(env.sh("t", &format!("cd /tmp/renamed; {LIST}")), original);
    assert_eq!(
        env.sh("t", "cat single src/a /tmp/a:*; stat -c %U single"),
        "one\none\ntext\ndev\n"
    );

    copied("t:src/tree", "back");
    copied("t:/tmp/renamed/", "back/deep");
    assert_eq!(here.sh(&format!("cd back/deep/renamed; {LIST}")), original);
    assert_eq!(here.sh(&format!("cd back; rm -r deep/renamed; {LIST}")), original);
    env.sh("t", "echo two > single");
    copied("t:single", ".");
    assert_eq!(here.read("single"), "two\n");

    assert!(copied("t:.", "whole").contains("Left out 1 `.git` path"));
    assert_eq!(here.sh("ls -A whole"), "single\nsrc\n");

    cp("missing", "t:").assert_fails(1, "missing");
    cp("t:missing", "single").assert_fails(1, "missing");
    cp("single", "t:/no/such/place").assert_fails(1, "/no/such");
    cp("t:single", "no/such/place").assert_fails(1, "no/such/place");
    cp("t:single", "nowhere/").assert_fails(1, "no such directory");
    cp("tree/deep/er/.", "t:nowhere").assert_fails(1, "nowhere");
    cp("/dev/null", "t:").assert_fails(2, "not a file or a directory");
    cp("t:src", "single").assert_fails(1, "not a directory");
    cp("t:src/tree/link", ".").assert_fails(1, "/no/such/file");
    cp("single", "nobody:").assert_fails(1, "dynocap ls");

    // An interrupted copy leaves neither half a file nor a temporary one.
    env.sh("t", "truncate -s 10G /tmp/huge");
    let mut endless = here.dynocap(["cp", "t:/tmp/huge", "single"]).spawn();
    wait_until("the copy to begin", || here.sh("ls -A").contains(".dynocap-cp"));
    endless.signal(Signal::INT);
    assert_eq!(endless.wait().code, 130);
    assert_eq!(here.sh("cat single; ls -A"), "two\nback\nsingle\ntree\nwhole\n");
}

#[test]
fn no_repository_comes_out() {
    let env = task(Backend::CHEAPEST);
    let here = env.project("here", &[("file", "")]);
    let settings = here.read(".git/config");
    env.sh("t", "git config core.fsmonitor 'touch ran'; cp -r .git store");

    here.dynocap(["cp", "t:.git", "."]).run().assert_fails(1, "is a Git directory");
    assert_eq!(here.read(".git/config"), settings);
    for source in ["t:.git", "t:store"] {
        let warning = here.dynocap(["cp", source, "out"]).ok().stderr();
        assert!(warning.contains("Left out 1 `HEAD` file"), "{warning}");
        assert_eq!(here.sh("git -C out config core.fsmonitor || rm -r out"), "");
    }
}
