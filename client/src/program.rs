//! Finds the daemon's executable and identifies its build.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use dynocap_proto::{ErrorCode, Failure};

const NAME: &str = "dynocapd";

/// The `dynocapd` that was installed beside the running program.
pub fn daemon_program() -> Result<PathBuf, Failure> {
    // On macOS, `current_exe` may return the symlink that the program was started through.
    let this = env::current_exe().and_then(fs::canonicalize);
    Ok(this.map_err(|error| missing(Path::new(NAME), error))?.with_file_name(NAME))
}

/// Identifies the build of the installed daemon. A running daemon with another id is from another
/// build.
///
/// The id is made from the file's size and modification time, so it needs no build script and costs
/// one `stat`.
pub fn build_id() -> Result<String, Failure> {
    let program = daemon_program()?;
    let file = fs::metadata(&program).map_err(|error| missing(&program, error))?;
    Ok(format!("{:x}-{:x}-{:x}", file.mtime(), file.mtime_nsec(), file.len()))
}

pub(crate) fn missing(program: &Path, cause: io::Error) -> Failure {
    Failure::new(
        ErrorCode::DaemonUnavailable,
        format!("Cannot run the daemon, {}: {cause}.", program.display()),
        "Install dynocap again, and keep `dynocapd` in the same directory as the other programs.",
    )
}
