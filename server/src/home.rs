//! Where the daemon keeps things, and how it deletes them.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::error::{Context, Error, Result, blocking};
use crate::sandbox::SandboxId;

const SPARES: &str = "spares";

/// A home that this process has to itself for as long as the value lives.
pub struct Home {
    root: PathBuf,
    cache: PathBuf,
    _lock: File,
}

impl Home {
    /// Takes the home's lock, and clears what an earlier daemon left half done.
    pub fn lock(root: &Path, cache: &Path) -> Result<Self> {
        let create = |path: &Path| {
            DirBuilder::new().recursive(true).mode(0o700).create(path).at("create", path)
        };
        create(root)?;
        let path = root.join("daemon.lock");
        let lock = File::options().create(true).append(true).open(&path).at("open", &path)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(Error::HomeInUse(root.to_owned())),
            Err(TryLockError::Error(error)) => return Err(error).at("lock", &path),
        }
        let home = Self { root: root.to_owned(), cache: cache.to_owned(), _lock: lock };
        for transient in [home.tmp(), root.join(SPARES)] {
            remove(&transient);
            create(&transient)?;
        }
        create(&root.join("tasks"))?;
        Ok(home)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// What can be made again. Other daemons may share it.
    pub fn cache(&self) -> &Path {
        &self.cache
    }

    pub fn store(&self) -> PathBuf {
        self.root.join("state.db")
    }

    /// Where machines wait for a sandbox, unless `DYNOCAP_SPARES` is `0`.
    pub fn spares(&self) -> Option<PathBuf> {
        let wanted = env::var_os("DYNOCAP_SPARES").is_none_or(|value| value != "0");
        wanted.then(|| self.root.join(SPARES))
    }

    /// Holds a directory for each remote client.
    pub fn client_layers(&self) -> PathBuf {
        self.root.join("remote/layers")
    }

    fn tmp(&self) -> PathBuf {
        self.root.join("tmp")
    }

    fn unused_tmp(&self) -> PathBuf {
        self.tmp().join(format!("{:016x}", rand::random::<u64>()))
    }

    pub fn sandbox(&self, id: &SandboxId) -> SandboxDirectory {
        SandboxDirectory(self.root.join("tasks").join(id.as_str()))
    }

    /// An empty directory from which a rename reaches any other place in the home.
    pub fn scratch(&self) -> Result<Scratch> {
        let path = self.unused_tmp();
        fs::create_dir(&path).at("create", &path)?;
        Ok(Scratch(path))
    }

    /// Deletes a directory so that a crash leaves all of it or none of it in place.
    pub async fn discard(&self, path: PathBuf) -> Result<()> {
        let trash = self.unused_tmp();
        blocking(move || match fs::rename(&path, &trash) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            // On a full disk even a rename can fail, and deleting is how the user makes room.
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                dynocap_machine::remove_directory(&path).at("delete", &path)
            }
            moved => moved.map(|()| remove(&trash)).at("delete", &path),
        })
        .await
    }

    /// True the first time that this home is asked about `topic`.
    pub fn first_mention(&self, topic: &str) -> bool {
        File::create_new(self.root.join(format!("{topic}.noted"))).is_ok()
    }
}

fn remove(path: &Path) {
    match dynocap_machine::remove_directory(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!(path = %path.display(), %error, "could not delete");
        }
        _ => {}
    }
}

/// A temporary directory. It is deleted when dropped, unless it was renamed away.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let path = std::mem::take(&mut self.0);
        tokio::task::spawn_blocking(move || {
            remove(&path);
            // The work that needs scratch space is also what fills the heap: imports and exports.
            crate::heap::release();
        });
    }
}

/// One sandbox's files. Which of them exist decides its phase after a crash.
#[derive(Clone)]
pub struct SandboxDirectory(PathBuf);

impl SandboxDirectory {
    /// Lays out a new sandbox's directory in `scratch`, to be renamed into place.
    pub fn draft(scratch: &Scratch) -> Result<Self> {
        let draft = Self(scratch.path().to_owned());
        for path in [draft.machine(), draft.layers()] {
            fs::create_dir(&path).at("create", &path)?;
        }
        Ok(draft)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The backend's own: the work disk and the console log.
    pub fn machine(&self) -> PathBuf {
        self.0.join("machine")
    }

    /// Links to the layers that the machine boots from, so that the cache may drop its own.
    pub fn layers(&self) -> PathBuf {
        self.0.join("layers")
    }

    pub fn runtime_layer(&self) -> PathBuf {
        self.layers().join("runtime")
    }

    pub fn mounted_layer(&self, index: usize) -> PathBuf {
        self.layers().join(index.to_string())
    }

    /// The imported project. It outlives the machine, because `apply` merges against it.
    pub fn baseline(&self) -> PathBuf {
        self.0.join("baseline")
    }

    pub fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub fn journal(&self, index: u32) -> PathBuf {
        self.logs().join(index.to_string())
    }

    /// The connection log, as of the last time that the machine ended.
    pub fn connections(&self) -> PathBuf {
        self.0.join("connections.json")
    }

    pub fn result(&self) -> PathBuf {
        self.0.join("result")
    }
}

/// Makes a file's content, or a directory's entries, survive a power cut.
pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).at("sync", path)
}
