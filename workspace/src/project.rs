//! What is remembered of a source beside its files.

use bstr::BString;
use serde::{Deserialize, Serialize};

/// The most files, links and directories that one project may have.
pub const MAX_ENTRIES: u64 = 2_000_000;
/// The most content that one project may have, not counting its history.
pub const MAX_BYTES: u64 = 64 << 30;

/// Facts about an imported project that its layer does not hold. Stored with the task.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Project {
    /// The abbreviated id of the commit that was checked out.
    pub revision: Option<String>,
    /// Where the project lies in its repository, such as `crates/app/`. Empty at the root.
    pub prefix: BString,
    /// Ignore patterns from outside the project's own `.gitignore` files, weakest first, as they
    /// would read in a `.gitignore` at its root.
    pub outer_ignore: BString,
    /// The objects that the imported refs and HEAD point at. Commits beyond them are the guest's.
    pub tips: Vec<String>,
    /// The repository names its objects by SHA-256, as a binary patch for it then must.
    pub sha256_objects: bool,
    /// Git rewrites files as it checks them out here: by `core.autocrlf=true`, `core.eol=crlf`, or
    /// an `eol=crlf`, `filter`, `ident` or `working-tree-encoding` attribute.
    pub converts_content: bool,
    /// Files of the source that were not imported, such as secrets. A patch never replaces them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<BString>,
}
