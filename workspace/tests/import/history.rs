//! What each history mode lets into the guest.

use dynocap_workspace::import::{History, ImportOptions};

use crate::source::{REPOSITORY, Source, with_history};

/// Writes the text `in-<place>` to each place where a repository can store content.
const PLACES: &str = r#"
    mark() { echo "in-$1" > marker; git add marker; git commit -qm marked; }
    aside() { git checkout -q --detach main; mark "$1"; git update-ref "$2" HEAD; git checkout -q main; }
    mark ancestor; mark reflog; git reset -q --hard HEAD~; git rm -q marker; git commit -qm unmarked
    aside branch refs/heads/side; aside tag refs/tags/v1; aside remote refs/remotes/origin/main
    aside original refs/original/refs/heads/main; aside replacement "refs/replace/$(git rev-parse main~)"
    git notes add -m in-note; echo in-stash >> README; git stash -q
    git worktree add -q --detach ../other; (cd ../other; mark worktree)
    echo in-dangling | git hash-object -w --stdin
    echo in-index > staged; git add staged; echo overwritten > staged
"#;

#[test]
fn only_the_chosen_history_comes_in() {
    let places = [
        "ancestor",
        "index",
        "branch",
        "tag",
        "remote",
        "reflog",
        "original",
        "replacement",
        "note",
        "stash",
        "worktree",
        "dangling",
    ];
    for storage in ["", "git repack -qadk"] {
        let source = Source::new(&["git init -q", REPOSITORY, PLACES, storage]);
        for (history, kept) in [(History::Branches, 5), (History::Head, 2), (History::None, 0)] {
            let guest = source.import_with(&with_history(history));
            let found = places.into_iter().filter(|place| guest.holds(&format!("in-{place}")));
            assert_eq!(found.collect::<Vec<_>>(), places[..kept], "{history:?} {storage}");
            assert_eq!(guest.sh("! test -d .git || git fsck --unreachable"), "");
            assert_eq!(guest.imported.layer.get(b".git").unwrap().is_some(), kept > 0);
        }
    }
}

#[test]
fn a_pack_with_nothing_unwanted_is_copied_as_it_is() {
    let source = Source::new(&[
        "git init -q",
        REPOSITORY,
        "git gc -q; git commit -q --allow-empty -m loose",
    ]);
    let guest = source.import();
    let pack = source.sh("ls .git/objects/pack/*.pack | tr -d '\\n'");
    assert_eq!(guest.sh(&format!("cksum {pack}")), source.sh(&format!("cksum {pack}")));
    assert_eq!(guest.sh("git fsck; git rev-list --count HEAD"), "3\n");
    assert_eq!(source.sh("git rev-parse HEAD"), guest.imported.project.tips.join("\n") + "\n");
}

#[test]
fn an_excluded_tracked_file_is_neither_staged_nor_deleted() {
    let source = Source::new(&[
        "git init -q",
        REPOSITORY,
        "echo canary | tee docs/page docs/new; git add .",
    ]);
    let guest = source
        .import_with(&ImportOptions { exclude: vec!["./docs".into()], ..ImportOptions::default() });
    assert_eq!(guest.files(), ["README", "src/deep/file", "src/lib"]);
    assert!(!guest.holds("canary"));
    assert_eq!(guest.sh("git status --porcelain; git fsck"), "");
    assert!(guest.warnings().contains("history") && guest.warnings().contains("docs/page"));
}
