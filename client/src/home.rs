//! The directory that holds one daemon's state, and the paths inside that directory.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use dynocap_proto::{ErrorCode, Failure};
use rustix::process::geteuid;
use sha2::{Digest, Sha256};

/// The longest socket path that both macOS and Linux accept.
const MAX_SOCKET_PATH: usize = 103;
const PRIVATE: u32 = 0o700;
const STICKY: u32 = 0o1000;

/// Where a daemon keeps its socket, log, store and tasks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home {
    path: PathBuf,
    cache: PathBuf,
}

impl Home {
    /// Finds the home: `flag`, else `DYNOCAP_HOME`, else `~/.dynocap`. The cache is
    /// `DYNOCAP_CACHE`, else `cache` in the home. No directory is created.
    pub fn locate(flag: Option<&Path>) -> Result<Self, Failure> {
        let path = flag
            .map(Path::to_owned)
            .or_else(|| path_variable("DYNOCAP_HOME"))
            .or_else(|| env::home_dir().map(|user| user.join(".dynocap")))
            .ok_or_else(|| {
                Failure::new(
                    ErrorCode::InvalidUsage,
                    "This user has no home directory to keep dynocap's state in.",
                    "Name a directory with --home or DYNOCAP_HOME.",
                )
            })?;
        let path = resolve(&path).map_err(|error| unusable(&path, error))?;
        let cache = match path_variable("DYNOCAP_CACHE") {
            Some(cache) => std::path::absolute(&cache).map_err(|error| unusable(&cache, error))?,
            None => path.join("cache"),
        };
        Ok(Self { path, cache })
    }

    /// Returns another home at the absolute `path`, which shares this home's cache.
    pub fn with_same_cache(&self, path: &Path) -> Self {
        Self { path: path.into(), cache: self.cache.clone() }
    }

    /// The home's absolute path with links resolved, so that every way to name a home gives the
    /// same socket.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The directory of downloads, runtimes and templates. Several homes may share one cache.
    pub fn cache(&self) -> &Path {
        &self.cache
    }

    /// The log file of a daemon that was started in the background.
    pub fn log(&self) -> PathBuf {
        self.path.join("daemon.log")
    }

    /// Scratch space, emptied whenever the daemon starts.
    pub fn tmp(&self) -> PathBuf {
        self.path.join("tmp")
    }

    /// `daemon.sock` in the home, or a socket in a private directory under `/tmp` if that path
    /// would be too long.
    pub fn socket(&self) -> PathBuf {
        let inside = self.path.join("daemon.sock");
        if inside.as_os_str().len() <= MAX_SOCKET_PATH {
            return inside;
        }
        // TMPDIR and XDG_RUNTIME_DIR are not used, because commands with different environments
        // must find the same socket.
        let digest = Sha256::digest(self.path.as_os_str().as_bytes());
        format!("/tmp/dynocap-{}/{}.sock", geteuid().as_raw(), hex::encode(&digest[..16])).into()
    }

    /// Creates the home and the socket's directory, with access for this user only.
    pub fn create(&self) -> Result<(), Failure> {
        self.check()?;
        let socket = self.socket();
        [self.path()]
            .into_iter()
            .chain(socket.parent())
            .try_for_each(|path| create_private(path).map_err(|error| unusable(path, error)))
    }

    /// Fails if the path exists and cannot be used as a home. The check changes nothing.
    pub fn check(&self) -> Result<(), Failure> {
        // The daemon deletes unknown files in these two directories, so it must have created them
        // itself.
        let foreign = ["tmp", "tasks"].into_iter().find(|name| self.path.join(name).exists());
        if let Some(name) = foreign.filter(|_| !self.lock().exists()) {
            return Err(unusable(&self.path, format!("dynocap did not make the `{name}` in it")));
        }
        match fs::symlink_metadata(&self.path) {
            Ok(found) => check_own(&found).map_err(|error| unusable(&self.path, error)),
            Err(_) => Ok(()),
        }
    }

    /// Whether a daemon holds the home's lock. That daemon may still be starting, or already be
    /// stopping.
    pub fn is_held(&self) -> bool {
        File::open(self.lock())
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    fn lock(&self) -> PathBuf {
        self.path.join("daemon.lock")
    }
}

fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Canonicalises as much of `path` as exists.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == io::ErrorKind::NotFound => {
            Ok(resolve(parent)?.join(name))
        }
        (resolved, ..) => resolved,
    }
}

fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(PRIVATE).create(path)?;
    let found = fs::symlink_metadata(path)?;
    check_own(&found)?;
    if found.mode() & 0o777 != PRIVATE {
        fs::set_permissions(path, Permissions::from_mode(PRIVATE))?;
    }
    Ok(())
}

fn check_own(found: &fs::Metadata) -> io::Result<()> {
    if !found.is_dir() {
        return Err(io::Error::other("it is not a directory"));
    }
    if found.uid() != geteuid().as_raw() {
        return Err(io::Error::other("it belongs to another user"));
    }
    if found.mode() & STICKY != 0 {
        return Err(io::Error::other("it is shared between users"));
    }
    Ok(())
}

pub(crate) fn unusable(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::new(
        ErrorCode::OperationFailed,
        format!("Cannot keep dynocap's state in {}: {cause}.", path.display()),
        "Name a new directory of your own, with a short path, with --home or DYNOCAP_HOME.",
    )
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn home(path: &Path) -> Home {
        Home::locate(Some(path)).unwrap()
    }

    #[test]
    fn every_spelling_of_a_long_home_has_the_same_short_socket() {
        let root = tempfile::tempdir().unwrap();
        let long = root.path().join("x".repeat(150));
        fs::create_dir(&long).unwrap();
        symlink(&long, root.path().join("short")).unwrap();

        let socket = home(&long.join("not/made/yet")).socket();
        assert!(socket.as_os_str().len() <= MAX_SOCKET_PATH);
        assert_eq!(home(&root.path().join("short/not/made/yet")).socket(), socket);
        assert_ne!(home(&long.join("other")).socket(), socket);
    }

    #[test]
    fn a_home_is_made_private() {
        let root = tempfile::tempdir().unwrap();
        fs::set_permissions(root.path(), Permissions::from_mode(0o755)).unwrap();
        home(root.path()).create().unwrap();
        assert_eq!(fs::metadata(root.path()).unwrap().mode() & 0o777, PRIVATE);
    }

    #[test]
    fn a_directory_in_other_use_is_refused() {
        let root = tempfile::tempdir().unwrap();
        let (shared, used) = (root.path().join("shared"), root.path().join("used"));
        fs::create_dir(&shared).unwrap();
        fs::set_permissions(&shared, Permissions::from_mode(0o1777)).unwrap();
        fs::create_dir_all(used.join("tmp")).unwrap();

        assert!(home(&shared).create().unwrap_err().message.contains("shared between users"));
        assert!(home(&used).create().unwrap_err().message.contains("did not make the `tmp`"));
    }

    #[test]
    fn a_link_cannot_stand_in_for_the_socket_directory() {
        let root = tempfile::tempdir().unwrap();
        symlink(root.path(), root.path().join("link")).unwrap();
        assert!(create_private(&root.path().join("link")).is_err());
    }
}
