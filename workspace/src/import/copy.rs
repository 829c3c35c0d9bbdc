//! Copies the selected files into the layer. The user may be editing the files during the copy.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use dynocap_layer::{GUEST_UID, LayerError, Meta};

use super::ImportError;
use super::background_writer::BackgroundWriter;
use super::filters::{Filter, Filters};
use super::reuse::Stamp;
use super::walk::Item;
use super::warnings::{WarningKind, Warnings};
use crate::git::command::Cancelled;
use crate::git::index::{CachedStat, Index};
use crate::git::object::{Format, Hasher, Hashing, ObjectId};
use crate::root::{Root, Stat, Time, is_gone};

const ATTEMPTS: usize = 3;

pub fn guest_meta(mode: u16, (mtime, mtime_nanos): Time) -> Meta {
    Meta { mode, uid: GUEST_UID, gid: GUEST_UID, mtime, mtime_nanos }
}

pub struct Copier<'a> {
    pub dir: &'a Path,
    pub root: Root,
    pub writer: &'a mut BackgroundWriter,
    /// The index, if the guest gets a repository.
    pub index: Option<(&'a Index, Format)>,
    pub filters: &'a Filters,
    pub warnings: &'a mut Warnings,
    pub cancelled: Cancelled<'a>,
}

/// How the file of one index entry compared with that entry.
#[derive(Clone, Copy)]
pub enum Outcome {
    /// The file holds the entry's blob, or the LFS object that the blob points to.
    Clean(CachedStat),
    /// The file holds a filter's output for the entry's blob. `real` is the blob id of that output.
    Filtered {
        cached_stat: CachedStat,
        real: ObjectId,
    },
    /// The file is changed, deleted or converted. The guest's Git will find out which.
    Unknown,
    Unreadable,
}

