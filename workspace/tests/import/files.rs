//! Tests of which files are imported, and how.

use std::cell::Cell;
use std::fs::{self, File};

use bstr::{BString, ByteSlice};
use dynocap_layer::GUEST_UID;
use dynocap_workspace::import::{History, ImportError, ImportOptions, MAX_BYTES, Selection};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::source::{Guest, REPOSITORY, Source, with_history};

#[test]
fn links_modes_times_and_odd_names_arrive_as_they_are() {
    let source = Source::new(&[r#"
        git init -q; mkdir dir empty ../outside; echo canary > ../outside/file; echo x > dir/tool
        chmod 4750 dir/tool; touch -d @1234567890 dir/tool "$(printf 'a\377\nb')" ' -"'
        ln -s dir to-dir; ln -s nowhere dangling; ln -s "$PWD/../outside" absolute
        git add .; git commit -qm one; rm -r empty"#]);
    let guest = source.import_alike();
    let look =
        "find . -name .git -prune -o ! -type d ! -name committed -printf '%p %y %l %T@\\n' | sort";
    assert_eq!(guest.sh(look), source.sh(look));
    let meta = guest.imported.layer.get(b"dir/tool").unwrap().unwrap().meta;
    assert_eq!((meta.mode, meta.uid, meta.gid), (0o755, GUEST_UID, GUEST_UID));
    assert!(!guest.holds("canary"));
}

#[test]
fn tracked_files_beat_ignore_rules_and_a_link_is_no_directory() {
    let source = Source::new(&[
        "git init -q",
        REPOSITORY,
        "
        echo docs > .gitignore; touch docs/untracked local global; echo local >> .git/info/exclude
        mv src ../moved; ln -s ../moved src; rm README; mkdir README; touch README/inner",
    ]);
    let mut options = ImportOptions::default();
    options.git.global_ignore = b"global".into();
    let guest = source.import_with(&options);
    assert_eq!(guest.files(), [".gitignore", "README/inner", "docs/page", "src"]);
    assert_eq!(guest.sh("touch local global; git check-ignore local global"), "local\nglobal\n");
}

#[test]
fn ignore_rules_agree_with_git() {
    const NAMES: [&str; 9] = ["a", "b", "ab", "A", "a.c", "{a,b}", "a ", "#a", "!a"];
    const PARTS: [&str; 22] = [
        "a",
        "b",
        "a",
        "*",
        "*",
        "**",
        "?",
        "*.c",
        "a*",
        "*b",
        "[a-b]",
        "[!a/]*",
        "[[:upper:]]",
        "[]a]",
        "[a",
        "{a,b}",
        "a\\ ",
        "a ",
        "\\#a",
        "\\!a",
        "a?c",
        "\\",
    ];
    let source = Source::new(&["git init -q"]);
    let mut dirs = Vec::new();
    for dir in ["", "a/", "b/", "a/a/", "a/b/", "a/b/a/"] {
        fs::create_dir_all(source.dir.join(dir)).unwrap();
        dirs.push(source.dir.join(dir));
    }
    for path in dirs.iter().flat_map(|dir| NAMES.map(|name| dir.join(name))).filter(|p| !p.exists())
    {
        fs::write(path, "").unwrap();
    }
    let mut random = StdRng::seed_from_u64(1);
    for round in 0..100 {
        let mut texts = Vec::new();
        for dir in [&dirs[0], &dirs[1], &dirs[4]] {
            let mut text = String::new();
            for _ in 0..random.random_range(0..5) {
                let count = random.random_range(1..=3);
                let parts: Vec<_> =
                    (0..count).map(|_| *PARTS.choose(&mut random).unwrap()).collect();
                text += ["", "", "", "/", "!", "!/"].choose(&mut random).unwrap();
                text += &parts.join("/");
                text += ["\n", "\n", "\r\n", "/\n"].choose(&mut random).unwrap();
            }
            fs::write(dir.join(".gitignore"), &text).unwrap();
            texts.push(text);
        }
        // Importing a subdirectory tests the rewriting of its parents' rules.
        let dir = &dirs[[0, 1, 4][round % 3]];
        let listed = crate::source::sh(
            dir,
            "git check-ignore -q \"$PWD\" && echo ignored; git ls-files -zo --exclude-standard",
        );
        if listed.starts_with(b"ignored") {
            continue;
        }
        let selection = Selection::of(dir, &with_history(History::None)).unwrap();
        let mut paths: Vec<_> = selection
            .paths()
            .map(|path| [path, "\0".into()].map(|p| p.as_bytes()).concat())
            .collect();
        paths.sort();
        assert_eq!(BString::from(paths.concat()), listed, "{dir:?} {texts:#?}");
    }
}

/// Drops root's ability to read any file. Capabilities belong to a thread, so no other test is
/// affected.
#[cfg(target_os = "linux")]
fn obey_permissions() -> rustix::thread::CapabilitySets {
    use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
    let original = capabilities(None).unwrap();
    let mut sets = original;
    sets.effective -= CapabilitySet::DAC_OVERRIDE | CapabilitySet::DAC_READ_SEARCH;
    set_capabilities(None, sets).unwrap();
    original
}

#[test]
fn without_git_skipped_paths_and_secrets_are_named() {
    let source = Source::new(&["
        echo '*.log' > .gitignore; mkdir home locked .GIT; mkfifo pipe; touch a.log home/db .env .env.example
        touch id_ed25519 id_ed25519.pub big.iso locked/file sealed; chmod 0 locked sealed"]);
    #[cfg(target_os = "linux")]
    let original = obey_permissions();
    let (exclude, private) = (vec!["*.iso".into()], vec![source.dir.join("home")]);
    let guest = source.import_with(&ImportOptions { exclude, private, ..ImportOptions::default() });
    #[cfg(target_os = "linux")]
    rustix::thread::set_capabilities(None, original).unwrap();
    source.sh("chmod 700 locked");

    assert_eq!(guest.files(), [".env.example", ".gitignore", "id_ed25519.pub"]);
    let named: Vec<_> =
        guest.imported.warnings.iter().map(|line| line.split_once(": ").unwrap().1).collect();
    let expected = [
        r#"".env", "id_ed25519""#,
        r#""pipe""#,
        r#""locked""#,
        r#"".GIT""#,
        r#""home""#,
        r#""sealed""#,
    ];
    assert_eq!(named, expected);
}

#[test]
fn edits_during_the_import_are_taken_whole_or_left_out() {
    let source = Source::new(&["git init -q", REPOSITORY, "touch gone to-fifo to-link"]);
    let selection = Selection::of(&source.dir, &ImportOptions::default()).unwrap();
    source.sh("
        rm gone to-*; mkfifo to-fifo; ln -s README to-link; echo three >> README
        mkdir ../outside; echo canary > ../outside/page; rm -r docs; ln -s ../outside docs");
    let guest = Guest::of(selection);
    assert_eq!(guest.files(), ["README", "src/deep/file", "src/lib", "to-link"]);
    assert_eq!(guest.sh("git status --porcelain"), " M README\n D docs/page\n?? to-link\n");
    assert!(!guest.holds("canary"));
}

#[test]
fn a_file_that_changes_while_it_is_read_is_read_again() {
    let source = Source::new(&["echo old > file"]);
    // The import calls its cancellation callback before each read, so the callback makes the edits.
    for (edits, warned) in [(1, false), (usize::MAX, true)] {
        let made = Cell::new(0);
        let edit = || {
            if made.replace(made.get() + 1) < edits {
                fs::write(source.dir.join("file"), "new".repeat(made.get() + 1)).unwrap();
            }
            false
        };
        let selection = Selection::of(&source.dir, &ImportOptions::default()).unwrap();
        let imported =
            selection.write(&source.root.path().join("layer"), source.root.path(), &edit).unwrap();
        let content = imported.layer.read(&imported.layer.get(b"file").unwrap().unwrap());
        assert_eq!(imported.warnings.concat().contains("kept changing"), warned);
        assert!(warned || std::io::read_to_string(content).unwrap() == "newnew");
    }
}

#[test]
fn a_cancelled_import_leaves_nothing() {
    let source = Source::new(&["git init -q", REPOSITORY, "mkdir ../out"]);
    let out = source.root.path().join("out");
    let selection = Selection::of(&source.dir, &ImportOptions::default()).unwrap();
    let result = selection.write(&out.join("layer"), &out, &|| true);
    assert!(matches!(result, Err(ImportError::Cancelled)));
    assert_eq!(fs::read_dir(out).unwrap().count(), 0);
}

#[test]
fn bad_sources_are_refused() {
    let source = Source::new(&["
        touch file; mkdir huge; git init -q --bare bare; git init -q broken; echo x > broken/.git/index"]);
    File::create(source.dir.join("huge/file")).unwrap().set_len(MAX_BYTES + 1).unwrap();
    let refusal =
        |name| Selection::of(&source.dir.join(name), &ImportOptions::default()).unwrap_err();
    assert!(refusal("missing").is_not_found());
    assert!(matches!(refusal("file"), ImportError::NotADirectory(_)));
    assert!(matches!(refusal("bare"), ImportError::Bare(_)));
    assert!(matches!(refusal("broken"), ImportError::Index { .. }));
    assert!(matches!(refusal("huge"), ImportError::TooLarge));
    let options = ImportOptions { exclude: vec!["../x".into()], ..ImportOptions::default() };
    assert!(Selection::of(&source.dir, &options).unwrap_err().is_usage());
}

#[test]
fn a_full_disk_is_reported_as_such() {
    let source = Source::new(&["head -c 9000000 /dev/zero > file; ln -s /dev/full ../layer"]);
    let selection = Selection::of(&source.dir, &ImportOptions::default()).unwrap();
    let written = selection.write(&source.root.path().join("layer"), source.root.path(), &|| false);
    assert!(written.unwrap_err().recovery().contains("disk space"));
}
