//! The interface through which the host reads a guest's workspace.

use bstr::BString;

use super::ExportError;

/// A workspace with edits. None of its replies is trusted.
///
/// `list` and `read` must stop and return the error when `each` fails.
pub trait EditedTree {
    /// Lists the entries that may have changed. Each directory gets at least one listing, in order.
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

    /// Lists the files that the guest's Git tracks although a rule ignores them. The export calls
    /// this at most once, and only if the answer matters. The names are used only to select among
    /// listed entries.
    fn tracked_though_ignored(&mut self) -> Result<Vec<BString>, ExportError> {
        Ok(Vec::new())
    }
}

/// Some of a directory's entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// The directory's index in the request.
    pub directory: usize,
    /// If true, the directory holds only the listed entries. If false, entries that are not listed
    /// are unchanged.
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
    /// Set together with `end` if the path is no longer a regular file.
    pub gone: bool,
}
