//! Where the daemon keeps things, and how it deletes them.

use std::env;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::ErrorKind::{NotADirectory, NotFound, QuotaExceeded, StorageFull};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use dynocap_workspace::export::Budget;

use crate::error::{Context, Error, Result, blocking};
use crate::record::{ClientName, SandboxId};

const SPARES: &str = "spares";
const TASKS: &str = "tasks";
/// Files that are deleted as the daemon starts, so that it can start on a full disk.
const RESERVE: &str = "reserve";
/// Some disks run out of inodes first, and a start needs one each for its socket and SQLite's files.
const RESERVE_FILES: usize = 8;
const RESERVE_FILE_BYTES: usize = 64 << 10;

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
        remove(&root.join(RESERVE));
        for transient in [home.tmp(), root.join(SPARES)] {
            // An empty directory is left in place, since a full disk might not give it back.
            if !fs::read_dir(&transient).is_ok_and(|mut entries| entries.next().is_none()) {
                remove(&transient);
                create(&transient)?;
            }
        }
        create(&root.join(TASKS))?;
        Ok(home)
    }

    /// Sets aside the space that the next start needs, or as much of it as the disk has.
    pub fn reserve_space(&self) {
        let directory = self.root.join(RESERVE);
        // Random bytes take their full size on a disk that compresses.
        let mut content = vec![0; RESERVE_FILE_BYTES];
        rand::fill(&mut content[..]);
        let write = |index: usize| fs::write(directory.join(index.to_string()), &content);
        if let Err(error) =
            fs::create_dir_all(&directory).and_then(|()| (0..RESERVE_FILES).try_for_each(write))
        {
            tracing::warn!(%error, "could not reserve space for the next start");
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// What can be made again. Other daemons may share it.
    pub fn cache(&self) -> &Path {
        &self.cache
    }

    /// Where machines wait for a sandbox, unless `DYNOCAP_SPARES` is `0`.
    pub fn spares(&self) -> Option<PathBuf> {
        let wanted = env::var_os("DYNOCAP_SPARES").is_none_or(|value| value != "0");
        wanted.then(|| self.root.join(SPARES))
    }

    /// Whether this home has been set up for remote clients.
    pub fn has_clients(&self) -> bool {
        self.root.join("remote").exists()
    }

    /// Holds a directory for each remote client.
    pub fn client_layers(&self) -> PathBuf {
        self.root.join("remote/layers")
    }

    /// Holds a link to each runtime in the cache that was built for this client.
    pub fn client_runtimes(&self, client: &ClientName) -> PathBuf {
        self.root.join("remote/runtimes").join(client.to_string())
    }

    fn tmp(&self) -> PathBuf {
        self.root.join("tmp")
    }

    fn unused_tmp(&self) -> PathBuf {
        self.tmp().join(format!("{:016x}", rand::random::<u64>()))
    }

    pub fn sandbox(&self, id: &SandboxId) -> SandboxDirectory {
        SandboxDirectory::of(&self.root, id)
    }

    /// An empty directory from which a rename reaches any other place in the home.
    pub fn scratch(&self) -> Result<Scratch> {
        let path = self.unused_tmp();
        fs::create_dir(&path).at("create", &path)?;
        Ok(Scratch { path, budget: None })
    }

    /// Deletes a directory so that a crash leaves all of it or none of it in place.
    pub async fn discard(&self, path: PathBuf) -> Result<()> {
        let trash = self.unused_tmp();
        blocking(move || match fs::rename(&path, &trash) {
            Err(error) if error.kind() == NotFound => Ok(()),
            // On a full disk even a rename can fail, and deleting is how the user makes room.
            Err(error) if matches!(error.kind(), StorageFull | QuotaExceeded) => {
                dynocap_machine::remove_directory(&path).at("delete", &path)
            }
            moved => moved.map(|()| remove(&trash)).at("delete", &path),
        })
        .await
    }

    /// True the first time that this home is asked about `topic`.
    pub fn is_first_notice(&self, topic: &str) -> bool {
        File::create_new(self.root.join(format!("{topic}.noted"))).is_ok()
    }
}

fn remove(path: &Path) {
    match dynocap_machine::remove_directory(path) {
        Err(error) if error.kind() != NotFound => {
            tracing::warn!(path = %path.display(), %error, "could not delete");
        }
        _ => {}
    }
}

/// A temporary directory. It is deleted when dropped, unless it was renamed away.
pub struct Scratch {
    path: PathBuf,
    budget: Option<Budget>,
}

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Keeps an export's budget, and so its room in a quota, until the directory has been deleted.
    pub fn with_budget(mut self, budget: Budget) -> Self {
        self.budget = Some(budget);
        self
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let (path, budget) = (std::mem::take(&mut self.path), self.budget.take());
        tokio::task::spawn_blocking(move || {
            remove(&path);
            drop(budget);
            // The work that needs scratch space is also what fills the heap: imports and exports.
            crate::heap::release();
        });
    }
}

/// One sandbox's files. Which of them exist decides its phase after a crash.
#[derive(Clone)]
pub struct SandboxDirectory(PathBuf);

impl SandboxDirectory {
    pub fn of(home: &Path, id: &SandboxId) -> Self {
        Self(home.join(TASKS).join(id.as_str()))
    }

    /// Every sandbox directory in a home, whether or not the store knows it.
    pub fn all(home: &Path) -> Result<Vec<(SandboxId, Self)>> {
        let tasks = home.join(TASKS);
        let entries = match fs::read_dir(&tasks) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(Vec::new()),
            entries => entries.at("list", &tasks)?,
        };
        let mut all = Vec::new();
        for entry in entries {
            let entry = entry.at("list", &tasks)?;
            let id = entry.file_name().to_str().and_then(SandboxId::parse);
            all.extend(id.filter(|_| entry.path().is_dir()).map(|id| (id, Self(entry.path()))));
        }
        Ok(all)
    }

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

    /// The store's copy of the sandbox's record.
    pub fn record(&self) -> PathBuf {
        self.0.join("record.json")
    }

    /// The store's copy of the records of the sandbox's commands.
    pub fn commands(&self) -> PathBuf {
        self.0.join("commands.jsonl")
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
