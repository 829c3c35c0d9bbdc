//! Writes layers, and checks them with this crate's reader and with `fsck.erofs`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::process::Command;

use bstr::{BString, ByteSlice};
use dynocap_layer::{Digest, EntryKind, Kind, Layer, LayerError, LayerWriter, Meta};
use tempfile::TempDir;

const META: Meta = Meta { mode: 0o644, uid: 1000, gid: 1000, mtime: 1_700_000_000, mtime_nanos: 5 };

fn writer() -> (TempDir, LayerWriter) {
    let dir = TempDir::new().unwrap();
    let writer = LayerWriter::create(&dir.path().join("layer")).unwrap();
    (dir, writer)
}

fn fsck(layer: &Layer, extract_to: Option<&Path>) {
    let mut command = Command::new("fsck.erofs");
    command.args(extract_to.map(|to| format!("--extract={}", to.display())));
    let output = command.args(extract_to.map(|_| "--preserve-perms")).arg(layer.path()).output();
    let output = output.expect("fsck.erofs is in erofs-utils");
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

fn content(layer: &Layer, path: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    layer.read(&layer.get(path).unwrap().unwrap()).read_to_end(&mut bytes).unwrap();
    bytes
}

fn paths(layer: &Layer) -> Vec<BString> {
    layer.descendants(b"").map(|entry| entry.unwrap().path).collect()
}

/// The mode, modification time and content digest of each entry below `root`.
fn snapshot(root: &Path) -> BTreeMap<BString, (u32, i64, Digest)> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(dir) = pending.pop() {
        for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
            let stat = fs::symlink_metadata(&path).unwrap();
            let bytes = match fs::read_link(&path) {
                Ok(target) => target.into_os_string().into_vec(),
                Err(_) if stat.is_file() => fs::read(&path).unwrap(),
                Err(_) => Vec::new(),
            };
            let name = path.strip_prefix(root).unwrap().as_os_str().as_bytes().into();
            found.insert(name, (stat.mode(), stat.mtime(), Digest::of(&bytes)));
            pending.extend(stat.is_dir().then_some(path));
        }
    }
    found
}

#[test]
fn fsck_extracts_what_was_written() {
    let (dir, mut writer) = writer();
    let noise: Vec<u8> =
        (0..3u32 << 20).map(|i| (i.wrapping_mul(2654435761) >> 13) as u8).collect();
    let mut files = BTreeMap::new();
    for size in [0, 1, 2047, 2048, 2049, 4032, 4095, 4096, 4097, 1 << 20, (2 << 20) + 1] {
        files.insert(format!("sizes/{size}").into_bytes(), &noise[..size]);
    }
    for i in 0..1500 {
        let name = format!("many/{}/{i}{}", i % 3, "x".repeat(i % 200));
        files.insert(name.into_bytes(), &noise[i..i + i * 37 % 5000]);
    }
    for name in [&b"!first"[..], b"-", b".-", b"...", b"new\nline", b"\xff\xfe", &[b'n'; 255]] {
        files.insert(name.to_vec(), name);
    }
    for (path, bytes) in files.iter().rev() {
        writer.add_file(path, META, *bytes).unwrap();
    }
    writer.add_file(b"bin/tool", Meta { mode: 0o755, ..META }, &b"tool"[..]).unwrap();
    writer.add_hard_link(b"bin/alias", b"bin/tool").unwrap();
    writer.add_dir(b"empty", Meta { mode: 0o700, ..META }).unwrap();
    writer.add_symlink(b"short", META, b"/etc/passwd").unwrap();
    writer.add_symlink(b"long", META, &b"a/".repeat(2000)).unwrap();
    let layer = writer.finish().unwrap();
    layer.verify().unwrap();

    let (theirs, ours) = (dir.path().join("theirs"), dir.path().join("ours"));
    fsck(&layer, Some(&theirs));
    for (path, bytes) in &files {
        assert_eq!(fs::read(theirs.join(OsStr::from_bytes(path))).unwrap(), *bytes);
        assert_eq!(content(&layer, path), *bytes);
        let entry = layer.get(path).unwrap().unwrap();
        let kind = EntryKind::File { size: bytes.len() as u64, sha256: Digest::of(bytes) };
        assert_eq!((entry.meta, entry.kind), (META, kind));
    }
    layer.unpack(&ours).unwrap();
    assert_eq!(snapshot(&ours), snapshot(&theirs));
    assert_eq!(snapshot(&ours).len(), paths(&layer).len());
    assert_eq!(fs::metadata(ours.join("bin/alias")).unwrap().nlink(), 2);
    for missing in ["nothing", "short/x", "sizes/", "/sizes", "sizes/../sizes", "."] {
        assert_eq!(layer.get(missing.as_bytes()).unwrap(), None);
    }
}

#[test]
fn small_files_share_blocks() {
    let (_dir, mut writer) = writer();
    for i in 0..20_000 {
        writer.add_file(i.to_string().as_bytes(), META, &[7; 100][..]).unwrap();
    }
    let layer = writer.finish().unwrap();
    fsck(&layer, None);
    assert!(fs::metadata(layer.path()).unwrap().len() < 20_000 * 400);
    assert_eq!(layer.children(b"").unwrap().len(), 20_000);
}

