//! Read-only file trees that a guest mounts and the host reads by path.
//!
//! A layer is one file with two views of the same content. A guest sees an uncompressed EROFS image
//! (`erofs`). The host never parses the image. Instead it reads a sorted index (`index`), which
//! follows the image and holds each entry's SHA-256 and the offset of its content.
//!
//! A path is a relative byte string with `/` as the separator. The root's path is empty. A *leaf*
//! is any entry other than a directory: a file or a symlink.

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

/// An entry's mode, owner and modification time.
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
