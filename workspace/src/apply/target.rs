//! Accesses the user's directory one path component at a time, so that no link is ever followed.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use rustix::fs::{self, AtFlags, FileType, OFlags, Stat};
use rustix::io::Errno;

use crate::export::spool::{self, Fingerprinter};
use crate::export::{Fingerprint, Mode};
use crate::names;

pub struct Target {
    pub path: PathBuf,
    pub root: OwnedFd,
}

/// What exists at a path.
pub enum Found {
    Nothing,
    /// One of the path's parents is a file or a link instead of a directory.
    Below {
        obstacle: BString,
        is_link: bool,
    },
    Directory,
    File(ExistingFile),
    /// A socket, FIFO or device.
    Special,
}

/// A file or a link, with its hash and metadata at the time it was inspected.
#[derive(Clone, Copy)]
pub struct ExistingFile {
    pub fingerprint: Fingerprint,
    pub stat: Stat,
}

/// Whether two `stat` results show that a file was neither written to nor replaced in between.
pub fn is_untouched(earlier: &Stat, now: &Stat) -> bool {
    let stamp = |s: &Stat| (s.st_dev, s.st_ino, s.st_mode, s.st_size, s.st_mtime, s.st_mtime_nsec);
    stamp(earlier) == stamp(now)
}

/// A file's device and inode, which identify the file under any spelling of its name on a
/// case-insensitive disk.
pub fn identity(stat: &Stat) -> (i128, i128) {
    (stat.st_dev.into(), stat.st_ino.into())
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub fn stat(directory: impl AsFd, name: &[u8]) -> io::Result<Option<Stat>> {
    match fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        result => Ok(Some(result?)),
    }
}

pub fn open_directory(parent: impl AsFd, name: &[u8]) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(fs::openat(parent, name, flags, fs::Mode::empty())?)
}

pub fn open_file(parent: impl AsFd, name: &[u8]) -> io::Result<File> {
    // Without NONBLOCK, the call would hang if the file had just been replaced by a FIFO.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(fs::openat(parent, name, flags, fs::Mode::empty())?.into())
}

/// Hashes the entry `name` of `parent`.
pub fn inspect(parent: impl AsFd, name: &[u8]) -> io::Result<Found> {
    let Some(stat) = stat(&parent, name)? else { return Ok(Found::Nothing) };
    let fingerprint = match kind(&stat) {
        FileType::Directory => return Ok(Found::Directory),
        FileType::Symlink => {
            Fingerprint::of(Mode::Symlink, fs::readlinkat(parent, name, Vec::new())?.as_bytes())
        }
        FileType::RegularFile => {
            let mut content = Fingerprinter::default();
            spool::copy(open_file(parent, name)?, &mut content)?;
            content.fingerprint(Mode::of_file(stat.st_mode & 0o100 != 0))
        }
        _ => return Ok(Found::Special),
    };
    Ok(Found::File(ExistingFile { fingerprint, stat }))
}

impl Target {
    /// Opens the target directory. Links in `path` itself are followed, because the user named that
    /// path.
    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let path = path.canonicalize()?;
        Ok(Self { root: fs::open(&path, flags, fs::Mode::empty())?, path })
    }

    pub fn inode(&self) -> io::Result<u64> {
        Ok(fs::fstat(&self.root)?.st_ino)
    }

    /// Opens the parent directory of `path`, and returns it with the last component of `path`.
    pub fn parent<'a>(&self, path: &'a [u8]) -> io::Result<(OwnedFd, &'a [u8])> {
        let (above, name) = names::split(path);
        let mut components = above.split_str("/").filter(|component| !component.is_empty());
        Ok((components.try_fold(self.root.try_clone()?, open_directory)?, name))
    }

    /// Like [`Self::parent`], but first creates any missing directories.
    pub fn make_parent<'a>(&self, path: &'a [u8]) -> io::Result<(OwnedFd, &'a [u8])> {
        let mut parent = self.root.try_clone()?;
        for slash in path.find_iter("/") {
            let name = names::split(&path[..slash]).1;
            match fs::mkdirat(&parent, name, fs::Mode::from_raw_mode(0o777)) {
                Ok(()) | Err(Errno::EXIST) => parent = open_directory(parent, name)?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok((parent, names::split(path).1))
    }

    /// Opens the directory at `path`. Returns `None` if the path is missing or is not a directory.
    pub fn directory(&self, path: &[u8]) -> io::Result<Option<OwnedFd>> {
        match self.parent(path).and_then(|(parent, name)| open_directory(parent, name)) {
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
                _ => Err(error),
            },
            Ok(directory) => Ok(Some(directory)),
        }
    }

    /// Removes the directory at `path`, which must be empty.
    pub fn remove_directory(&self, path: &[u8]) -> io::Result<()> {
        let (parent, name) = self.parent(path)?;
        Ok(fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
    }

    pub fn find(&self, path: &[u8]) -> io::Result<Found> {
        let mut parent = self.root.try_clone()?;
        for slash in path.find_iter("/") {
            let name = names::split(&path[..slash]).1;
            parent = match stat(&parent, name)?.as_ref().map(kind) {
                None => return Ok(Found::Nothing),
                Some(FileType::Directory) => open_directory(&parent, name)?,
                Some(other) => {
                    let is_link = other == FileType::Symlink;
                    return Ok(Found::Below { obstacle: path[..slash].into(), is_link });
                }
            };
        }
        inspect(parent, names::split(path).1)
    }

    pub fn open_file(&self, path: &[u8]) -> io::Result<File> {
        let (parent, name) = self.parent(path)?;
        open_file(parent, name)
    }

    /// Whether `allowed` accepts every entry below the directory `path`. Directories themselves are
    /// not checked.
    pub fn holds_only(&self, path: &[u8], allowed: &dyn Fn(&BString) -> bool) -> io::Result<bool> {
        let mut pending = vec![BString::from(path)];
        while let Some(path) = pending.pop() {
            let (parent, name) = self.parent(&path)?;
            let directory = open_directory(parent, name)?;
            for entry in fs::Dir::read_from(&directory)? {
                let entry = entry?;
                let name = entry.file_name().to_bytes();
                let below = names::join(&path, name);
                match stat(&directory, name)?.as_ref().map(kind) {
                    _ if matches!(name, b"." | b"..") => {}
                    Some(FileType::Directory) => pending.push(below),
                    Some(_) if !allowed(&below) => return Ok(false),
                    _ => {}
                }
            }
        }
        Ok(true)
    }
}
