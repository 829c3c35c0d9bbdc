//! Any listings and chunks at all, in answer to an export.
#![no_main]

use arbitrary::Arbitrary;
use dynocap_fuzz::{OwnedChunk, Scripted, check};
use dynocap_workspace::export::{Listed, ListedKind, Listing};

const KNOWN: &[&str] = &["a", "dir", "b", "link", ".gitignore", ".git", "..", "../outside"];

#[derive(Arbitrary, Debug)]
enum Name {
    Known(u8),
    Any(Vec<u8>),
}

#[derive(Arbitrary, Debug)]
enum Kind {
    Deleted,
    File(bool, u8),
    Huge(u64),
    Directory,
    Symlink(Name),
    Other,
}

#[derive(Arbitrary, Debug)]
struct Answers {
    listings: Vec<Vec<(u8, bool, Vec<(Name, Kind)>)>>,
    contents: Vec<Vec<(u8, Vec<u8>, bool, bool)>>,
}

fn bytes(name: Name) -> bstr::BString {
    match name {
        Name::Known(index) => KNOWN[usize::from(index) % KNOWN.len()].into(),
        Name::Any(bytes) => bytes.into(),
    }
}

fn listed((name, kind): (Name, Kind)) -> Listed {
    let kind = match kind {
        Kind::Deleted => ListedKind::Deleted,
        Kind::File(executable, size) => ListedKind::File { executable, size: size.into() },
        Kind::Huge(size) => ListedKind::File { executable: false, size },
        Kind::Directory => ListedKind::Directory,
        Kind::Symlink(target) => ListedKind::Symlink { target: bytes(target) },
        Kind::Other => ListedKind::Other,
    };
    Listed { name: bytes(name), kind }
}

libfuzzer_sys::fuzz_target!(|answers: Answers| {
    // Small indexes are often the right ones.
    let index = |raw: u8| usize::from(raw % 4);
    let listing = |(directory, complete, entries): (u8, bool, Vec<_>)| Listing {
        directory: index(directory),
        complete,
        entries: entries.into_iter().map(listed).collect(),
    };
    let chunk = |(file, data, end, gone)| OwnedChunk { file: index(file), data, end, gone };
    let guest = Scripted {
        listings: answers
            .listings
            .into_iter()
            .map(|l| l.into_iter().map(listing).collect())
            .collect(),
        contents: answers
            .contents
            .into_iter()
            .map(|c| c.into_iter().map(chunk).collect())
            .collect(),
    };
    check(&[("a", b"one\ntwo\n"), ("dir/b", b"\0binary"), ("dir/dir/a", b"dir/a")], guest);
});
