//! What the walk asks for, and what it leaves out.

use bstr::BString;

use crate::fixture::*;
use crate::random_tree::{Tree, write_tree};

#[test]
fn the_cost_follows_the_change() {
    let mut before: Tree =
        (0..200).map(|n| (format!("d{}/e/f{n}", n % 20).into(), file("same"))).collect();
    before.extend(tree([(".gitignore", file("node_modules/\n"))]));
    let mut after = before.clone();
    after.extend(tree([
        ("d1/e/f1", file("edited")),
        ("d2/e/f2", file("edited")),
        ("node_modules/a/index.js", file("")),
        (".git/index", file("")),
    ]));
    let fixture = Fixture::new(before);
    let mut guest = Guest::new(&fixture.before, &after);
    let export = fixture.export_from(&mut guest).unwrap();
    assert_eq!(guest.listed, [vec![""], vec!["d1", "d2"], vec!["d1/e", "d2/e"]]);
    assert_eq!(guest.read, ["d1/e/f1", "d2/e/f2"]);
    assert_eq!((export.ignored, export.git_touched), (1, true));
    assert!(!fixture.export(&fixture.before).git_touched);
}

#[test]
fn ignore_rules_are_the_edited_ones_and_spare_imported_files() {
    let mut fixture = Fixture::new(tree([
        (".gitignore", file("*.old\nbuild/\n")),
        ("build/tracked", file("1")),
        ("sub/.gitignore", file("*\n")),
        ("tracked.log", file("1")),
    ]));
    fixture.project.outer_ignore = "*.swp\n".into();
    let export = fixture.export(&tree([
        (".gitignore", file("*.log\nbuild/\n!keep.swp\n")),
        ("a.log", file("")),
        ("a.old", file("")),
        ("a.swp", file("")),
        ("build/.gitignore", file("!new\n")),
        ("build/new", file("")),
        ("build/tracked", file("2")),
        ("keep.swp", file("")),
        ("sub/new", file("")),
        ("tracked.log", file("2")),
    ]));
    let expected = [
        "modified .gitignore",
        "added a.old",
        "modified build/tracked",
        "added keep.swp",
        "deleted sub/.gitignore",
        "added sub/new",
        "modified tracked.log",
    ];
    assert_eq!(summary(&export), expected);
    assert_eq!(export.ignored, 4);
}

#[test]
fn new_files_are_those_that_git_would_add() {
    let rules = "\u{feff}/top\r\n*.{js,map}\n{x\ndoc/*.html\n**/gen/**\ndir/\n\\#hash\nspace\\ \n\
        trim  \n[a-c].o\n[open\n!b.o\n# comment\na/**/z\n";
    let names = "top|sub/top|a.js|a.{js,map}|{x|doc/a.html|doc/deep/a.html|sub/doc/a.html|x/gen/y|\
        dir/f|sub/dir|#hash|space |trim|a.o|b.o|sub/a.o|sub/c.o|[open|# comment|a/z|a/b/c/z|sub/local|\
        sub/deep/local";
    let mut after: Tree = names.split('|').map(|name| (name.into(), file(""))).collect();
    after.extend(tree([(".gitignore", file(rules)), ("sub/.gitignore", file("!a.o\n/local"))]));
    let fixture = Fixture::new(Tree::new());
    let checkout = fixture.directory();
    write_tree(&after, &checkout);
    let theirs = sh(&checkout, "git init -q && git ls-files -oz --exclude-standard");
    let ours: Vec<BString> = fixture.export(&after).changes.into_iter().map(|c| c.path).collect();
    assert_eq!(ours, theirs.split_terminator('\0').collect::<Vec<_>>());
}

#[test]
fn what_git_would_refuse_is_left_out() {
    let fixture = Fixture::new(tree([(".git/HEAD", file("1")), ("gone/.git/HEAD", file("1"))]));
    let after = tree([
        (".GIT/hooks/pre-commit", script("")),
        (".gitmodules", link("/etc/passwd")),
        ("a/.git", file("gitdir: /")),
        ("a/.git. /config", file("")),
        ("a/.g\u{200c}it/config", file("")),
        ("a/GIT~1/config", file("")),
        ("a/kept", file("")),
    ]);
    for complete in [false, true] {
        let mut guest = Guest::new(&fixture.before, &after);
        guest.complete = complete;
        assert_eq!(summary(&fixture.export_from(&mut guest).unwrap()), ["added a/kept"]);
        assert_eq!(guest.listed, [[""], ["a"]]);
    }
}
