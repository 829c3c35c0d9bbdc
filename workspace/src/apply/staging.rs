//! The directory in the target that holds the new files before an apply, and the old files
//! afterwards.
//!
//! Files move between this directory and the target only by renames that overwrite nothing in the
//! target. So whatever the user saves, and whenever a process dies, each file is in one of the two
//! places.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{self, AtFlags, OFlags, RenameFlags, Stat};
use rustix::io::Errno;

use super::target::{self, ExistingFile, Found, Target};
use super::{crash_point, flush};
use crate::export::{Mode, spool};
use crate::names;

pub const PREFIX: &str = ".dynocap-apply-";
/// The file that holds a second copy of the new contents, one after another. An undo uses the
/// copies as merge bases.
pub const BASES: &str = "merge-bases";

/// The two names that one entry's files can have in the staging directory. The new file starts
/// under the first name.
pub fn slots(index: usize) -> [String; 2] {
    [format!("{index}.a"), format!("{index}.b")]
}

pub struct Staging<'a> {
    pub target: &'a Target,
    name: String,
    directory: OwnedFd,
    can_exchange: bool,
}

impl<'a> Staging<'a> {
    pub fn create(target: &'a Target, id: &str) -> io::Result<Self> {
        crash_point();
        fs::mkdirat(&target.root, format!("{PREFIX}{id}"), fs::Mode::RWXU)?;
        let staging = Self::open(target, id)?;
        // The `.gitignore` keeps `git add` and `git clean` away from the files that a crash leaves
        // here.
        staging.create_file(".gitignore", Mode::Regular)?.write_all(b"*\n")?;
        flush::one(&target.root)?;
        Ok(staging)
    }

    pub fn open(target: &'a Target, id: &str) -> io::Result<Self> {
        let name = format!("{PREFIX}{id}");
        let directory = target::open_directory(&target.root, name.as_bytes())?;
        let mut staging = Self { target, name, directory, can_exchange: false };
        staging.can_exchange = staging.try_exchange().is_ok();
        #[cfg(test)]
        {
            staging.can_exchange &= super::tests::MAY_EXCHANGE.get();
        }
        Ok(staging)
    }

    pub fn exists(target: &Target, id: &str) -> io::Result<bool> {
        Ok(target::stat(&target.root, format!("{PREFIX}{id}").as_bytes())?.is_some())
    }

    /// Deletes the staging directory and its contents, if the directory exists.
    pub fn remove(target: &Target, id: &str) -> io::Result<()> {
        crash_point();
        let root = cap_std::fs::Dir::from_std_file(target.root.try_clone()?.into());
        match root.remove_dir_all(format!("{PREFIX}{id}")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.and_then(|()| flush::one(&target.root)),
        }
    }

    /// Tests on two empty files whether the file system can exchange two names.
    fn try_exchange(&self) -> io::Result<()> {
        let [a, b] = ["probe.a", "probe.b"];
        self.create_file(a, Mode::Regular)?;
        self.create_file(b, Mode::Regular)?;
        fs::renameat_with(self, a, self, b, RenameFlags::EXCHANGE)?;
        // The first name is gone if the file system ignored the flag.
        self.delete(a).and(self.delete(b))
    }

    pub fn create_file(&self, name: &str, mode: Mode) -> io::Result<File> {
        let _ = fs::unlinkat(self, name, AtFlags::empty());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = if mode == Mode::Executable { 0o777 } else { 0o666 };
        Ok(fs::openat(self, name, flags, fs::Mode::from_raw_mode(mode))?.into())
    }