#[test]
fn later_entries_replace_earlier_ones() {
    let (_dir, mut writer) = writer();
    for path in ["a/old", "b", "c/gone", "d/gone", "e"] {
        writer.add_file(path.as_bytes(), META, &b"old"[..]).unwrap();
    }
    writer.add_hard_link(b"f", b"e").unwrap();
    for path in ["a", "b/new", "e"] {
        writer.add_file(path.as_bytes(), META, &b"new"[..]).unwrap();
    }
    writer.remove(b"c");
    writer.clear_dir(b"d");
    assert_eq!((writer.kind(b"b"), writer.kind(b"c")), (Some(Kind::Dir), None));
    let layer = writer.finish().unwrap();
    fsck(&layer, None);
    assert_eq!(paths(&layer), ["a", "b", "b/new", "d", "e", "f"]);
    assert_eq!([content(&layer, b"e"), content(&layer, b"f")], [b"new", b"old"]);
}

#[test]
fn bad_entries_are_refused_and_the_writer_stays_usable() {
    let (dir, mut writer) = writer();
    for path in ["", "/a", "a/", "a//b", "../a", "a/./b", "a\0", &"n".repeat(256)] {
        let result = writer.add_file(path.as_bytes(), META, io::empty());
        assert!(matches!(result, Err(LayerError::BadEntry { .. })), "{path:?}");
    }
    let failing = b"start".chain(File::open(dir.path()).unwrap());
    assert!(matches!(writer.add_file(b"x", META, failing), Err(LayerError::Content { .. })));
    writer.add_file(b"good", META, &[1; 5000][..]).unwrap();
    let layer = writer.finish().unwrap();
    fsck(&layer, Some(&dir.path().join("out")));
    assert_eq!(fs::read(dir.path().join("out/good")).unwrap(), [1; 5000]);
    assert_eq!(paths(&layer), ["good"]);
}

#[test]
fn archives_with_escaping_paths_or_truncated_content_are_refused() {
    let archive = |name: &[u8]| {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name);
        header.set_size(600);
        header.set_mode(0o4755);
        header.set_cksum();
        let mut builder = tar::Builder::new(Vec::new());
        builder.append(&header, &[1; 600][..]).unwrap();
        builder.into_inner().unwrap()
    };
    let (_dir, mut writer) = writer();
    for name in [&b"../a"[..], b"/a", b"a/../../b"] {
        let result = writer.add_tar(&archive(name)[..], 7);
        assert!(matches!(result, Err(LayerError::BadEntry { .. })));
    }
    assert!(writer.add_tar(&archive(b"a/b")[..700], 7).is_err());
    writer.add_tar(&archive(b"./a/b")[..], 7).unwrap();
    let meta = writer.finish().unwrap().get(b"a/b").unwrap().unwrap().meta;
    assert_eq!((meta.mode, meta.uid), (0o755, 7));
}

#[test]
fn damage_is_detected_and_a_pinned_layer_survives_removal_of_the_original() {
    let (dir, mut writer) = writer();
    writer.add_file(b"file", META, &b"content"[..]).unwrap();
    let layer = writer.finish().unwrap();
    let whole = fs::read(layer.path()).unwrap();
    fs::remove_file(layer.path()).unwrap();
    let pinned = layer.pin(&dir.path().join("pin")).unwrap();
    assert_eq!(fs::read(pinned.path()).unwrap(), whole);

    let file = File::options().write(true).open(pinned.path()).unwrap();
    // The offsets are in the superblock, the root's entries, the file's inode, the file's content,
    // and the index.
    for at in [1030, 1220, 4100, 4162, whole.len() - 4000] {
        file.write_all_at(&[!whole[at]], at as u64).unwrap();
        assert!(matches!(pinned.verify(), Err(LayerError::Damaged { .. })), "{at}");
        file.write_all_at(&whole, 0).unwrap();
    }
    file.set_len(1 << 30).unwrap();
    Layer::open(pinned.path()).unwrap().verify().unwrap();
    file.set_len(5000).unwrap();
    assert!(matches!(Layer::open(pinned.path()), Err(LayerError::Damaged { .. })));
}

#[test]
fn a_revised_layer_has_what_was_kept_and_no_trace_of_the_rest() {
    let (dir, mut writer) = writer();
    let text = |word: &str, size: usize| word.repeat(size).into_bytes();
    for (name, size) in [("small", 3), ("large", 30_000)] {
        for word in ["kept", "secret", "stale"] {
            let path = format!("{word}-{name}/file");
            writer.add_file(path.as_bytes(), META, &text(word, size)[..]).unwrap();
        }
    }
    writer.add_hard_link(b"secret-alias", b"kept-small/file").unwrap();
    let path = writer.finish().unwrap().path().to_owned();

    let mut writer = LayerWriter::revise(&path).unwrap();
    writer.add_file(b"new", META, &text("new", 5000)[..]).unwrap();
    writer.keep(b"kept-small/file").unwrap();
    writer.keep(b"kept-large/file").unwrap();
    assert!(writer.keep(b"never").is_err());
    let layer = writer.finish().unwrap();

    layer.verify().unwrap();
    let extracted = dir.path().join("extracted");
    fsck(&layer, Some(&extracted));
    assert_eq!(snapshot(&extracted).len(), 5);
    for (path, word, size) in [("kept-small/file", "kept", 3), ("kept-large/file", "kept", 30_000)]
    {
        assert_eq!(fs::read(extracted.join(path)).unwrap(), text(word, size));
    }
    assert_eq!(content(&layer, b"new"), text("new", 5000));
    let raw = fs::read(&path).unwrap();
    assert!(!raw.contains_str("secret") && !raw.contains_str("stale"));
}
