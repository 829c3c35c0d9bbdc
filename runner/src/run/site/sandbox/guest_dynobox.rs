//! Decides whether the host's own `dynobox` can run in a job's sandbox.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::LazyLock;

use dynocap_harness::install::is_native;
use regex::bytes::Regex;

/// The built-in runtimes have glibc 2.34.
const GUEST_GLIBC_MINOR: u32 = 34;
/// Linkers put the names of the symbol versions that a program needs near the start of its file.
const SEARCHED_BYTES: u64 = 1 << 20;

/// Takes the place of a `dynobox` that cannot run in the sandbox.
pub const STAND_IN: &str = "#!/bin/sh
echo 'This sandbox has no dynobox, because the one on the host was built for another system or for' >&2
echo 'a glibc newer than 2.34. A release package for Linux runs in a sandbox.' >&2
exit 127
";

static GLIBC_VERSION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"GLIBC_2\.([0-9]+)\x00").expect("the pattern is valid"));

pub fn runs_in_guest(program: &Path, arch: &str) -> bool {
    let mut start = Vec::new();
    let read =
        |start| -> io::Result<_> { File::open(program)?.take(SEARCHED_BYTES).read_to_end(start) };
    is_native(program, arch) && read(&mut start).is_ok() && !needs_newer_glibc(&start)
}

fn needs_newer_glibc(start: &[u8]) -> bool {
    let minors = GLIBC_VERSION.captures_iter(start);
    let mut minors = minors.filter_map(|found| str::from_utf8(&found[1]).ok()?.parse::<u32>().ok());
    minors.any(|minor| minor > GUEST_GLIBC_MINOR)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_version_above_the_guests_counts() {
        assert!(!super::needs_newer_glibc(b"libc.so.6\0GLIBC_2.2.5\0GLIBC_2.9\0GLIBC_2.34\0"));
        assert!(super::needs_newer_glibc(b"pidfd_spawnp\0GLIBC_2.34\0GLIBC_2.39\0"));
    }
}
