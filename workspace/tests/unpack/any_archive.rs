//! The properties that must hold for any archive. The `unpack` fuzz target runs these checks too.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use dynocap_workspace::unpack::{Options, unpack};
use tar::EntryType::{self, Char, Directory, Fifo, GNUSparse, Link, Regular, Symlink, XHeader};

use crate::archive::archive;

pub const ALL_OPTIONS: [Options; 4] =
    [Options::COPY, Options::WORK_DIRECTORY, Options::RESULT, Options::UPLOAD];
/// The content of every file. Git must never read this content as a repository's settings or hook.
const PAYLOAD: &str = "[core]\nfsmonitor = payload\n";
const NAMES: [&str; 16] = [
    "a",
    "b",
    "files",
    "victim",
    ".",
    "..",
    "",
    ".git",
    ".GIT",
    "HEAD",
    "objects",
    "refs",
    "config",
    "hooks",
    "commondir",
    "outside",
];
const KINDS: [EntryType; 8] =
    [Directory, Directory, Regular, Regular, Regular, Symlink, Symlink, Link];

/// Unpacks the archive that `input` describes, and returns whether the archive was accepted.
pub fn check(input: &[u8]) -> bool {
    let Some(([choice, damage @ ..], steps)) = input.split_first_chunk::<5>() else { return false };
    let chosen = ALL_OPTIONS[usize::from(choice % 4)];
    let mut options = chosen;
    options.max_bytes = 1 << 20;
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().canonicalize().unwrap();
    let (target, outside) = (root.join("target"), root.join("outside"));
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("victim"), "safe").unwrap();

    let mut tar = archive(&entries(steps, outside.to_str().unwrap()));
    corrupt(&mut tar, *damage);
    let is_accepted = unpack(&tar[..], &target, options).is_ok();

    let mut beside = walk(&root);
    beside.retain(|path| !path.starts_with(&target));
    assert_eq!(beside, [root, outside.clone(), outside.join("victim")]);
    assert_eq!(fs::read(outside.join("victim")).unwrap(), b"safe");
    assert_eq!(outside.join("victim").metadata().unwrap().nlink(), 1);
    // After a failure, only the target of a copy is kept, so other targets are not checked.
    if is_accepted || chosen == Options::COPY {
        walk(&target).iter().for_each(|path| check_entry(path, &target, chosen));
    }
    is_accepted
}

fn check_entry(path: &Path, target: &Path, options: Options) {
    let metadata = path.symlink_metadata().unwrap();
    assert!(metadata.is_file() || metadata.is_dir() || metadata.is_symlink(), "{path:?}");
    assert!(!metadata.is_file() || metadata.mode() & 0o7022 == 0, "{path:?}");
    if metadata.is_symlink() {
        assert!(options != Options::RESULT && path != target, "{path:?}");
    }
    if let (Options::WORK_DIRECTORY, Ok(resolved)) = (options, path.canonicalize()) {
        assert!(resolved.starts_with(target), "{path:?}");
    }

    let has = |name| path.join(name).exists();
    let is_bare = metadata.is_dir()
        && path.join("HEAD").is_file()
        && (has("commondir") || has("objects") && has("refs"));
    if path.ends_with(".git") || is_bare && options != Options::UPLOAD {
        assert!(matches!(options, Options::WORK_DIRECTORY | Options::UPLOAD), "{path:?}");
        assert!(metadata.is_dir() && !has("hooks") && !has("commondir"), "{path:?}");
        let settings = fs::read_to_string(path.join("config")).unwrap_or_default();
        assert!(!settings.contains("fsmonitor"), "{path:?}");
    }
}

/// Makes one entry from every four bytes. Each entry's parent is an earlier entry, so that paths
/// collide.
fn entries(steps: &[u8], outside: &str) -> Vec<(EntryType, String, String)> {
    let mut entries = vec![(Directory, "top".to_owned(), String::new())];
    let name_of = |byte: u8| NAMES[usize::from(byte) % NAMES.len()];
    for &[kind, parent, name, link] in steps.as_chunks().0.iter().take(32) {
        let earlier = |byte: u8| entries[usize::from(byte) % entries.len()].1.clone();
        let path = match name {
            255 => format!("{outside}/victim"),
            _ => format!("{}/{}", earlier(parent), name_of(name)),
        };
        let link_target = match link % 8 {
            0 => outside.to_owned(),
            1 => "../".repeat(usize::from(link >> 6)) + "../outside",
            2 | 3 => earlier(link >> 3),
            _ => format!("{}/{}", name_of(link >> 4), name_of(kind >> 4)),
        };
        match kind {
            0..200 => {
                let kind = KINDS[usize::from(kind) % KINDS.len()];
                let is_link = matches!(kind, Link | Symlink);
                entries.push((kind, path, if is_link { link_target } else { PAYLOAD.into() }));
            }
            200..240 => {
                let mut parts = ["HEAD", "objects/aa/b", "refs/a", "config", "hooks/a"];
                parts.rotate_left(usize::from(link) % 5);
                entries
                    .extend(parts.map(|part| (Regular, format!("{path}/{part}"), PAYLOAD.into())));
            }
            _ => {
                let kind = [Fifo, Char, GNUSparse, XHeader][usize::from(kind % 4)];
                entries.push((kind, path, String::new()));
            }
        }
    }
    entries
}

/// Truncates the archive or changes one byte. If the byte is in a header, the header's checksum is
/// repaired.
fn corrupt(tar: &mut Vec<u8>, [how, high, low, value]: [u8; 4]) {
    let at = usize::from(u16::from_be_bytes([high, low])) % tar.len();
    match how % 8 {
        0 => tar.truncate(at),
        1 | 2 => {
            tar[at] = value;
            let block = &mut tar[at / 512 * 512..][..512];
            let mut header = tar::Header::from_byte_slice(block).clone();
            if header.as_gnu().is_some() {
                header.set_cksum();
                block.copy_from_slice(header.as_bytes());
            }
        }
        _ => {}
    }
}

/// Lists `path` and everything below it, sorted. No link is followed.
pub fn walk(path: &Path) -> Vec<PathBuf> {
    let Ok(metadata) = path.symlink_metadata() else { return Vec::new() };
    let mut paths = vec![path.to_owned()];
    if metadata.is_dir() {
        paths.extend(path.read_dir().unwrap().flat_map(|entry| walk(&entry.unwrap().path())));
    }
    paths.sort();
    paths
}
