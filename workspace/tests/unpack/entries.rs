//! Names, links, sizes and headers.

use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use dynocap_layer::LayerWriter;
use dynocap_workspace::unpack::{LeftOut, Options, UnpackError, unpack};
use tar::EntryType::{self, Directory, Fifo, GNULongLink, GNULongName, Link, Regular, Symlink};
use tempfile::TempDir;

use crate::any_archive::{ALL_OPTIONS, walk};
use crate::archive::archive;

const TOP: (EntryType, &str, &str) = (Directory, "./", "");

fn unpacked(
    entries: &[(EntryType, &str, &str)],
    options: Options,
) -> Result<(TempDir, LeftOut), UnpackError> {
    let target = tempfile::tempdir().unwrap();
    unpack(&archive(entries)[..], target.path(), options).map(|left_out| (target, left_out))
}

fn listing(root: &Path) -> Vec<String> {
    let below = |path: &Path| path.strip_prefix(root).unwrap().display().to_string();
    walk(root).iter().skip(1).map(|path| below(path)).collect()
}

#[test]
fn files_arrive_without_set_id_bits_and_special_files_do_not() {
    for options in ALL_OPTIONS {
        let entries = [TOP, (Regular, "bin/tool", "text"), (Fifo, "fifo", "")];
        let (target, left_out) = unpacked(&entries, options).unwrap();
        assert_eq!(listing(target.path()), ["bin", "bin/tool"]);
        assert_eq!(left_out, LeftOut { special_files: 1, ..LeftOut::default() });
        let tool = target.path().join("bin/tool");
        assert_eq!(fs::read_to_string(&tool).unwrap(), "text");
        assert_eq!(tool.metadata().unwrap().mode() & 0o7122, 0o100);
        assert_eq!(tool.metadata().unwrap().mtime() == 1, options == Options::UPLOAD);
    }
}

#[test]
fn nothing_reaches_outside_the_target() {
    let root = tempfile::tempdir().unwrap();
    let victim = root.path().join("victim");
    fs::write(&victim, "safe").unwrap();
    let here = (Symlink, "here", ".");
    let archives: [&[_]; 7] = [
        &[TOP, (Regular, "../victim", "lost")],
        &[TOP, (Regular, "a/../../victim", "lost")],
        &[TOP, (Regular, victim.to_str().unwrap(), "lost")],
        &[TOP, here, (Regular, "here/file", "")],
        &[TOP, here, (Directory, "here", ""), (Regular, "here/file", "")],
        &[TOP, (Symlink, "up", ".."), (Link, "twin", "up/victim")],
        &[TOP, (Link, "twin", "../victim")],
    ];
    for (number, entries) in archives.into_iter().enumerate() {
        for options in ALL_OPTIONS {
            let target = tempfile::tempdir_in(root.path()).unwrap();
            let outcome = unpack(&archive(entries)[..], target.path(), options);
            assert!(outcome.is_err(), "archive {number} was accepted with {options:?}");
        }
    }
    assert_eq!(listing(root.path()), ["victim"]);
    assert_eq!(fs::read_to_string(&victim).unwrap(), "safe");
}

#[test]
fn the_top_entry_takes_the_targets_name_and_holds_all_the_others() {
    for options in [Options::COPY, Options::WORK_DIRECTORY] {
        let top = (Directory, "theirs/", "");
        let (target, _) = unpacked(&[top, (Regular, "theirs/file", "")], options).unwrap();
        assert_eq!(listing(target.path()), ["file"]);
        let refused: [&[_]; 5] = [
            &[],
            &[(Symlink, "theirs", ".")],
            &[(Regular, "theirs", "")],
            &[top, (Regular, "other", "")],
            &[top, (Regular, "theirs2/file", "")],
        ];
        for entries in refused {
            assert!(unpacked(entries, options).is_err(), "{entries:?}");
        }
    }
}

#[test]
fn each_kind_of_archive_has_its_own_links() {
    let entries = [
        TOP,
        (Symlink, "a/up", ".."),
        (Symlink, "a/out", "../.."),
        (Symlink, "a/through", "up/.."),
        (Symlink, "a/absolute", "/tmp"),
    ];
    let kept = |options| listing(unpacked(&entries, options).unwrap().0.path());
    assert_eq!(kept(Options::WORK_DIRECTORY), ["a", "a/up"]);
    assert_eq!((kept(Options::COPY).len(), kept(Options::UPLOAD).len()), (5, 5));
    assert!(unpacked(&entries, Options::RESULT).is_err());

    for options in ALL_OPTIONS {
        let outcome = unpacked(&[TOP, (Regular, "a", "text"), (Link, "b", "a")], options);
        let twin = outcome.ok().map(|(target, _)| fs::read(target.path().join("b")).unwrap());
        assert_eq!(twin, (options == Options::UPLOAD).then(|| b"text".to_vec()));
    }
}