impl Copier<'_> {
    /// Copies the items, and returns an outcome for each entry of the index.
    pub fn copy(&mut self, items: &[Item]) -> Result<Vec<Outcome>, ImportError> {
        let mut outcomes = vec![Outcome::Unknown; self.index.map_or(0, |(i, _)| i.entries.len())];
        for Item { path, stat } in items {
            if stat.file_type.is_dir() {
                self.writer.add_dir(path, guest_meta(0o755, stat.mtime))?;
                continue;
            }
            let position = self.index.and_then(|(index, _)| index.position(path));
            let outcome = self.copy_leaf(path, stat.file_type.is_symlink(), position)?;
            if let Some(position) = position {
                outcomes[position] = outcome;
            }
        }
        Ok(outcomes)
    }

    fn copy_leaf(
        &mut self,
        path: &[u8],
        mut is_link: bool,
        position: Option<usize>,
    ) -> Result<Outcome, ImportError> {
        for _ in 0..ATTEMPTS {
            let error = match self.attempt(path, is_link, position) {
                _ if (self.cancelled)() => return Err(ImportError::Cancelled),
                Ok(Some(outcome)) => return Ok(outcome),
                Ok(None) => None,
                Err(LayerError::Content { source, .. }) => Some(source),
                Err(error) => return Err(error.into()),
            };
            match (error, self.root.stat(path)) {
                (Some(error), _) if error.kind() == io::ErrorKind::PermissionDenied => {
                    self.warnings.note(WarningKind::Unreadable, path);
                    return Ok(Outcome::Unreadable);
                }
                (Some(error), _)
                    if !is_gone(&error) && error.kind() != io::ErrorKind::InvalidInput =>
                {
                    let path = self.dir.join(OsStr::from_bytes(path));
                    return Err(ImportError::io("read", &path)(error));
                }
                (_, Ok(now)) if now.file_type.is_file() || now.file_type.is_symlink() => {
                    is_link = now.file_type.is_symlink();
                }
                _ => {
                    self.writer.remove(path)?;
                    return Ok(Outcome::Unknown);
                }
            }
        }
        self.warnings.note(WarningKind::Changing, path);
        Ok(Outcome::Unknown)
    }

    /// Copies one file or link. Returns `None` if the file changed during the copy.
    fn attempt(
        &mut self,
        path: &[u8],
        is_link: bool,
        position: Option<usize>,
    ) -> Result<Option<Outcome>, LayerError> {
        let unreadable = |source| LayerError::Content { path: path.into(), source };
        let file = (!is_link).then(|| self.root.open_file(path)).transpose().map_err(unreadable)?;
        let stat = |root: &mut Root| file.as_ref().map_or_else(|| root.stat(path), Stat::of);
        let before = stat(&mut self.root).map_err(unreadable)?;
        if !is_link && !before.file_type.is_file() {
            return Ok(None);
        }
        let hashing = position.and_then(|position| self.hashing(position, &before));
        let meta = guest_meta(if before.executable { 0o755 } else { 0o644 }, before.mtime);
        let hash = if let Some(file) = &file {
            copy_file(self.writer, path, meta, (file, &before), hashing, self.cancelled)?
        } else {
            let target = self.root.read_link(path).map_err(unreadable)?;
            let mut hasher = hashing.map(|hashing| hashing.hasher(before.size));
            hasher.iter_mut().for_each(|hasher| hasher.update(&target));
            self.writer.add_symlink(path, meta, target)?;
            hasher.map(Hasher::finish)
        };
        if stat(&mut self.root).map_err(unreadable)? != before {
            return Ok(None);
        }
        let outcome = position.zip(hash).and_then(|(at, hash)| self.compare(at, &before, hash));
        Ok(Some(outcome.unwrap_or(Outcome::Unknown)))
    }

    /// Chooses how to hash the file of an index entry. Every tracked file is hashed, because the
    /// times in the host's index can miss a change, and hashing in the guest would be far slower.
    fn hashing(&self, position: usize, stat: &Stat) -> Option<Hashing> {
        match self.filters.of(position) {
            Some(Filter::Lfs(pointer)) if pointer.size == stat.size => Some(Hashing::Sha256),
            _ => self.index.map(|(_, format)| Hashing::Blob(format)),
        }
    }

    /// Compares a file with its index entry. `None` if the file is not known to be unchanged.
    fn compare(&self, position: usize, stat: &Stat, hash: ObjectId) -> Option<Outcome> {
        let (index, cached_stat) = (self.index?.0, CachedStat::in_guest(stat));
        let entry = &index.entries[position];
        match self.filters.of(position) {
            _ if hash == entry.id => Some(Outcome::Clean(cached_stat)),
            Some(Filter::Lfs(pointer)) if hash == pointer.sha256 => {
                Some(Outcome::Clean(cached_stat))
            }
            Some(Filter::Other) if index.is_unchanged_by_stat(entry, stat) => {
                Some(Outcome::Filtered { cached_stat, real: hash })
            }
            _ => None,
        }
    }
}

/// Adds an open regular file to the layer as `path`, or keeps the spare layer's copy if the two are
/// equal. If `hashing` is set, returns the hash of the content in the layer.
pub fn copy_file(
    writer: &mut BackgroundWriter,
    path: &[u8],
    meta: Meta,
    (file, stat): (&File, &Stat),
    hashing: Option<Hashing>,
    cancelled: Cancelled<'_>,
) -> Result<Option<ObjectId>, LayerError> {
    let stamp = if let Some(stamp) = writer.reuse.unchanged(path, file, stat, hashing) {
        writer.keep(path)?;
        stamp
    } else {
        let mut hasher = hashing.map(|hashing| hashing.hasher(stat.size));
        writer.add_file(
            path,
            meta,
            stat.size,
            HashingReader { file, hasher: &mut hasher, cancelled },
        )?;
        Stamp { stat: *stat, hash: hashing.zip(hasher.map(Hasher::finish)) }
    };
    writer.reuse.stamp(path, stamp);
    Ok(hashing.and(stamp.hash).map(|(_, hash)| hash))
}

/// A reader that hashes a file as it is read, and fails once the import is cancelled.
struct HashingReader<'a> {
    file: &'a File,
    hasher: &'a mut Option<Hasher>,
    cancelled: Cancelled<'a>,
}

impl Read for HashingReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if (self.cancelled)() {
            return Err(io::Error::other(ImportError::Cancelled));
        }
        let read = self.file.read(buffer)?;
        if let Some(hasher) = self.hasher {
            hasher.update(&buffer[..read]);
        }
        Ok(read)
    }
}
