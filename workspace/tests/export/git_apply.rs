//! The real `git apply` turns the baseline into the edited tree.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use dynocap_workspace::Project;
use dynocap_workspace::export::{Export, apply_command};
use rand::prelude::*;

use crate::fixture::*;
use crate::random_tree::{Case, read_tree, write_tree};

fn git_apply(export: &Export, options: &str, directory: &Path) {
    sh(directory, &format!("git apply --allow-empty {options} {}", export.patch_path().display()));
}

#[test]
fn random_edits_arrive_exactly() {
    for seed in seeds() {
        let case = Case::new(seed);
        let fixture = Fixture::new(case.before);
        let mut guest = Guest::new(&fixture.before, &case.after);
        guest.complete = seed % 3 == 0;
        let export = fixture.export_from(&mut guest).unwrap();
        let checkout = fixture.checkout();
        git_apply(&export, "", &checkout);
        assert_eq!(read_tree(&checkout), case.after);
    }
}

#[test]
fn a_case_s_script_makes_its_edits() {
    for seed in 0..10 {
        let case = Case::new(seed);
        let fixture = Fixture::new(case.before);
        let (checkout, script) = (fixture.checkout(), fixture.directory().join("edit"));
        fs::write(&script, case.script).unwrap();
        sh(&checkout, &format!("bash {}", script.display()));
        assert_eq!(read_tree(&checkout), case.after, "seed {seed}");
    }
}

#[test]
fn a_text_patch_is_the_one_that_git_writes() {
    let code = format!("fn main() {{\n{}", numbered_lines(9).replace("line", "  line"));
    let fixture = Fixture::new(tree([
        ("gone", file("x")),
        ("main.rs", file(&code)),
        ("my notes", file("a\n")),
        ("old/name", file("moved\n")),
        ("run", file("")),
        ("type", file("file\n")),
    ]));
    let after = tree([
        ("caf\u{e9}", file("")),
        ("main.rs", file(code.replace("line 8", "edited"))),
        ("my notes", script("a\nb")),
        ("new/name", file("moved\n")),
        ("run", script("")),
        ("type", link("target")),
    ]);
    let checkout = fixture.checkout();
    sh(&checkout, "git init -q && git add . && git write-tree > .git/tree && rm -r ./*");
    write_tree(&after, &checkout);
    let theirs = sh(&checkout, "git add . && git diff --cached -M $(cat .git/tree)");
    assert_eq!(patch_text(&fixture.export(&after)), theirs);
}

#[test]
fn an_edited_file_is_still_a_rename() {
    let text = numbered_lines(40);
    let fixture = Fixture::new(tree([("a", file(&text)), ("unlike", file("one\nshared\n"))]));
    let after =
        tree([("b", file(text.replace("line 7\n", ""))), ("c", file("something else\nshared\n"))]);
    assert_eq!(summary(&fixture.export(&after)), ["renamed b", "added c", "deleted unlike"]);
}

#[test]
fn a_large_file_edited_in_place_makes_a_small_patch() {
    let mut content = vec![0; 17 << 20];
    StdRng::seed_from_u64(1).fill_bytes(&mut content[..1 << 20]);
    let fixture = Fixture::new(tree([("disk.img", file(&content))]));
    content[500_000] ^= 1;
    content.extend(b"appended");
    let after = tree([("disk.img", file(content))]);
    let (export, checkout) = (fixture.export(&after), fixture.checkout());
    assert!(patch_text(&export).len() < 10_000);
    git_apply(&export, "", &checkout);
    assert!(read_tree(&checkout) == after);
}

#[test]
fn a_binary_change_can_be_reversed() {
    let fixture = Fixture::new(tree([("my logo.png", file(b"\0old")), ("gone", file(b"\0"))]));
    let export = fixture.export(&tree([("my logo.png", file(b"\0new"))]));
    let checkout = fixture.checkout();
    git_apply(&export, "", &checkout);
    git_apply(&export, "-R", &checkout);
    assert_eq!(read_tree(&checkout), fixture.before);
}

#[test]
fn plain_git_apply_keeps_carriage_returns() {
    let dos = numbered_lines(20).replace('\n', "\r\n");
    let mixed = format!("dos\r\n{}", numbered_lines(20));
    for (setup, text) in [
        ("git config core.autocrlf true", &dos),
        ("echo '*.txt text eol=crlf' > .git/info/attributes", &dos),
        ("echo '* text=auto' > .git/info/attributes", &mixed),
    ] {
        let fixture = Fixture::new(tree([("a.txt", file(text))]));
        let after = tree([("a.txt", file(text.replace("line 15", "edited")))]);
        let checkout = fixture.checkout();
        sh(&checkout, &format!("git init -q && {setup}"));
        git_apply(&fixture.export(&after), "", &checkout);
        assert_eq!(read_tree(&checkout), after, "{setup}");
    }
}

#[test]
fn the_apply_command_is_exact_in_every_kind_of_checkout() {
    for kind in 0..8 {
        let (sha256_objects, converts_content) = (kind & 1 != 0, kind & 2 != 0);
        let prefix = if kind & 4 != 0 { "it's a/sub dir/" } else { "" };
        let attributes = if converts_content { "*.txt eol=crlf\n*.bin filter=upper\n" } else { "" };
        let mut fixture = Fixture::new(tree([
            (".gitattributes", file(attributes)),
            ("a.bin", file(b"\0old")),
            ("a.txt", file("dos\r\n")),
            ("moved", file("unix\n")),
        ]));
        fixture.project = Project {
            prefix: prefix.into(),
            sha256_objects,
            converts_content,
            ..Project::default()
        };
        let after = tree([
            (".gitattributes", file(attributes)),
            ("a.bin", file(b"\0new")),
            ("a.txt", file("dos\r\nunix\n")),
            ("sub/moved", script("unix\n")),
        ]);
        let (export, repository) = (fixture.export(&after), fixture.directory());
        let format = if sha256_objects { "sha256" } else { "sha1" };
        let setup = format!(
            "git init -q --object-format={format} && git config core.autocrlf {converts_content} \
             && git config filter.upper.clean 'tr a-z A-Z'"
        );
        sh(&repository, &setup);
        let source = repository.join(prefix);
        write_tree(&fixture.before, &source);
        let patch = fixture.directory().join(std::ffi::OsStr::from_bytes(b"%s $x '\xff\n.patch"));
        fs::copy(export.patch_path(), &patch).unwrap();
        sh(&source, &apply_command(&patch, &fixture.project, false));
        assert_eq!(read_tree(&source), after, "{:?}", fixture.project);

        let empty = fixture.export(&fixture.before);
        assert_eq!(patch_text(&empty), "");
        sh(&source, &apply_command(&empty.patch_path(), &fixture.project, true));
    }
}

#[test]
fn the_ordinary_apply_command_has_the_published_form() {
    assert_eq!(
        apply_command(Path::new("/r/changes.patch"), &Project::default(), false),
        "git apply --check '/r/changes.patch' && git apply '/r/changes.patch'"
    );
}
