//! Writes entries below the target. Each directory is opened from its parent's descriptor with
//! `O_NOFOLLOW`, and each file is created anew, so no link is ever followed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process;

use bstr::ByteSlice;
use dynocap_layer::TarEntry;
use rustix::fs::{self, AtFlags, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::options::{Existing, Options, Repositories};
use super::{LeftOut, UnpackError, git};
use crate::names;

const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
const NEW_FILE: OFlags =
    OFlags::WRONLY.union(OFlags::CREATE).union(OFlags::EXCL).union(OFlags::CLOEXEC);
/// The number of repositories is limited, because sanitizing each repository runs Git.
const MAX_REPOSITORIES: usize = 10_000;

pub struct Tree {
    options: Options,
    root_path: PathBuf,
    root: OwnedFd,
    /// The directory that was entered last. The next entry is usually in the same directory.
    current_path: Vec<u8>,
    current: OwnedFd,
    directories_made: u64,
    /// The Git directories to sanitize at the end.
    repositories: BTreeSet<Vec<u8>>,
    buffer: Vec<u8>,
    pub left_out: LeftOut,
}

impl Tree {
    /// Opens the directory `target`, and creates it if it is missing.
    pub fn create(target: &Path, options: Options) -> Result<Self, UnpackError> {
        // A trailing slash is dropped, because it would make the system follow a link.
        let target = target.components().as_path();
        let is_guarded = options.repositories == Repositories::LeaveOut;
        if is_guarded && target.file_name().is_some_and(|name| names::is_git(name.as_bytes())) {
            return Err(UnpackError::IntoRepository(target.into()));
        }
        let made = match target.symlink_metadata() {
            Ok(existing) if existing.is_dir() => Ok(()),
            Ok(_) => Err(io::Error::new(io::ErrorKind::NotADirectory, "it is not a directory")),
            Err(_) => std::fs::create_dir(target),
        };
        let tree = made.and_then(|()| Self::open(target, OFlags::NOFOLLOW, options));
        let tree = tree.map_err(|source| UnpackError::Io { path: target.into(), source })?;
        if is_guarded && git::is_git_directory(&tree.root) {
            return Err(UnpackError::IntoRepository(target.into()));
        }
        Ok(tree)
    }

    /// Unpacks an archive whose top entry is a file.
    pub fn write_single_file(
        entry: &mut TarEntry<'_, impl Read>,
        target: &Path,
        options: Options,
    ) -> Result<(), UnpackError> {
        let open = || {
            if target.as_os_str().as_bytes().ends_with(b"/") {
                return Err(io::Error::new(io::ErrorKind::NotFound, "there is no such directory"));
            }
            let target = std::path::absolute(target)?;
            let (parent, name) = target.parent().zip(target.file_name()).ok_or(Errno::ISDIR)?;
            Ok((Self::open(parent, OFlags::empty(), options)?, name.to_owned()))
        };
        let (mut tree, name) =
            open().map_err(|source| UnpackError::Io { path: target.into(), source })?;
        tree.write_file(name.as_bytes(), entry)
    }

    fn open(path: &Path, flags: OFlags, options: Options) -> io::Result<Self> {
        let root = fs::open(path, DIRECTORY | flags, Mode::empty())?;
        Ok(Self {
            options,
            root_path: path.into(),
            current_path: Vec::new(),
            current: root.try_clone()?,
            root,
            directories_made: 0,
            repositories: BTreeSet::new(),
            buffer: vec![0; 256 << 10],
            left_out: LeftOut::default(),
        })
    }

    /// The number of directories created. It can exceed the number of entries, since one path can
    /// imply two thousand directories.
    pub fn directories_made(&self) -> u64 {
        self.directories_made
    }

    pub fn add_directory(&mut self, path: &[u8]) -> Result<(), UnpackError> {
        self.enter(path)
    }

    pub fn add_file(
        &mut self,
        path: &[u8],
        entry: &mut TarEntry<'_, impl Read>,
    ) -> Result<(), UnpackError> {
        self.enter(names::split(path).0)?;
        self.write_file(path, entry)?;
        self.set_times(path, entry.header())?;
        self.check_for_repository(path)
    }

    pub fn add_symlink(
        &mut self,
        path: &[u8],
        link: &[u8],
        header: &tar::Header,
    ) -> Result<(), UnpackError> {
        self.enter(names::split(path).0)?;
        self.place(path, |tree, name| {
            fs::symlinkat(link, &tree.current, name).map_err(|errno| tree.error(path, errno))
        })?;
        self.set_times(path, header)?;
        self.check_for_repository(path)
    }

    pub fn add_hard_link(&mut self, path: &[u8], original: &[u8]) -> Result<(), UnpackError> {
        let (directory, original) = names::split(original);
        self.enter(directory)?;
        let directory = self.current.try_clone().map_err(|cause| self.error(path, cause))?;
        self.enter(names::split(path).0)?;
        self.place(path, |tree, name| {
            fs::linkat(directory, original, &tree.current, name, AtFlags::empty())
                .map_err(|errno| tree.error(path, errno))
        })?;
        self.check_for_repository(path)
    }

    pub fn finish(self) -> Result<LeftOut, UnpackError> {
        for path in &self.repositories {
            let path = self.on_disk(path);
            git::sanitize(&path, self.options.repositories)
                .map_err(|source| UnpackError::Io { path, source })?;
        }
        Ok(self.left_out)
    }

    /// Makes `path` the current directory, and creates any missing directories on the way.
    fn enter(&mut self, path: &[u8]) -> Result<(), UnpackError> {
        let rest = path.strip_prefix(self.current_path.as_slice());
        if !rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(b"/")) {
            self.current = self.root.try_clone().map_err(|cause| self.error(path, cause))?;
            self.current_path.clear();
        }
        for name in path[self.current_path.len()..].split_str("/").filter(|name| !name.is_empty()) {
            let child_path = names::join(&self.current_path, name);
            let open =
                |parent| fs::openat(parent, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty());
            let child = match open(self.current.as_fd()) {
                Err(Errno::NOENT) => {
                    fs::mkdirat(&self.current, name, Mode::RWXU | Mode::RWXG | Mode::RWXO)
                        .map_err(|errno| self.error(path, errno))?;
                    self.directories_made += 1;
                    let child = open(self.current.as_fd());
                    self.check_for_repository(&child_path)?;
                    child
                }
                opened => opened,
            };
            let child = child.map_err(|errno| self.error(path, errno))?;
            if self.options.repositories == Repositories::LeaveOut && git::is_git_directory(&child)
            {
                return Err(UnpackError::IntoRepository(self.on_disk(&child_path)));
            }
            (self.current_path, self.current) = (child_path.into(), child);
        }
        Ok(())
    }

    /// Writes a file in the current directory.
    fn write_file(
        &mut self,
        path: &[u8],
        entry: &mut TarEntry<'_, impl Read>,
    ) -> Result<(), UnpackError> {
        let mode = entry.header().mode().unwrap_or(0o644) & 0o755 | 0o600;
        self.place(path, |tree, name| {
            let file = fs::openat(&tree.current, name, NEW_FILE, Mode::from_raw_mode(mode as _));
            let mut file = File::from(file.map_err(|errno| tree.error(path, errno))?);
            // `io::copy` is not used, because its error does not say whether the archive or the
            // disk failed.
            let mut left = entry.size();
            while left > 0 {
                let read = entry.read(&mut tree.buffer).map_err(UnpackError::Archive)?;
                if read == 0 {
                    let cause = "the archive ends within a file";
                    let cause = io::Error::new(io::ErrorKind::UnexpectedEof, cause);
                    return Err(UnpackError::Archive(cause));
                }
                file.write_all(&tree.buffer[..read]).map_err(|cause| tree.error(path, cause))?;
                left -= read as u64;
            }
            Ok(())
        })
    }

    /// Calls `create` with the name under which to make an entry in the current directory. When a
    /// file is replaced, that name is temporary, so that a failure leaves the old file intact.
    fn place(
        &mut self,
        path: &[u8],
        create: impl FnOnce(&mut Self, &[u8]) -> Result<(), UnpackError>,
    ) -> Result<(), UnpackError> {
        let name = names::split(path).1;
        if self.options.existing != Existing::Replace {
            return create(self, name);
        }
        let old = fs::statat(&self.current, name, AtFlags::SYMLINK_NOFOLLOW);
        let old = old.map(|old| fs::FileType::from_raw_mode(old.st_mode));
        if old.is_ok_and(|old| !old.is_file() && !old.is_symlink()) {
            return Err(self.error(path, io::Error::other("it is not a file")));
        }
        let temporary = format!(".dynocap-cp-{}", process::id());
        let placed = create(self, temporary.as_bytes()).and_then(|()| {
            fs::renameat(&self.current, &temporary, &self.current, name)
                .map_err(|errno| self.error(path, errno))
        });
        if placed.is_err() {
            let _ = fs::unlinkat(&self.current, &temporary, AtFlags::empty());
        }
        placed
    }

    fn set_times(&self, path: &[u8], header: &tar::Header) -> Result<(), UnpackError> {
        if !self.options.keeps_times {
            return Ok(());
        }
        let time = Timespec { tv_sec: header.mtime().unwrap_or(0) as i64, tv_nsec: 0 };
        let times = Timestamps { last_access: time, last_modification: time };
        fs::utimensat(&self.current, names::split(path).1, &times, AtFlags::SYMLINK_NOFOLLOW)
            .map_err(|errno| self.error(path, errno))
    }

    /// Checks whether a new entry in the current directory has formed a repository, and applies the
    /// options' policy if so.
    fn check_for_repository(&mut self, path: &[u8]) -> Result<(), UnpackError> {
        let (parent, name) = names::split(path);
        let policy = self.options.repositories;
        if names::is_git(name) {
            // Only the file system knows whether this spelling means `.git`, so `.git` is sanitized
            // in any case.
            self.repositories.insert(names::join(parent, b".git").into());
        } else if policy != Repositories::SanitizeDotGit
            && git::is_signature(name)
            && git::is_git_directory(&self.current)
        {
            // The target itself only loses its `HEAD`, because sanitizing the target would delete
            // all the unpacked files.
            if policy == Repositories::LeaveOut || parent.is_empty() {
                fs::unlinkat(&self.current, "HEAD", AtFlags::empty())
                    .map_err(|errno| self.error(path, errno))?;
                self.left_out.bare_heads += 1;
            } else {
                self.repositories.insert(parent.into());
            }
        }
        if self.repositories.len() > MAX_REPOSITORIES {
            return Err(UnpackError::entry(path, "the archive has over 10,000 Git repositories"));
        }
        Ok(())
    }

    fn on_disk(&self, path: &[u8]) -> PathBuf {
        self.root_path.join(OsStr::from_bytes(path))
    }

    fn error(&self, path: &[u8], cause: impl Into<io::Error>) -> UnpackError {
        let source = cause.into();
        let reason = match Errno::from_io_error(&source) {
            Some(Errno::EXIST) => "another entry has that name",
            Some(Errno::NOTDIR | Errno::LOOP) => "a part of its path is not a directory",
            Some(Errno::NOENT) => "it has no name, or links to nothing",
            Some(Errno::NAMETOOLONG) => "a name is too long",
            Some(Errno::ILSEQ) => "this disk cannot hold its name",
            _ => return UnpackError::Io { path: self.on_disk(path), source },
        };
        UnpackError::Clash { path: names::excerpt(path), reason }
    }
}
