//! Unpacks a project that a client sent, so that nothing in it can reach the rest of the host.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;
use rustix::fs::{AtFlags, Mode, OFlags, Timespec, Timestamps};
use tar::EntryType;

use super::config::{Config, GitSettings};
use super::dot_git::{OPERATION_FILES, SPARSE_KEYS};
use super::git::Git;
use super::root::{Root, is_gone, read_text, split_last};
use super::{ImportError, MAX_BYTES, MAX_ENTRIES};

/// Unpacks a plain tar archive into `into`, which is missing or empty, for [`Selection::of`].
///
/// [`Selection::of`]: super::Selection::of
pub fn unpack_upload(tar: impl Read, into: &Path) -> Result<(), ImportError> {
    let root = fs::create_dir_all(into).and_then(|()| Root::open(into));
    let mut root = root.map_err(ImportError::io("create", into))?;
    let (mut dirs, mut entries, mut bytes) = (BTreeSet::from([Vec::new()]), 0, 0u64);
    for entry in tar::Archive::new(tar).entries().map_err(ImportError::Archive)? {
        let mut entry = entry.map_err(ImportError::Archive)?;
        let path = relative(&entry.path_bytes())?;
        (entries, bytes) = (entries + 1, bytes.saturating_add(entry.size()));
        for slash in path.rfind_iter("/") {
            if !dirs.insert(path[..slash].to_vec()) {
                break;
            }
        }
        if entries.max(dirs.len() as u64) > MAX_ENTRIES {
            return Err(ImportError::TooManyEntries);
        }
        if bytes > MAX_BYTES {
            return Err(ImportError::TooLarge);
        }
        let mut target = entry.link_name_bytes().unwrap_or_default().into_owned();
        if entry.header().entry_type().is_hard_link() {
            target = relative(&target)?;
        }
        unpack_entry(&mut root, &path, &target, &mut entry).map_err(|error| {
            let reason = match error.kind() {
                io::ErrorKind::UnexpectedEof => return ImportError::Archive(error),
                io::ErrorKind::AlreadyExists => "the archive has another entry of that name",
                io::ErrorKind::InvalidFilename => "a name is too long",
                _ if is_gone(&error) => "it lies below a link or file, or links to nothing",
                _ => return ImportError::io("write", &into.join(OsStr::from_bytes(&path)))(error),
            };
            ImportError::ArchiveEntry { path: path.as_slice().into(), reason }
        })?;
    }
    // Asking the file system finds every spelling that it would take for `.git`.
    for dir in dirs {
        let dot_git = into.join(OsStr::from_bytes(&dir)).join(".git");
        if root.dir(&dir).is_ok() && dot_git.symlink_metadata().is_ok() {
            disarm(&dot_git)?;
        }
    }
    // Even an empty one keeps a repository above `into` from being taken for the project's.
    fs::create_dir_all(into.join(".git")).map_err(ImportError::io("write to", into))
}

fn relative(path: &[u8]) -> Result<Vec<u8>, ImportError> {
    let reason = if path.starts_with(b"/") || path.split_str("/").any(|name| name == b"..") {
        "the path leads out of the project"
    } else if path.len() > 4095 || path.contains(&0) {
        "the path is longer than 4095 bytes, or has a NUL"
    } else {
        return Ok(bstr::join(
            "/",
            path.split_str("/").filter(|name| !matches!(*name, b"" | b".")),
        ));
    };
    Err(ImportError::ArchiveEntry { path: path[..path.len().min(200)].into(), reason })
}

fn unpack_entry(
    root: &mut Root,
    path: &[u8],
    target: &[u8],
    entry: &mut tar::Entry<'_, impl Read>,
) -> io::Result<()> {
    let (parent, name) = split_last(path);
    let time = Timespec { tv_sec: entry.header().mtime().unwrap_or(0) as i64, tv_nsec: 0 };
    match entry.header().entry_type() {
        EntryType::Directory => return root.make_dir(path).map(drop),
        EntryType::Symlink => rustix::fs::symlinkat(target, root.make_dir(parent)?, name)?,
        EntryType::Link => {
            let (from, existing) = split_last(target);
            let from = root.dir(from)?.try_clone_to_owned()?;
            rustix::fs::linkat(from, existing, root.make_dir(parent)?, name, AtFlags::empty())?;
        }
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            let executable = entry.header().mode().is_ok_and(|mode| mode & 0o100 != 0);
            let mode = if executable { Mode::RWXU } else { Mode::RUSR | Mode::WUSR };
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file =
                File::from(rustix::fs::openat(root.make_dir(parent)?, name, flags, mode)?);
            if io::copy(entry, &mut file)? != entry.size() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        _ => return Ok(()),
    }
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(root.dir(parent)?, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Leaves only the parts of a repository that hold data and name no other place.
fn disarm(git_dir: &Path) -> Result<(), ImportError> {
    prune(git_dir).map_err(ImportError::io("clean", git_dir))?;
    let path = git_dir.join("config");
    if !path.is_file() {
        return Ok(());
    }
    let git = Git::isolated().args(["config", "--list", "--null", "--no-includes", "--file=-"]);
    let theirs = Config::parse(&git.input(&read_text(&path)).run()?);
    let mut ours = Config::for_format(theirs.format());
    if theirs.get("extensions.refstorage") == Some(b"reftable") {
        ours.set("core.repositoryformatversion", "1");
        ours.set("extensions.refstorage", "reftable");
    }
    ours.carry(&GitSettings::default(), &theirs);
    ours.carry_keys(&theirs, &SPARSE_KEYS);
    ours.carry_remotes(&theirs, true);
    // A new file, since the old one may have another name through a hard link.
    let replaced = fs::remove_file(&path).and_then(|()| fs::write(&path, ours.to_text()));
    replaced.map_err(ImportError::io("write", &path))
}

fn prune(git_dir: &Path) -> io::Result<()> {
    if !git_dir.symlink_metadata()?.is_dir() {
        return fs::remove_file(git_dir);
    }
    let mut pending = vec![git_dir.to_owned()];
    while let Some(dir) = pending.pop() {
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let (path, file_type) = (entry.path(), entry.file_type()?);
            let inner = path.strip_prefix(git_dir).unwrap_or(&path).as_os_str().as_bytes();
            let is_kept = !file_type.is_symlink() && holds_data(inner, &path);
            match (file_type.is_dir(), is_kept) {
                (true, true) => pending.push(path),
                (true, false) => fs::remove_dir_all(path)?,
                (false, true) => {}
                (false, false) => fs::remove_file(path)?,
            }
        }
    }
    Ok(())
}

fn holds_data(inner: &[u8], path: &Path) -> bool {
    match inner.split_str("/").collect::<Vec<_>>()[..] {
        [b"HEAD" | b"config" | b"index" | b"packed-refs" | b"shallow"] | [b"refs", ..] => true,
        [b"info" | b"objects" | b"reftable"] => true,
        [b"info", b"attributes" | b"exclude" | b"sparse-checkout"] => true,
        [b"objects", b"pack" | [_, _]] | [b"objects", [_, _], _] => true,
        [b"lfs"] | [b"lfs", b"objects", ..] => true,
        [b"objects", b"pack", name] => name.ends_with(b".pack") || name.ends_with(b".idx"),
        [b"reftable", b"tables.list"] => !read_text(path).contains(&b'/'),
        [b"reftable", name] => name.ends_with(b".ref"),
        [name] => {
            name.starts_with(b"sharedindex.")
                || OPERATION_FILES.iter().any(|file| file.as_bytes() == name)
        }
        _ => false,
    }
}
