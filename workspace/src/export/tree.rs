//! The guest's workspace, as the host may question it.

use bstr::BString;

use super::ExportError;

/// A workspace with edits. Nothing that it says is trusted.
///
/// Both calls must stop and return the error when `each` fails.
pub trait EditedTree {
    /// Names what may have changed in each directory: at least one listing for each, in order.
    fn list(
        &mut self,
        directories: &[BString],
        each: &mut dyn FnMut(Listing) -> Result<(), ExportError>,
    ) -> Result<(), ExportError>;

    /// Streams the content of regular files, in order.
    fn read(
        &mut self,
        paths: &[BString],
        each: &mut dyn FnMut(Chunk<'_>) -> Result<(), ExportError>,
    ) -> Result<(), ExportError>;

    /// The files that its Git tracks although a rule ignores them. Asked at most once, and only if
    /// the answer can matter. These names only select among listed entries.
    fn tracked_though_ignored(&mut self) -> Result<Vec<BString>, ExportError> {
        Ok(Vec::new())
    }
}

/// Some of a directory's entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// The directory's index in the request.
    pub directory: usize,
    /// The directory holds only what is listed. Otherwise, names not listed are as imported.
    pub complete: bool,
    pub entries: Vec<Listed>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub name: BString,
    pub kind: ListedKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListedKind {
    Deleted,
    File {
        executable: bool,
        size: u64,
    },
    Directory,
    Symlink {
        target: BString,
    },
    /// A socket, FIFO or device, which a patch cannot hold.
    Other,
}

/// Some of a file's content.
#[derive(Clone, Copy, Debug)]
pub struct Chunk<'a> {
    /// The file's index in the request.
    pub file: usize,
    pub data: &'a [u8],
    pub end: bool,
    /// With `end`: the path is no longer a regular file.
    pub gone: bool,
}
