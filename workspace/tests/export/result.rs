//! The files of a result.

use std::fs;

use dynocap_workspace::export::read_sensitive;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::fixture::*;
use crate::random_tree::read_tree;

#[test]
fn a_compiled_program_is_sensitive_under_any_name() {
    let program = fs::read("/bin/sh").unwrap();
    let export = Fixture::new(tree([])).export(&tree([
        ("logo.png", file(&program[..4096])),
        ("cache", file(b"\xf3\r\r\n\0\0\0\0bytecode")),
        ("notes.txt", file("MZ is how a Windows program starts.\n")),
        ("photo.png", file(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")),
    ]));
    let sensitive = export.sensitive();
    assert_eq!(sensitive.iter().map(|it| &it.path).collect::<Vec<_>>(), ["cache", "logo.png"]);
    assert!(sensitive.iter().all(|it| it.reason.contains("compiled code")));
}

#[test]
fn the_files_of_a_result_hold_no_repository() {
    let fixture = Fixture::new(tree([]));
    let result = fixture.result(&tree([
        (".hg/hgrc", file("[hooks]\n")),
        ("bare/HEAD", file("ref: refs/heads/main\n")),
        ("bare/objects/a", file("")),
        ("bare/refs/a", file("")),
        ("plain/HEAD", file("")),
    ]));
    let stored = sh(&result, "cd files; find . -type f | sort");
    assert_eq!(stored, "./bare/objects/a\n./bare/refs/a\n./plain/HEAD\n");
    let review = fs::read_to_string(result.join("review.txt")).unwrap();
    assert!(review.contains("make a repository:\n  .hg/hgrc\n  bare/HEAD\n"), "{review}");
}

#[test]
fn a_result_describes_each_change() {
    let fixture = Fixture::new(tree([
        ("Makefile", file("all:\n")),
        ("gone", file("x")),
        ("kept.sh", script("1")),
        ("run.sh", file("true\n")),
    ]));
    let mut after = tree([
        ("innocent", file("all:\n")),
        ("kept.sh", script("\x1b]0;title\x07\u{202e}caf\u{e9}")),
        ("out", link("/etc")),
        ("run.sh", script("true\n")),
    ]);
    after.insert(b".husky/\xff\n".into(), file(b"\0"));
    let export = fixture.export(&after);
    export.write_result().unwrap();
    let result = export.patch_path().parent().unwrap().to_owned();
    assert_eq!(sh(&result, "ls -A"), "changes.json\nchanges.patch\nfiles\nreview.txt\n");

    let sha = |content: &str| hex::encode(Sha256::digest(content));
    let expected = json!([
        {"path": ".husky/\u{fffd}\n", "pathHex": "2e6875736b792fff0a", "kind": "added",
         "afterSha256": sha("\0"), "mode": 420, "sensitive": "Git hooks run on commit"},
        {"path": "gone", "kind": "deleted", "beforeSha256": sha("x")},
        {"path": "innocent", "kind": "renamed", "from": "Makefile", "beforeSha256": sha("all:\n"),
         "afterSha256": sha("all:\n"), "mode": 420, "sensitive": "Builds and tests run this script"},
        {"path": "kept.sh", "kind": "modified", "beforeSha256": sha("1"),
         "afterSha256": sha("\x1b]0;title\x07\u{202e}caf\u{e9}"), "mode": 493},
        {"path": "out", "kind": "added", "afterSha256": "link:/etc", "symlink": "/etc",
         "sensitive": "A symlink can point outside the project"},
        {"path": "run.sh", "kind": "modified", "beforeSha256": sha("true\n"),
         "afterSha256": sha("true\n"), "mode": 493, "sensitive": "The file becomes executable"},
    ]);
    let records = fs::read(result.join("changes.json")).unwrap();
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&records).unwrap(), expected);
    assert_eq!(read_sensitive(&result).unwrap(), export.sensitive());

    after.insert("out".into(), file("/etc"));
    assert_eq!(read_tree(&result.join("files")), after);

    let review = fs::read_to_string(result.join("review.txt")).unwrap();
    assert!(
        review.starts_with("Sensitive paths: 4\n  added     .husky/\\xff\\n: Git hooks"),
        "{review}"
    );
    assert!(review.contains("\n+\\u{1b}]0;title\\u{7}\\u{202e}caf\u{e9}\n"), "{review}");
    assert!(review.contains("Makefile -> innocent") && !review.contains("literal"), "{review}");
}

#[test]
fn a_patch_that_git_would_refuse_for_its_size_gets_a_warning() {
    let fixture = Fixture::new(tree([]));
    let export = fixture.export(&tree([]));
    assert!(export.warnings().unwrap().is_empty());
    fs::File::create(export.patch_path()).unwrap().set_len(1023 << 20).unwrap();
    assert!(export.warnings().unwrap()[0].contains("dynocap apply"));
}

#[test]
fn an_empty_result_is_whole() {
    let fixture = Fixture::new(tree([("a", file(""))]));
    let result = fixture.result(&fixture.before);
    assert_eq!(sh(&result, "cat changes.json changes.patch; ls files"), "[]\n");
}
