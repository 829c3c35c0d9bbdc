//! Unpacks a layer into real files, or gives the layer's file a second path.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};

use crate::{Entry, EntryKind, Layer, LayerError};

impl Layer {
    /// Writes the tree into `dir`, which must be empty or missing. Keeps times, hard links and
    /// modes. Drops set-id bits, because the files belong to the caller and would let others act as
    /// the caller.
    pub fn unpack(&self, dir: &Path) -> Result<(), LayerError> {
        fs::create_dir_all(dir).map_err(LayerError::io("create", dir))?;
        let mut dirs = Vec::from_iter(self.get(b"")?.map(|root| (dir.to_owned(), root)));
        let mut hard_links = HashMap::new();
        for entry in self.descendants(b"") {
            let entry = entry?;
            let path = dir.join(OsStr::from_bytes(&entry.path));
            if entry.kind == EntryKind::Dir {
                fs::create_dir(&path).map_err(LayerError::io("create", &path))?;
                dirs.push((path, entry));
            } else {
                self.unpack_leaf(&entry, &path, &mut hard_links)
                    .map_err(LayerError::io("write", &path))?;
            }
        }
        // Set modes deepest first, because a directory's mode may deny access to its children.
        dirs.iter().rev().try_for_each(|(path, entry)| {
            set_meta(path, entry).map_err(LayerError::io("write", path))
        })
    }

    /// Makes the layer available at `to`, even after its first path is removed. Uses a hard link if
    /// possible, and a copy otherwise.
    pub fn pin(&self, to: &Path) -> Result<Layer, LayerError> {
        // Linking may fail, or `self.path()` may now name another layer, so check the digest.
        let _ = fs::hard_link(self.path(), to);
        if let Ok(pinned) = Layer::open(to)
            && pinned.digest() == self.digest()
        {
            return Ok(pinned);
        }
        let _ = fs::remove_file(to);
        if let Err(error) = write_new(to, self.image(), 1 << 20) {
            let _ = fs::remove_file(to);
            return Err(LayerError::io("write", to)(error));
        }
        Layer::open(to)
    }

    fn unpack_leaf(
        &self,
        entry: &Entry,
        path: &Path,
        hard_links: &mut HashMap<u64, PathBuf>,
    ) -> io::Result<()> {
        let inode = &entry.index_entry.inode;
        if let EntryKind::Symlink { target } = &entry.kind {
            symlink(OsStr::from_bytes(target), path)?;
        } else if let Some(first) = hard_links.get(&inode.at) {
            return fs::hard_link(first, path);
        } else {
            write_new(path, self.read(entry), inode.size.clamp(1, 1 << 20) as usize)?;
            if inode.links > 1 {
                hard_links.insert(inode.at, path.to_owned());
            }
        }
        set_meta(path, entry)
    }
}

fn write_new(path: &Path, content: impl Read, buffer_len: usize) -> io::Result<()> {
    let mut content = BufReader::with_capacity(buffer_len, content);
    io::copy(&mut content, &mut File::create_new(path)?).map(drop)
}

fn set_meta(path: &Path, entry: &Entry) -> io::Result<()> {
    let time = Timespec { tv_sec: entry.meta.mtime, tv_nsec: entry.meta.mtime_nanos.into() };
    let times = Timestamps { last_access: time, last_modification: time };
    utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    match entry.kind {
        EntryKind::Symlink { .. } => Ok(()),
        _ => fs::set_permissions(path, Permissions::from_mode((entry.meta.mode & 0o1777).into())),
    }
}
