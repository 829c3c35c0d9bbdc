//! Archives from clients.

use dynocap_workspace::import::{ImportError, ImportOptions, Selection, unpack_upload};

use crate::filters::LFS;
use crate::source::{EDITS, Guest, REPOSITORY, STATUS, Source};

/// Unpacks the upload inside the source, as happens when a daemon's home lies in a checkout.
fn upload(source: &Source, archive: &[u8]) -> Result<Guest, ImportError> {
    let into = tempfile::tempdir_in(&source.dir).unwrap();
    unpack_upload(archive, into.path())?;
    Selection::of(into.path(), &ImportOptions::default()).map(Guest::of)
}

#[test]
fn an_uploaded_checkout_keeps_its_history_and_state() {
    for init in ["git init -q", "git init -q --ref-format=reftable --object-format=sha256"] {
        let extras = "git gc -q; ln -s /etc link; ln docs/page hard; chmod +x docs/page";
        let source = Source::new(&[init, REPOSITORY, extras, EDITS]);
        let guest = upload(&source, &source.sh("tar -cf - .")).unwrap();
        let look = format!("{STATUS}; git log; readlink link; cat hard; git diff");
        assert_eq!(guest.sh(&look), source.sh(&look));
    }
}

#[test]
fn an_upload_keeps_its_lfs_objects_and_loses_its_secrets() {
    let source = Source::new(&[LFS, "echo hunter2 > .env"]);
    let guest = upload(&source, &source.sh("tar -cf - .")).unwrap();
    assert_eq!(guest.sh("git status --short; git checkout -q side; cat art/logo.png"), "branch\0");
    assert!(!guest.holds("hunter2") && guest.warnings().contains("\".env\""));
}

#[test]
fn an_upload_cannot_borrow_from_the_host() {
    for trick in [
        "",
        "echo \"gitdir: $host\" > .git",
        "ln -s \"$host\" .git",
        "git init -q; echo \"$host\" > .git/commondir",
        "git init -q; echo \"$host/objects\" > .git/objects/info/alternates; cp -r \"$host/refs\" .git",
        "git init -q; rm -r .git/objects; ln -s \"$host/objects\" .git; cp -r \"$host/refs\" .git",
        "git init -q; git config include.path \"$host/config\"",
        "git init -q; git config core.excludesFile \"$host/config\"",
    ] {
        let host = "git init -q; git config user.name canary; git commit -q --allow-empty -m canary
            echo '#canary' >> .git/config; host=$PWD/.git; mkdir ../upload; cd ../upload; touch file";
        let source = Source::new(&[host, trick]);
        let guest = upload(&source, &source.sh("tar -cf - -C ../upload .")).unwrap();
        assert_eq!(guest.files(), ["file"]);
        assert!(!guest.holds("canary"), "{trick}");
        assert_eq!(guest.imported.project.prefix, "");
        assert_eq!(guest.imported.project.outer_ignore, "");
    }
}

#[test]
fn bad_archives_are_refused() {
    let source =
        Source::new(&["mkdir ../outside; seq 1000 > file; ln file hard; ln -s ../../outside link"]);
    for make in [
        "tar -cPf - --transform s,^,../, file",
        "tar -cPf - \"$PWD/file\"",
        "tar -cf - --transform s,^file,link/file, link file",
        "tar -cf - --transform s,^file,link, link file",
        "tar -cPf - --transform s,^file,../file,RSh file hard",
        "tar -cf - file | head -c 2000",
        "tar -czf - file",
    ] {
        let error = upload(&source, &source.sh(make)).err().expect(make);
        assert!(error.is_usage(), "{make}: {error}");
    }
    assert_eq!(source.sh("ls ../outside"), "");
}
