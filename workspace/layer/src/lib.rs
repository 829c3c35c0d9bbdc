//! Read-only file trees that a guest mounts and the host reads by path.
//!
//! A layer is one file with two views of the same content. A guest sees an uncompressed EROFS
//! image (`erofs`). The host never parses that: it uses a sorted index that follows the image
//! (`index`), and holds each entry's SHA-256 and where its content lies.
//!
//! Paths are relative bytes separated by `/`. The root's path is empty.

mod archive;
mod digest;
mod erofs;
mod error;
mod image;
mod index;
mod reader;
mod seal;
mod tar_reader;
mod tree;
mod unpack;
mod writer;

pub use digest::{Digest, ParseDigestError};
pub use error::LayerError;
pub use reader::{Content, Entry, EntryKind, Layer};
pub use tar_reader::{TarEntry, TarReader};
pub use writer::LayerWriter;

/// The user and group id of `dev`, who runs commands in a guest.
pub const GUEST_UID: u32 = 1000;

/// What an entry has beside its name, kind and content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Meta {
    /// Permission bits. File type bits are dropped on writing.
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    /// Seconds since the Unix epoch.
    pub mtime: i64,
    pub mtime_nanos: u32,
}

/// The kinds of entry that a layer can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Dir,
    Symlink,
}
