//! The checks and repairs of the host, the cache and the database.
//!
//! `dynocap doctor` calls them in its own process, because the daemon may be what is broken. No
//! check changes anything.

mod finding;
pub mod host;
pub mod images;
pub mod signing;
pub mod store;

use std::path::{Path, PathBuf};

use dynocap_machine::BackendKind;
use dynocap_runtime::{RuntimeName, Runtimes};

pub use self::finding::{Finding, Fix, Status};

/// What the checks examine.
pub struct Installation {
    pub home: PathBuf,
    pub cache: PathBuf,
    /// The runtimes and the kernel in `cache`.
    pub runtimes: Runtimes,
    pub backend: BackendKind,
    /// The runtime that must be prepared, if there is a project.
    pub runtime: Option<RuntimeName>,
    /// The `dynocap doctor --fix` command line that repairs this installation.
    pub fix_command: String,
}

/// Quotes a path for a command that the user may paste into a shell.
pub fn quoted(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).expect("a path holds no NUL").into_owned()
}
