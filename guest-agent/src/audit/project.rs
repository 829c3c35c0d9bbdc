//! Tells whether a file is in the project, and by what path, whichever mount it was reached through.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, FsWord, Stat, fstatfs};

use super::caller::{Caller, Procfs};
use super::lookup::Found;
use crate::directory::{Directory, kind};

/// What the kernel appends to the path of a file that no longer has that name.
const DELETED: &[u8] = b" (deleted)";
const OVERLAY_MAGIC: FsWord = 0x794c_7630;

pub struct Project {
    directory: Directory,
    root: Found,
    mount: Mount,
    /// The ids of the agent's other mounts.
    other_mounts: Vec<u64>,
}

/// A line of `/proc/PID/mountinfo`.
struct Mount {
    id: u64,
    device: Vec<u8>,
    /// The directory or file that is mounted, as a path in its own file system.
    source: PathBuf,
    target: PathBuf,
}

impl Project {
    pub fn open(directory: &Directory, procfs: &Procfs) -> io::Result<Self> {
        let missing = || io::Error::other("the project is not mounted");
        let root = Found::below(directory, b".")?.ok_or_else(missing)?;
        let (own, others): (Vec<_>, Vec<_>) = parse_mounts(&procfs.read("self/mountinfo")?)
            .partition(|mount| mount.id == root.stat.stx_mnt_id);
        Ok(Self {
            directory: directory.descend(b"")?.ok_or_else(missing)?,
            root,
            mount: own.into_iter().next().ok_or_else(missing)?,
            other_mounts: others.iter().map(|mount| mount.id).collect(),
        })
    }

    /// Returns the file's path relative to the project, or `None` if the file is elsewhere.
    pub fn locate(&self, caller: &Caller<'_>, file: &Found) -> io::Result<Option<Vec<u8>>> {
        let is_direct = file.is_on_mount_of(&self.root);
        if !is_direct && self.is_surely_elsewhere(file)? {
            return Ok(None);
        }
        let shown = caller.procfs.path_of(&file.fd)?;
        // A nested sandbox usually has the project in the same place.
        let path = match relative(as_path(&shown), &self.mount.target) {
            Some(path) if is_direct || self.has(&path, file)? => Some(path),
            _ => self.locate_through_mount(caller, file, as_path(&shown))?,
        };
        let Some(mut path) = path else { return Ok(None) };
        if path.ends_with(DELETED) && !self.has(&path, file)? {
            path.truncate(path.len() - DELETED.len());
        }
        Ok(Some(path))
    }

    /// Whether `file` is on the mount that the agent made, which is never read-only.
    pub fn is_on_own_mount(&self, file: &Found) -> bool {
        file.is_on_mount_of(&self.root)
    }

    /// Calls `visit` for all but the directories below `top`, with their paths relative to `top`.
    pub fn walk(&self, top: &[u8], mut visit: impl FnMut(Vec<u8>, &Stat)) -> io::Result<()> {
        let mut pending = vec![Vec::new()];
        while let Some(below) = pending.pop() {
            let Some(directory) = self.directory.descend(&join(top, &below))? else { continue };
            for entry in directory.entries()? {
                let (name, stat) = entry?;
                match kind(&stat) {
                    FileType::Directory => pending.push(join(&below, &name)),
                    _ => visit(join(&below, &name), &stat),
                }
            }
        }
        Ok(())
    }

    fn is_surely_elsewhere(&self, file: &Found) -> io::Result<bool> {
        if self.other_mounts.contains(&file.stat.stx_mnt_id) {
            return Ok(true);
        }
        // On an overlay, a file has the device number of its layer, and not that of its directory.
        let is_on_overlay = || fstatfs(&file.fd).map(|it| it.f_type == OVERLAY_MAGIC);
        Ok(file.device() != self.root.device() && !is_on_overlay()?)
    }

    fn has(&self, path: &[u8], file: &Found) -> io::Result<bool> {
        let found = Found::below(&self.directory, &join(b".", path))?;
        Ok(found.is_some_and(|found| found.is_same_file(file)))
    }

    /// Locates a file on a mount that a command made.
    fn locate_through_mount(
        &self,
        caller: &Caller<'_>,
        file: &Found,
        shown: &Path,
    ) -> io::Result<Option<Vec<u8>>> {
        let unknown = || io::Error::other("a file is on a mount that its process does not list");
        let mounts = caller.read_proc("mountinfo")?;
        let mount = parse_mounts(&mounts).find(|mount| mount.id == file.stat.stx_mnt_id);
        let mount = mount.ok_or_else(unknown)?;
        if mount.device != self.mount.device {
            return Ok(None);
        }
        // The list gives each target from the caller's root.
        let root = caller.procfs.path_of(caller.root()?)?;
        let below_root = relative(shown, as_path(&root)).ok_or_else(unknown)?;
        let below_mount = relative(&Path::new("/").join(as_path(&below_root)), &mount.target);
        let source = mount.source.join(as_path(&below_mount.ok_or_else(unknown)?));
        Ok(relative(&source, &self.mount.source))
    }
}

/// Joins two relative paths, either of which may be empty.
pub fn join(directory: &[u8], name: &[u8]) -> Vec<u8> {
    let slash: &[u8] = if directory.is_empty() || name.is_empty() { b"" } else { b"/" };
    [directory, slash, name].concat()
}

fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

fn relative(path: &Path, base: &Path) -> Option<Vec<u8>> {
    Some(path.strip_prefix(base).ok()?.as_os_str().as_bytes().to_vec())
}

fn parse_mounts(mountinfo: &[u8]) -> impl Iterator<Item = Mount> {
    mountinfo.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.split(|&byte| byte == b' ');
        Some(Mount {
            id: str::from_utf8(fields.next()?).ok()?.parse().ok()?,
            device: fields.nth(1)?.to_vec(),
            source: unescape(fields.next()?)?,
            target: unescape(fields.next()?)?,
        })
    })
}

/// Undoes the octal escapes, such as `\040` for a space.
fn unescape(field: &[u8]) -> Option<PathBuf> {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut path = parts.next()?.to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(3)?;
        path.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
        path.extend(rest);
    }
    Some(std::ffi::OsString::from_vec(path).into())
}
