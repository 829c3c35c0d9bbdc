//! `dynocap apply`.

use dynocap_tests::TestEnv;
use serde_json::json;

#[test]
fn apply_asks_merges_and_is_all_or_nothing() {
    let env = TestEnv::new();
    let files = [("list", "1\n2\n3\n4\n5\n"), ("src/old", "old\n")];
    let project = env.project("app", &files);
    project.dynocap(["clone", ".", "t"]).ok();
    env.sh("t", "echo 6 >> list; mv src lib; mkdir .husky; echo true > .husky/pre-commit");
    env.dynocap(["apply", "t"]).run().assert_fails(1, "dynocap finish t");
    env.dynocap(["finish", "t"]).ok();
    let is_unchanged = || project.git(["status", "--porcelain"]).is_empty();

    let error =
        env.dynocap(["apply", "t", "--json"]).run().assert_json_error("confirmation_required");
    assert!(error["message"].as_str().unwrap().contains(".husky/pre-commit"), "{error}");
    let mut declined = env.dynocap(["apply", "t"]).on_terminal();
    declined.expect("Git hooks run on commit");
    declined.expect("[y/N]");
    declined.send("\r");
    assert_eq!(declined.wait(), 1);
    assert!(is_unchanged());
    env.dynocap(["apply", "t", "nowhere", "-y", "--json"]).run().assert_json_error("not_found");

    let outside = env.directory("outside", &[]);
    project.write("list", "1\n2\n3\n4\n5\nmine\n");
    project.symlink("lib", outside.path());
    project.commit("Get in the way");
    let error = env.dynocap(["apply", "t", "--yes", "--json"]).run().assert_json_error("conflict");
    let message = error["message"].as_str().unwrap();
    assert!(message.contains("\"list\"") && message.contains("\"lib/old\""), "{message}");
    assert!(is_unchanged());
    assert_eq!(outside.sh("ls -A"), "");

    project.sh("rm lib");
    project.write("list", "mine\n1\n2\n3\n4\n5\n");
    let mut accepted = env.dynocap(["apply", "t"]).on_terminal();
    accepted.expect("[y/N]");
    accepted.send("y\r");
    accepted.expect("merged with your edits: list");
    assert_eq!(accepted.wait(), 0);
    assert_eq!(
        project.sh("cat list lib/old; ls -A"),
        "mine\n1\n2\n3\n4\n5\n6\nold\n.git\n.husky\nlib\nlist\n"
    );
    assert!(env.dynocap(["apply", "t", "--yes"]).ok().stdout().contains("up to date"));

    // The baseline outlives the daemon, and DIR counts from the client's directory.
    env.dynocap(["daemon", "--stop"]).ok();
    let other = env.directory("other", &files);
    let applied = other.dynocap(["apply", "t", ".", "--yes", "--json"]).json();
    assert_eq!(applied, json!({"changedPaths": 3, "directory": other.path(), "mergedPaths": []}));
    assert_eq!(other.read("list"), "1\n2\n3\n4\n5\n6\n");
}
