//! Where the built programs, the sources, the tools and the shared cache are, and where tests may write.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The path of a built program. `cargo test` does not build another package's programs, so
/// `make test` builds them.
pub fn binary(name: &str) -> PathBuf {
    let this = env::current_exe().unwrap();
    let nearby = this.ancestors().skip(1).take(2).map(Path::to_owned);
    let target = env::var_os("CARGO_TARGET_DIR").map(|target| Path::new(&target).join("debug"));
    let found = nearby.chain(target).map(|directory| directory.join(name)).find(|p| p.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built: run `cargo build -p dynocap` first"))
}

/// The path of a file in the checkout.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// The path of a tool that `deploy/setup.sh test` installed, given its path in the development
/// cache.
pub fn dev_tool(path: &str) -> PathBuf {
    let path = dev_cache().join(path);
    assert!(path.exists(), "{} is not installed: run `deploy/setup.sh test`", path.display());
    path
}

/// Like [`dev_tool`], for a tool that is installed only if the system has no usable version.
pub fn optional_dev_tool(path: &str) -> Option<PathBuf> {
    Some(dev_cache().join(path)).filter(|path| path.exists())
}

/// The downloads, runtimes and templates that all tests share.
pub fn shared_cache() -> PathBuf {
    env::var_os("DYNOCAP_CACHE").map_or_else(|| dev_cache().join("cache"), PathBuf::from)
}

/// The Makefile's `DEV_CACHE`.
pub fn dev_cache() -> PathBuf {
    let user_cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let user_cache = user_cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    user_cache.expect("set HOME or XDG_CACHE_HOME").join("dynocap-dev")
}

/// The directory for tests' files. It is on the cache's file system, so that a task can pin its
/// runtime by hard link.
pub(crate) fn scratch() -> PathBuf {
    let cache = shared_cache();
    fs::create_dir_all(&cache).unwrap();
    let device = |path: &Path| fs::metadata(path).unwrap().dev();
    if device(&env::temp_dir()) == device(&cache) { env::temp_dir() } else { cache.join("..") }
}
