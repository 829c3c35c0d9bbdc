//! An import that reuses an earlier layer gives the same result as a fresh import.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use bstr::ByteSlice;
use dynocap_workspace::import::{ImportOptions, Selection, SpareLayer};
use tempfile::NamedTempFile;

use crate::source::{Guest, REPOSITORY, STATUS, Source};

const FILES: &str = "
    head -c 900000 /dev/urandom > bulk; echo same > rewritten; echo x > script
    git add .; git commit -qm files; git gc -q
    mkdir v1 v2; echo 1 > v1/version; echo 2 > v2/version; touch -d 2001-01-01 v?/version
    echo hunter2 > private; echo hunter3 > deleted
    git status --short
";

/// Imports `source` from a copy of the layer of `before`, and returns whether that copy was reused.
fn again(source: &Source, before: Guest, options: &ImportOptions) -> (Guest, bool) {
    let layer = NamedTempFile::new().unwrap();
    fs::copy(before.imported.layer.path(), &layer).unwrap();
    let (held, layer) = layer.into_parts();
    let spare = SpareLayer { layer, stamps: before.imported.stamps };
    let guest = Guest::of(Selection::of(&source.dir, options).unwrap().reusing(Some(spare)));
    guest.imported.layer.verify().unwrap();
    let is_reused =
        guest.imported.layer.path().metadata().unwrap().ino() == held.metadata().unwrap().ino();
    (guest, is_reused)
}

#[test]
fn every_kind_of_change_shows_and_what_left_is_gone_from_the_disk() {
    let source = Source::new(&["git init -q", REPOSITORY, FILES]);
    let before = source.import();
    source.sh("touch -r rewritten ../time; echo diff > rewritten; touch -r ../time rewritten
        mv v1 v0; mv v2 v1; chmod +x script; rm deleted src/lib; ln -s README src/lib
        echo new > new; echo three >> README; git commit -qm three README");
    let options = ImportOptions { exclude: vec!["private".into()], ..ImportOptions::default() };
    let look = format!(
        "{STATUS}; git fsck --unreachable; git log --oneline
        find . -name .git -prune -o -printf '%p %m %y\\n' -type f -exec cksum {{}} ';' | sort"
    );
    let expected = source.import_with(&options).sh(&look);

    let mut guest = before;
    for _ in 0..2 {
        let is_reused;
        (guest, is_reused) = again(&source, guest, &options);
        assert!(is_reused);
        assert_eq!(guest.sh(&look), expected);
        assert_eq!(guest.sh("cat rewritten v1/version"), "diff\n2\n");
        assert!(!fs::read(guest.imported.layer.path()).unwrap().contains_str("hunter"));
    }
}

#[test]
fn a_layer_that_is_mostly_outdated_is_not_used() {
    let write = "head -c 900000 /dev/urandom > bulk";
    let source = Source::new(&[write]);
    let before = source.import();
    source.sh(write);
    assert!(!again(&source, before, &ImportOptions::default()).1);
}

/// A script that maps each file and writes to its last page. After each line of input the script
/// writes there again, which changes none of the file's times, because the page is already dirty.
const MAPPED_WRITER: &str = "
import mmap, os, sys
maps = [mmap.mmap(os.open(name, os.O_RDWR), 0) for name in sys.argv[1:]]
for text in [b'old', b'new']:
    for mapped in maps:
        mapped[-3:] = text
    print(flush=True)
    sys.stdin.readline()
";

#[test]
fn a_write_through_a_memory_mapping_shows_in_the_files_and_to_git() {
    let source =
        Source::new(&["git init -q; head -c 900000 /dev/urandom > large; echo small > small"]);
    let mut writer = Command::new("python3");
    writer.args(["-c", MAPPED_WRITER, "large", "small"]).current_dir(&source.dir);
    let mut writer = writer.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (writer.stdin.take().unwrap(), writer.stdout.take().unwrap());
    output.read_exact(&mut [0]).unwrap();
    // Git trusts the times of a file that is older than its index.
    source.sh("touch -d 2020-01-01 large small; git add small; git commit -qm one");
    let before = source.import();

    input.write_all(b"\n").unwrap();
    output.read_exact(&mut [0]).unwrap();
    let (guest, is_reused) = again(&source, before, &ImportOptions::default());
    assert!(is_reused);
    for guest in [guest, source.import()] {
        let look = "git status --short; tail -c 3 large; tail -c 3 small";
        assert_eq!(guest.sh(look), " M small\n?? large\nnewnew");
    }
    drop(input);
    assert!(writer.wait().unwrap().success());
}