#[test]
fn a_name_that_is_taken_is_refused_skipped_or_replaced() {
    let content = |name, options| {
        let entries = [TOP, (Regular, name, "first"), (Regular, name, "second")];
        let (target, _) = unpacked(&entries, options).ok()?;
        Some(fs::read_to_string(target.path().join(name)).unwrap())
    };
    assert_eq!(content("files/a", Options::COPY).unwrap(), "second");
    assert_eq!(content("files/a", Options::RESULT).unwrap(), "first");
    assert_eq!(content("changes.patch", Options::RESULT), None);
    assert_eq!(content("files/a", Options::WORK_DIRECTORY), None);
    assert_eq!(content("files/a", Options::UPLOAD), None);
}

#[test]
fn a_copy_replaces_a_file_whole_and_never_through_a_link() {
    let root = tempfile::tempdir().unwrap();
    let (file, planted) = (root.path().join("file"), root.path().join("planted"));
    fs::write(&file, "old").unwrap();
    symlink(&file, &planted).unwrap();
    let tar = archive(&[(Regular, "f", "new content")]);
    unpack(&tar[..515], &file, Options::COPY).unwrap_err();
    unpack(&tar[..], &planted, Options::COPY).unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "old");
    assert_eq!(fs::read_to_string(&planted).unwrap(), "new content");
    assert_eq!(listing(root.path()), ["file", "planted"]);
}

#[test]
fn an_endless_header_is_refused_and_a_large_file_is_not() {
    let large = "x".repeat(2 << 20);
    for kind in [GNULongName, GNULongLink, EntryType::XHeader] {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(1 << 40);
        header.set_cksum();
        let mut start = archive(&[TOP, (Regular, "large", &large)]);
        start.truncate(start.len() - 1024);
        start.extend(header.as_bytes());
        let endless = || start.chain(io::repeat(b'x'));

        for options in ALL_OPTIONS {
            let target = tempfile::tempdir().unwrap();
            let error = unpack(endless(), target.path(), options).unwrap_err();
            assert_eq!(error.to_string(), "an entry's header is over 1 MiB");
            assert_eq!(target.path().join("large").metadata().unwrap().len(), 2 << 20);
        }
        let scratch = tempfile::tempdir().unwrap();
        let mut layer = LayerWriter::create(&scratch.path().join("layer")).unwrap();
        assert!(layer.add_tar(endless(), 0).unwrap_err().to_string().contains("over 1 MiB"));
    }
}

#[test]
fn limits_count_implied_directories_and_the_holes_of_sparse_files() {
    let mut options = Options::UPLOAD;
    (options.max_entries, options.max_bytes) = (5, 1 << 20);
    let deep = [(Regular, "a/b/c/d/e/f/g", ""), (Regular, "h", "")];
    assert!(matches!(unpacked(&deep, options), Err(UnpackError::TooManyEntries(5))));

    let sparse = |size| {
        let mut header = tar::Header::new_gnu();
        header.set_path("holes").unwrap();
        header.set_entry_type(EntryType::GNUSparse);
        header.set_size(0);
        let gnu = header.as_gnu_mut().unwrap();
        gnu.set_real_size(size);
        gnu.sparse[0].set_offset(size);
        gnu.sparse[0].set_length(0);
        header.set_cksum();
        [&archive(&[TOP])[..512], header.as_bytes()].concat()
    };
    let target = tempfile::tempdir().unwrap();
    let outcome = unpack(&sparse(1 << 50)[..], target.path(), options);
    assert!(matches!(outcome, Err(UnpackError::TooLarge(_))), "{outcome:?}");
    let outcome = unpack(&sparse(1 << 50)[..], target.path(), Options::COPY);
    assert!(matches!(outcome, Err(UnpackError::Entry { .. })), "{outcome:?}");
    unpack(&sparse(4096)[..], target.path(), options).unwrap();
    assert_eq!(fs::read(target.path().join("holes")).unwrap(), [0; 4096]);
}

#[test]
fn a_senders_failure_after_the_last_entry_is_reported() {
    struct Failing;
    impl Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the guest could not read a file"))
        }
    }
    for entry in [TOP, (Regular, "file", "")] {
        let (root, tar) = (tempfile::tempdir().unwrap(), archive(&[entry]));
        let error = unpack(tar.chain(Failing), &root.path().join("copy"), Options::COPY);
        assert_eq!(error.unwrap_err().to_string(), "the guest could not read a file");
    }
}
