//! Git's patch format: a writer, and an independent reader that checks the writer's output.

mod base85;
mod delta;
mod quote;
mod read;
mod write;

use std::io;

use bstr::ByteSlice;

pub use self::read::PatchReader;
pub use self::write::write;

/// Text is compared in memory, so a larger file is written as a binary hunk.
pub const MAX_TEXT_BYTES: u64 = 16 << 20;
/// The most lines that are compared as text. The comparison takes about 100 bytes of memory for
/// each line.
const MAX_TEXT_LINES: usize = 400_000;
pub const BINARY_MARKER: &str = "GIT binary patch";

/// Whether content of at most [`MAX_TEXT_BYTES`] is compared by lines.
pub fn is_text(content: &[u8]) -> bool {
    content.find_byte(0).is_none() && content.find_iter("\n").nth(MAX_TEXT_LINES).is_none()
}

/// The error for a patch that is malformed, or does not fit the baseline.
fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}
