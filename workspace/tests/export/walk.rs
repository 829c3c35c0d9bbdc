//! What the walk asks for, and what it leaves out.

use bstr::BString;
use dynocap_workspace::export::{ExportError, Keep, Limits, Refusal, export_with};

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
    assert_eq!(export.ignored, ["node_modules/"]);
    assert!(export.git_touched);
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
    assert_eq!(export.ignored, ["a.log", "a.swp", "build/.gitignore", "build/new"]);
}

#[test]
fn keep_takes_the_ignored_paths_that_it_matches_and_the_rest_are_named() {
    let fixture = Fixture::new(tree([(".gitignore", file("out/\nnode_modules/\n*.log\n"))]));
    let mut after = fixture.before.clone();
    let new = ["a.log", "node_modules/x/index.js", "out/a.csv", "out/deep/b.csv", "out/tmp/c.o"];
    after.extend(new.map(|path| (path.into(), file(path))));
    let keeping = |patterns: &[&str]| {
        let keep = Keep::new(&Vec::from_iter(patterns.iter().map(|it| it.to_string())));
        let (mut guest, into) = (Guest::new(&fixture.before, &after), fixture.directory());
        let (baseline, project) = (&fixture.baseline, &fixture.project);
        export_with(
            Limits::DEFAULT,
            Default::default(),
            &keep,
            baseline,
            project,
            &mut guest,
            &into,
        )
        .map(|export| {
            let kept: Vec<_> = export.changes.iter().map(|it| it.path.to_string()).collect();
            let searched_modules = guest.listed.concat().contains(&"node_modules".into());
            (kept.join(" "), bstr::join(" ", &export.ignored), searched_modules)
        })
    };
    let whole = "out/a.csv out/deep/b.csv out/tmp/c.o";
    for (patterns, kept, ignored, searched_modules) in [
        (&["*.csv"][..], "out/a.csv out/deep/b.csv", "a.log node_modules/ out/tmp/", true),
        (&["out/*.csv"], "out/a.csv", "a.log node_modules/ out/deep/ out/tmp/", false),
        (&["./out/"], whole, "a.log node_modules/", false),
        (&["out/**"], whole, "a.log node_modules/", false),
        (
            &["/workspace/a.log", "/out/tmp"],
            "a.log out/tmp/c.o",
            "node_modules/ out/a.csv out/deep/",
            false,
        ),
    ] {
        let expected = (kept.to_owned(), ignored.as_bytes().to_vec(), searched_modules);
        assert_eq!(keeping(patterns).unwrap(), expected, "{patterns:?}");
    }
    for mistyped in ["*.cvs", "../out", "", "!out"] {
        let error = keeping(&["a.log", mistyped]).unwrap_err();
        assert!(matches!(&error, ExportError::NothingToKeep(it) if it == mistyped), "{error}");
    }
}

#[test]
fn new_files_are_those_that_git_would_add() {
    let rules = "\u{feff}/top\r\n*.{js,map}\n{x\ndoc/*.html\n**/gen/**\ndir/\n\\#hash\nspace\\ \n\
        trim  \n[a-c].o\n[open\n!b.o\n# comment\na/**/z\nn[[:digit:]]\nm[[:x[:y]\nk[[:alpha:][:digit:]]\n";
    let names = "top|sub/top|a.js|a.{js,map}|{x|doc/a.html|doc/deep/a.html|sub/doc/a.html|x/gen/y|\
        dir/f|sub/dir|#hash|space |trim|a.o|b.o|sub/a.o|sub/c.o|[open|# comment|a/z|a/b/c/z|sub/local|\
        sub/deep/local|n1|nx|m:|mz|k1|k-";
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
fn ignore_rules_match_bytes_that_are_not_utf8() {
    let mut after = tree([(".gitignore", file(b"caf\xe9\n"))]);
    after.extend([b"caf\xe8", b"caf\xe9"].map(|name| (BString::from(&name[..]), file(""))));
    assert_eq!(Fixture::new(Tree::new()).export(&after).ignored, [BString::from(&b"caf\xe9"[..])]);
}

#[test]
fn the_work_of_matching_ignore_rules_is_limited() {
    let fixture = Fixture::new(Tree::new());
    let export = |rules: &str| {
        let mut after: Tree = (0..10).map(|n| (format!("{n:a>200}").into(), file(""))).collect();
        after.insert(".gitignore".into(), file(rules));
        export_with(
            Limits { ignore_steps: 20_000, ..Limits::DEFAULT },
            Default::default(),
            &Keep::default(),
            &fixture.baseline,
            &fixture.project,
            &mut Guest::new(&fixture.before, &after),
            &fixture.directory(),
        )
    };
    assert_eq!(export(&"*.log\n".repeat(1000)).unwrap().changes.len(), 11);
    let many_rules = "*.log\n".repeat(2000);
    let many_retries = format!("*{}b*", "a".repeat(100));
    let many_stars = format!("?{}b*", "*".repeat(30_000));
    let long_set = format!("[{}x]", "[:".repeat(1 << 20));
    for rules in [many_rules, many_retries, many_stars, long_set] {
        let error = export(&rules).err().unwrap();
        assert!(matches!(error, ExportError::Refused(Refusal::IgnoreRules(_))), "{error}");
    }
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
