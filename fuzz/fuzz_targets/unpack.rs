//! Any tar archive, unpacked with each set of options. The checks are those of the ordinary tests.
#![no_main]

#[path = "../../workspace/tests/unpack/any_archive.rs"]
mod any_archive;
#[path = "../../workspace/tests/unpack/archive.rs"]
mod archive;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    any_archive::check(input);
});
