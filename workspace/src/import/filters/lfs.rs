//! Git LFS pointers and object storage, as `docs/spec.md` in Git LFS describes them.

use std::collections::HashMap;
use std::path::PathBuf;

use bstr::ByteSlice;

use crate::git::command::Cancelled;
use crate::git::object::{ObjectId, id_lines};
use crate::import::ImportError;
use crate::import::checkout::Checkout;
use crate::import::pack::ScratchRepository;

/// The value of the `filter` attribute.
pub const FILTER: &str = "lfs";
/// The first line of every pointer.
pub const VERSION_LINE: &str = "version https://git-lfs.github.com/spec/v1\n";
/// The lengths of a pointer whose size has from 1 to 20 digits.
const POINTER_BYTES: std::ops::RangeInclusive<usize> = 126..=145;

/// What Git stores in place of a file's content.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub sha256: ObjectId,
    pub size: u64,
}

impl Pointer {
    /// Parses a pointer. A pointer with extension lines gives `None`, because its object is not the
    /// file's content.
    fn parse(blob: &[u8]) -> Option<Self> {
        let fields = blob.to_str().ok()?.strip_prefix(VERSION_LINE)?.strip_prefix("oid sha256:")?;
        let (digits, size) = fields.strip_suffix('\n')?.split_once("\nsize ")?;
        let sha256 = ObjectId::from_hex(digits.as_bytes()).filter(|_| digits.len() == 64)?;
        Some(Self { sha256, size: size.parse().ok()? })
    }
}

/// The directory that holds a repository's LFS `objects`. It may not exist.
pub fn storage(checkout: &Checkout) -> PathBuf {
    let configured = checkout.config.path("lfs.storage", &checkout.common_dir);
    configured.unwrap_or_else(|| checkout.common_dir.join("lfs"))
}

/// The path of an object in the storage directory, given the object's 64 hexadecimal digits.
pub fn object_path(digits: &str) -> String {
    format!("objects/{}/{}/{digits}", &digits[..2], &digits[2..4])
}

/// Finds and parses the LFS pointers among the Git objects `ids`.
pub fn pointers(
    store: &ScratchRepository,
    ids: impl Iterator<Item = ObjectId>,
    cancelled: Cancelled<'_>,
) -> Result<HashMap<ObjectId, Pointer>, ImportError> {
    let cat_file = |mode, ids: Vec<ObjectId>| {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let git = store.git().args(["cat-file", mode, "--buffer"]);
        git.input(&id_lines(&ids)).until(cancelled).run()
    };
    let headers = cat_file("--batch-check", ids.collect())?;
    let blobs = headers.lines().filter_map(blob_header);
    let candidates = blobs.filter(|(_, size)| POINTER_BYTES.contains(size)).map(|(id, _)| id);
    let output = cat_file("--batch", candidates.collect())?;
    let (mut pointers, mut rest) = (HashMap::new(), output.as_slice());
    while let Some((header, after)) = rest.split_once_str("\n") {
        rest = after;
        // A newline follows the content of each blob.
        if let Some((id, size)) = blob_header(header)
            && let Some(blob) = rest.split_off(..size + 1)
        {
            pointers.extend(Pointer::parse(&blob[..size]).map(|pointer| (id, pointer)));
        }
    }
    Ok(pointers)
}

/// The id and size in a line of `git cat-file`'s batch output, if the line is about a blob.
fn blob_header(line: &[u8]) -> Option<(ObjectId, usize)> {
    let (id, size) = line.split_once_str(" blob ")?;
    Some((ObjectId::from_hex(id)?, size.to_str().ok()?.parse().ok()?))
}
