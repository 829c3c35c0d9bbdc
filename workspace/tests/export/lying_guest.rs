//! A guest that breaks the protocol is refused. A guest whose files are changing is not.

use std::fs;
use std::iter::{once, repeat, repeat_with};

use bstr::BString;
use dynocap_workspace::export::{
    Chunk, EditedTree, ExportError, Keep, Limits, Listed, ListedKind, Listing, export_with,
};

use crate::fixture::*;

/// A fake guest that gives preset replies to every request.
struct LyingGuest {
    listings: Box<dyn FnMut() -> Box<dyn Iterator<Item = Listing>>>,
    chunks: Box<dyn Iterator<Item = Chunk<'static>>>,
}

impl EditedTree for LyingGuest {
    fn list(
        &mut self,
        _: &[BString],
        each: &mut dyn FnMut(Listing) -> Result<(), ExportError>,
    ) -> Result<(), ExportError> {
        (self.listings)().try_for_each(each)
    }

    fn read(
        &mut self,
        _: &[BString],
        each: &mut dyn FnMut(Chunk<'_>) -> Result<(), ExportError>,
    ) -> Result<(), ExportError> {
        self.chunks.try_for_each(each)
    }
}

impl LyingGuest {
    fn listing<I: Iterator<Item = Listing> + 'static>(listings: impl Fn() -> I + 'static) -> Self {
        Self { listings: Box::new(move || Box::new(listings())), chunks: Box::new([].into_iter()) }
    }

    fn naming(entries: &[(&str, ListedKind)]) -> Self {
        let listing = listing(0, entries);
        Self::listing(move || once(listing.clone()))
    }

    fn sending(self, chunks: impl IntoIterator<Item = Chunk<'static>> + 'static) -> Self {
        Self { chunks: Box::new(chunks.into_iter()), ..self }
    }

    #[track_caller]
    fn expect_refusal(mut self, reason: &str) {
        let fixture = Fixture::new(tree([("link", link("/"))]));
        let limits = Limits { entries: 1000, growth_bytes: 8 << 20, ..Limits::DEFAULT };
        let into = fixture.directory();
        let (budget, keep) = (Default::default(), Keep::default());
        let result = export_with(
            limits,
            budget,
            &keep,
            &fixture.baseline,
            &fixture.project,
            &mut self,
            &into,
        );
        let Err(ExportError::Refused(refusal)) = result else { panic!("not refused: {reason}") };
        assert!(refusal.to_string().contains(reason), "{refusal}");
        assert!(!refusal.to_string().contains(char::is_control));
        assert_eq!(fs::read_dir(into).unwrap().count(), 0);
    }
}

fn listing(directory: usize, entries: &[(&str, ListedKind)]) -> Listing {
    let entry =
        |(name, kind): &(&str, ListedKind)| Listed { name: (*name).into(), kind: kind.clone() };
    Listing { directory, complete: false, entries: entries.iter().map(entry).collect() }
}

fn sized(size: u64) -> ListedKind {
    ListedKind::File { executable: false, size }
}

fn pointing(target: &str) -> ListedKind {
    ListedKind::Symlink { target: target.into() }
}

const PART: Chunk<'static> = Chunk { file: 0, data: b"data", end: false, gone: false };
const LAST: Chunk<'static> = Chunk { end: true, ..PART };

#[test]
fn bad_names_are_refused() {
    let long = "n".repeat(256);
    for name in ["", ".", "..", "/etc/passwd", "../up", "link/etc", ".git/config", "\x1b\0", &long]
    {
        for kind in [sized(0), ListedKind::Directory, ListedKind::Deleted] {
            LyingGuest::naming(&[(name, kind)]).expect_refusal("not a file name");
        }
    }
    LyingGuest::naming(&[("a", pointing("/")), ("a", ListedKind::Directory)])
        .expect_refusal("twice");
    for target in ["", "a\0b", &"t".repeat(4096)] {
        LyingGuest::naming(&[("a", pointing(target))]).expect_refusal("no link can have");
    }
}

#[test]
fn answers_must_match_the_questions() {
    LyingGuest::listing(|| [].into_iter()).expect_refusal("cut off");
    LyingGuest::listing(|| once(listing(1, &[]))).expect_refusal("not asked for");
    let two_files = || LyingGuest::naming(&[("a", sized(4)), ("b", sized(4))]);
    let second = Chunk { file: 1, ..LAST };
    two_files().sending([PART]).expect_refusal("\"a\" was cut off");
    two_files().sending([LAST]).expect_refusal("\"b\" was cut off");
    two_files().sending([PART, second]).expect_refusal("not asked for");
    two_files().sending([LAST, LAST]).expect_refusal("not asked for");
    two_files().sending([LAST, second, Chunk { file: 2, ..LAST }]).expect_refusal("not asked for");
}

#[test]
fn endless_answers_meet_a_limit() {
    LyingGuest::listing(|| repeat_with(|| listing(0, &[]))).expect_refusal("1000 entries");
    LyingGuest::listing(|| (0..).map(|n| listing(0, &[(&format!("{n}"), sized(0))])))
        .expect_refusal("1000 entries");
    LyingGuest::naming(&[("d", ListedKind::Directory)]).expect_refusal("256 levels");
    LyingGuest::naming(&[(&"d".repeat(255), ListedKind::Directory)])
        .expect_refusal("bytes in one path");
    for data in [&[7; 1 << 16][..], b""] {
        let endless = repeat(Chunk { data, ..PART });
        LyingGuest::naming(&[("a", sized(4))])
            .sending(endless)
            .expect_refusal("beyond the listed sizes");
    }
    for (data, reason) in [(&[b'#'; 1 << 16], "bytes of changed"), (&[b'\n'; 1 << 16], "lines of")]
    {
        let endless = repeat(Chunk { data, ..PART });
        LyingGuest::naming(&[(".gitignore", sized(4))]).sending(endless).expect_refusal(reason);
    }
}

#[test]
fn huge_files_are_refused_before_they_are_read() {
    LyingGuest::naming(&[("sparse", sized(u64::MAX))])
        .expect_refusal("bytes in one file at \"sparse\"");
    LyingGuest::naming(&["a", "b", "c", "d", "e"].map(|name| (name, sized(4 << 30))))
        .expect_refusal("bytes of content");
}

#[test]
fn files_may_change_between_the_listing_and_the_reading() {
    let fixture = Fixture::new(tree([("fifo", file("old")), ("gone", file("old"))]));
    let names = [
        ("brief", sized(9)),
        ("fifo", ListedKind::Other),
        ("gone", sized(3)),
        ("grown", sized(1)),
        ("never", ListedKind::Deleted),
        ("shrunk", sized(99)),
    ];
    let chunks = [(0, true), (1, true), (2, false), (3, false)];
    let mut guest =
        LyingGuest::naming(&names).sending(chunks.map(|(file, gone)| Chunk { file, gone, ..LAST }));
    let export = fixture.export_from(&mut guest).unwrap();
    assert_eq!(summary(&export), ["deleted fifo", "deleted gone", "added grown", "added shrunk"]);
    assert_eq!(patch_text(&export).matches("\n+data\n").count(), 2);
}
