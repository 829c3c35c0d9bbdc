//! A sandbox's state at one moment: its disk, and for a live snapshot its memory too. Checkpoints and
//! forks are both made from snapshots.

use std::fs;
use std::io::ErrorKind::NotFound;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dynocap_gateway::Name;
use dynocap_guest_protocol::FreezeRequest;

use super::{LockedSandbox, Sandbox};
use crate::error::{Context, Error, Result, blocking};
use crate::home;
use crate::record::Phase;

/// The directory of a snapshot.
#[derive(Clone)]
pub struct Snapshot(pub PathBuf);

impl Snapshot {
    /// The snapshot's disk, laid out as a machine's directory. Machines run only on copies of it.
    fn disk(&self) -> PathBuf {
        self.0.join("machine")
    }

    /// Moves the disk onto the empty machine directory `to`.
    pub fn move_disk(&self, to: &Path) -> Result<()> {
        fs::rename(self.disk(), to).at("create", to)
    }

    pub fn memory(&self) -> PathBuf {
        self.0.join("memory")
    }

    fn names_file(&self) -> PathBuf {
        self.memory().join("names.json")
    }

    /// The host names whose addresses the processes in the memory may know.
    pub fn names(&self) -> Result<Vec<Name>> {
        let path = self.names_file();
        fs::read(&path).and_then(|json| Ok(serde_json::from_slice(&json)?)).at("read", &path)
    }

    /// Gives `to` hard links to the memory, which then outlives this snapshot.
    pub fn share_memory(&self, to: &Self) -> Result<()> {
        link_files(&self.memory(), &to.memory())
    }

    /// The records of what had been applied when a checkpoint was taken.
    pub fn applied(&self) -> PathBuf {
        self.0.join("applied")
    }

    /// Makes the snapshot survive a power cut.
    pub fn sync(&self) -> Result<()> {
        [self.disk(), self.memory(), self.applied(), self.0.clone()]
            .iter()
            .try_for_each(|it| sync_files(it))
    }
}

/// Gives `to` a hard link to each file in `from`, if that directory exists. A file that is renamed
/// meanwhile is left out, as happens to a draft when a remote client reports its apply.
pub fn link_files(from: &Path, to: &Path) -> Result<()> {
    for entry in home::list(from)? {
        fs::create_dir_all(to).at("create", to)?;
        match fs::hard_link(entry.path(), to.join(entry.file_name())) {
            Err(error) if error.kind() == NotFound => {}
            linked => linked.at("copy", &entry.path())?,
        }
    }
    Ok(())
}

/// Syncs a directory, if it exists, and each of its files that has only one hard link.
pub fn sync_files(directory: &Path) -> Result<()> {
    if !directory.try_exists().at("look for", directory)? {
        return Ok(());
    }
    for entry in home::list(directory)? {
        let file = entry.metadata().at("read", &entry.path())?;
        if file.is_file() && file.len() > 0 && file.nlink() == 1 {
            home::sync(&entry.path())?;
        }
    }
    home::sync(directory)
}

impl Sandbox {
    /// Fails unless the sandbox is running or stopped.
    fn require_disk(&self, action: &'static str) -> Result<()> {
        match self.record() {
            record if matches!(record.phase, Phase::Running | Phase::Stopped) => Ok(()),
            record => Err(record.wrong_phase(action)),
        }
    }

    /// Takes the lifecycle lock of a running or stopped sandbox.
    pub(super) async fn lock_disk(self: &Arc<Self>, action: &'static str) -> Result<LockedSandbox> {
        // Also check before waiting for the lock, because a finish can hold the lock for hours. A
        // start holds it only briefly.
        if self.record().phase != Phase::Booting {
            self.require_disk(action)?;
        }
        let locked = self.lock_lifecycle().await?;
        locked.require_disk(action).map(|()| locked)
    }
}

impl LockedSandbox {
    /// Writes a snapshot into an empty directory. The sandbox goes on as it was.
    pub async fn take_snapshot(&self, to: &Snapshot, is_live: bool) -> Result<()> {
        let record = self.record();
        let (backend, disk) = (self.launcher.backend(record.setup.backend)?, to.disk());
        fs::create_dir(&disk).at("create", &disk)?;
        if !is_live {
            let running = self.running_machine();
            let machine = running.as_ref().map(|running| &running.machine);
            let _frozen = match machine {
                Some(machine) => Some(self.freeze(machine, FreezeRequest::default()).await?),
                None => None,
            };
            return Ok(backend.copy_disk(&self.directory.machine(), machine, &disk).await?);
        }
        if !backend.can_save_memory() {
            return Err(Error::usage(
                format!(
                    "Cannot save the memory of {}: its backend, {}, cannot do that here.",
                    record.label(),
                    record.setup.backend
                ),
                "Leave out --live to keep only the files. Saving memory takes the qemu backend.",
            ));
        }
        let (running, memory) = (self.require_running("save the memory of")?, to.memory());
        fs::create_dir(&memory).at("create", &memory)?;
        let how = FreezeRequest { processes: true, unless_alone: false };
        let _frozen = self.freeze(&running.machine, how).await?;
        backend.save_memory(&running.machine, &disk, &memory).await?;
        let names = serde_json::to_vec(&running.gateway.names()).expect("names are plain data");
        let path = to.names_file();
        blocking(move || fs::write(&path, names).at("write", &path)).await
    }

    /// Gives the empty machine directory `to` a copy of a snapshot's disk.
    pub async fn copy_disk_of(&self, snapshot: &Snapshot, to: &Path) -> Result<()> {
        let backend = self.launcher.backend(self.record().setup.backend)?;
        Ok(backend.copy_disk(&snapshot.disk(), None, to).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_linked_while_another_is_renamed() {
        let root = tempfile::tempdir().unwrap();
        let from = root.path().join("from");
        let draft = |number: u32| from.join(format!("{number}.draft"));
        fs::create_dir(&from).unwrap();
        fs::write(from.join("record"), "kept").unwrap();
        fs::write(draft(0), "").unwrap();
        std::thread::scope(|scope| {
            let renamer = scope
                .spawn(|| (0..5000).for_each(|it| fs::rename(draft(it), draft(it + 1)).unwrap()));
            loop {
                let to = tempfile::tempdir_in(root.path()).unwrap();
                link_files(&from, to.path()).unwrap();
                assert_eq!(fs::read(to.path().join("record")).unwrap(), b"kept");
                if renamer.is_finished() {
                    break;
                }
            }
        });
    }
}
