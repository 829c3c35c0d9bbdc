//! Replaces the prefix that a package was built in with the prefix that it is installed in.

use std::io;

use memchr::{memchr, memmem};
use rattler_conda_types::package::FileMode;

pub(super) fn relocate(
    content: &[u8],
    from: &str,
    to: &str,
    mode: FileMode,
) -> io::Result<Vec<u8>> {
    if from.len() < to.len() {
        return Err(io::Error::other(format!("its build prefix {from:?} is shorter than {to}")));
    }
    Ok(match mode {
        FileMode::Text => replace(content, from, to),
        FileMode::Binary => replace_in_c_strings(content, from, to),
    })
}

fn replace(content: &[u8], from: &str, to: &str) -> Vec<u8> {
    let mut replaced = Vec::with_capacity(content.len());
    let mut copied = 0;
    for found in memmem::find_iter(content, from) {
        replaced.extend_from_slice(&content[copied..found]);
        replaced.extend_from_slice(to.as_bytes());
        copied = found + from.len();
    }
    replaced.extend_from_slice(&content[copied..]);
    replaced
}

/// Pads each changed string with NUL bytes, because everything after it must keep its offset.
fn replace_in_c_strings(content: &[u8], from: &str, to: &str) -> Vec<u8> {
    let mut replaced = Vec::with_capacity(content.len());
    while let Some(found) = memmem::find(&content[replaced.len()..], from.as_bytes()) {
        let start = replaced.len() + found;
        let end = memchr(0, &content[start..]).map_or(content.len(), |length| start + length);
        replaced.extend_from_slice(&content[replaced.len()..start]);
        replaced.extend(replace(&content[start..end], from, to));
        replaced.resize(end, 0);
    }
    replaced.extend_from_slice(&content[replaced.len()..]);
    replaced
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_shrinks() {
        let text = relocate(b"#!/build/bin/sh\nA=/build", "/build", "/usr", FileMode::Text);
        assert_eq!(text.unwrap(), b"#!/usr/bin/sh\nA=/usr");
    }

    #[test]
    fn a_binary_keeps_every_offset() {
        let built = b"\x7fELF\0/build/a:/build/b\0next\0/build";
        let binary = relocate(built, "/build", "/usr", FileMode::Binary).unwrap();
        assert_eq!(binary, b"\x7fELF\0/usr/a:/usr/b\0\0\0\0\0next\0/usr\0\0");
    }

    #[test]
    fn a_prefix_that_does_not_fit_is_refused() {
        assert!(relocate(b"/b\0", "/b", "/usr", FileMode::Binary).is_err());
    }
}