    /// Writes a file that takes its permissions and owner from `predecessor`.
    pub fn write(
        &self,
        name: &str,
        content: impl Read,
        mode: Mode,
        predecessor: Option<ExistingFile>,
    ) -> io::Result<File> {
        crash_point();
        let mut out = self.create_file(name, mode)?;
        spool::copy(content, &mut out)?;
        if let Some(old) = predecessor.filter(|old| old.fingerprint.mode != Mode::Symlink) {
            let kept = old.stat.st_mode & 0o777;
            let mode = match mode {
                mode if mode == old.fingerprint.mode => kept,
                // Grant execute permission to everyone who may read the file.
                Mode::Executable => kept | 0o100 | (kept & 0o044) >> 2,
                _ => kept & 0o666,
            };
            fs::fchmod(&out, fs::Mode::from_raw_mode(mode))?;
            // Keep the owner, so that root does not take over the files that it edits. For other
            // users the call may fail, which is harmless.
            let _ = std::os::unix::fs::fchown(&out, Some(old.stat.st_uid), Some(old.stat.st_gid));
        }
        Ok(out)
    }

    pub fn open_file(&self, name: &str) -> io::Result<File> {
        target::open_file(self, name.as_bytes())
    }

    pub fn merge_base(&self, offset: u64, size: u64) -> io::Result<Vec<u8>> {
        let mut content = vec![0; size as usize];
        self.open_file(BASES)?.read_exact_at(&mut content, offset)?;
        Ok(content)
    }

    pub fn inspect(&self, slot: &str) -> io::Result<Found> {
        target::inspect(self, slot.as_bytes())
    }

    pub fn stat(&self, slot: &str) -> io::Result<Option<Stat>> {
        target::stat(self, slot.as_bytes())
    }

    /// Whether the directory in `slot` holds nothing but directories.
    pub fn holds_no_file(&self, slot: &str) -> io::Result<bool> {
        self.target.holds_only(&names::join(self.name.as_bytes(), slot.as_bytes()), &|_| false)
    }

    pub fn delete(&self, slot: &str) -> io::Result<()> {
        crash_point();
        Ok(fs::unlinkat(self, slot, AtFlags::empty())?)
    }

    /// Moves what is at `path` into `slot`.
    pub fn take(&self, path: &[u8], slot: &str) -> io::Result<()> {
        crash_point();
        let (parent, name) = self.target.parent(path)?;
        Ok(fs::renameat(parent, name, self, slot)?)
    }

    /// Moves what is in `slot` to `path`, and makes the directories above it. Fails with
    /// `AlreadyExists` if the path is taken.
    pub fn put(&self, slot: &str, path: &[u8]) -> io::Result<()> {
        crash_point();
        let (parent, name) = self.target.make_parent(path)?;
        crash_point();
        let unsupported = [Errno::INVAL, Errno::NOSYS, Errno::NOTSUP];
        match fs::renameat_with(self, slot, &parent, name, RenameFlags::NOREPLACE) {
            Err(error) if unsupported.contains(&error) => match target::stat(&parent, name)? {
                Some(_) => Err(io::ErrorKind::AlreadyExists.into()),
                None => Ok(fs::renameat(self, slot, parent, name)?),
            },
            result => Ok(result?),
        }
    }

    /// Moves the file in `slot` to `path`, and returns the slot that now holds the path's previous
    /// file.
    ///
    /// With an atomic exchange, the path is never missing. If the file system cannot exchange, the
    /// previous file first moves to `spare`.
    pub fn swap<'s>(&self, [slot, spare]: [&'s str; 2], path: &[u8]) -> io::Result<&'s str> {
        if !self.can_exchange {
            self.take(path, spare)?;
            return self.put(slot, path).map(|()| spare);
        }
        crash_point();
        let (parent, name) = self.target.parent(path)?;
        fs::renameat_with(self, slot, parent, name, RenameFlags::EXCHANGE)?;
        Ok(slot)
    }

    /// Makes the moves to and from these paths survive a power cut.
    pub fn flush_moves<'p>(&self, paths: impl Iterator<Item = &'p [u8]>) -> io::Result<()> {
        let mut directories: Vec<_> = paths.flat_map(names::ancestors).collect();
        directories.sort_unstable();
        directories.dedup();
        let target = self.target;
        flush::all(&directories, |path| target.directory(path), &target.root)?;
        flush::one(self)
    }
}

impl AsFd for Staging<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }
}
