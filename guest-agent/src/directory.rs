//! An open directory. Its entries are reached by descriptor, one name at a time, so symlinks are
//! never followed and paths have no length limit.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat, openat, statat};
use rustix::io::Errno;

pub struct Directory(OwnedFd);

impl Directory {
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self(File::open(path)?.into()))
    }

    /// Opens a subdirectory. Returns `None` if `name` is missing or is not a directory.
    pub fn child(&self, name: &[u8]) -> io::Result<Option<Self>> {
        Ok(self.open_entry(name, OFlags::DIRECTORY)?.map(Self))
    }

    /// Opens the directory at a relative path. An empty path means this directory.
    pub fn descend(&self, path: &[u8]) -> io::Result<Option<Self>> {
        let mut current = self.child(b".")?;
        for name in components(path) {
            let Some(parent) = current else { break };
            current = parent.child(name)?;
        }
        Ok(current)
    }

    /// Opens a regular file and returns it with its size. Returns `None` for any other entry.
    pub fn file(&self, name: &[u8]) -> io::Result<Option<(File, u64)>> {
        // Without NONBLOCK, opening a FIFO of this name would wait for a writer.
        let Some(file) = self.open_entry(name, OFlags::NONBLOCK)?.map(File::from) else {
            return Ok(None);
        };
        let metadata = file.metadata()?;
        Ok(metadata.is_file().then_some((file, metadata.len())))
    }

    /// Lists each entry's name and `stat`. An entry that is deleted during the listing is left out.
    pub fn entries(&self) -> io::Result<impl Iterator<Item = io::Result<(Vec<u8>, Stat)>>> {
        let stat = move |entry: rustix::io::Result<rustix::fs::DirEntry>| {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if name == b"." || name == b".." {
                return Ok(None);
            }
            let stat = none_if_absent(statat(self, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW))?;
            Ok(stat.map(|stat| (name.to_vec(), stat)))
        };
        Ok(rustix::fs::Dir::read_from(self)?.filter_map(move |entry| stat(entry).transpose()))
    }

    /// Reads a symlink. Returns `None` if `name` is missing or is not a symlink.
    pub fn link_target(&self, name: &[u8]) -> io::Result<Option<Vec<u8>>> {
        match rustix::fs::readlinkat(self, name, Vec::new()) {
            Err(Errno::INVAL) => Ok(None),
            target => Ok(none_if_absent(target)?.map(|target| target.into_bytes())),
        }
    }

    fn open_entry(&self, name: &[u8], flags: OFlags) -> io::Result<Option<OwnedFd>> {
        let flags = flags | OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC;
        none_if_absent(openat(self, name, flags, Mode::empty()))
    }
}

impl AsFd for Directory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// Turns the errors that mean "missing" or "wrong file type" into `None`.
fn none_if_absent<T>(outcome: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NXIO) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
