//! Any content in place of any other, under any name: the patch must verify and apply.
#![no_main]

use dynocap_fuzz::{OwnedChunk, Scripted, check};
use dynocap_workspace::export::{Listed, ListedKind, Listing};

libfuzzer_sys::fuzz_target!(|input: (Option<&[u8]>, u8, &[u8], &[u8])| {
    let (new_name, shared_blocks, old, new) = input;
    // A long shared beginning is what makes a binary delta.
    let shared = vec![0; usize::from(shared_blocks.saturating_sub(252)) * 4096];
    let (old, data) = ([&shared, old].concat(), [&shared, new].concat());
    let kind = ListedKind::File { executable: false, size: data.len() as u64 };
    let entries = vec![Listed { name: new_name.unwrap_or(b"file").into(), kind }];
    let guest = Scripted {
        listings: [vec![Listing { directory: 0, complete: true, entries }]].into(),
        contents: [vec![OwnedChunk { file: 0, data, end: true, gone: false }]].into(),
    };
    check(&[("file", &old)], guest);
});
