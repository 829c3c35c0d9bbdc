//! Copies the selected files into the layer, while somebody may be editing them.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use dynocap_layer::{GUEST_UID, LayerError, Meta};

use super::ImportError;
use super::conveyor::Conveyor;
use super::git::Cancelled;
use super::index::{Index, Seen};
use super::object::{Format, Hasher};
use super::root::{Root, Stat, Time, is_gone};
use super::walk::Item;
use super::warnings::{Concern, Warnings};

const ATTEMPTS: usize = 3;

pub fn guest_meta(mode: u16, (mtime, mtime_nanos): Time) -> Meta {
    Meta { mode, uid: GUEST_UID, gid: GUEST_UID, mtime, mtime_nanos }
}

pub struct Copier<'a> {
    pub dir: &'a Path,
    pub root: Root,
    pub writer: &'a mut Conveyor,
    /// The index, if the guest gets one.
    pub index: Option<(&'a Index, Format)>,
    pub warnings: &'a mut Warnings,
    pub cancelled: Cancelled<'a>,
}

/// What became of the file of one index entry.
#[derive(Clone, Copy)]
pub enum Outcome {
    /// It holds the entry's blob.
    Clean(Seen),
    /// Changed, deleted, or in need of a conversion: the guest's Git will tell.
    Unknown,
    Unreadable,
}

impl Copier<'_> {
    /// Returns an outcome for each entry of the index.
    pub fn copy(&mut self, items: &[Item]) -> Result<Vec<Outcome>, ImportError> {
        let mut outcomes = vec![Outcome::Unknown; self.index.map_or(0, |(i, _)| i.entries.len())];
        for Item { path, stat } in items {
            if stat.file_type.is_dir() {
                self.writer.add_dir(path, guest_meta(0o755, stat.mtime))?;
                continue;
            }
            let position = self.index.and_then(|(index, _)| index.position(path));
            let outcome = if self.is_unchanged(path, stat) && self.writer.keep(path, stat)? {
                Outcome::Clean(Seen::in_guest(stat))
            } else {
                self.copy_leaf(path, stat.file_type.is_symlink(), position)?
            };
            if let Some(position) = position {
                outcomes[position] = outcome;
            }
        }
        Ok(outcomes)
    }

    /// NFS may answer the walk from its cache, but asks its server when a file is opened.
    fn is_unchanged(&mut self, path: &[u8], stat: &Stat) -> bool {
        self.writer.reuse.can_keep(path, stat)
            && self.root.open_file(path).and_then(Stat::of).is_ok_and(|now| now == *stat)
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
                    self.warnings.note(Concern::Unreadable, path);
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
        self.warnings.note(Concern::Changing, path);
        Ok(Outcome::Unknown)
    }

    /// `None` if the file changed meanwhile.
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
        let entry = self.index.zip(position).map(|((index, format), position)| {
            let entry = &index.entries[position];
            (entry.id, format, index.vouches_for(entry, &before))
        });
        // Where the index is stale, hashing here spares the far slower guest from doing it.
        let stale = entry.filter(|(_, _, vouched)| !vouched);
        let mut hasher = stale.map(|(_, format, _)| format.blob_hasher(before.size));
        let meta = guest_meta(if before.executable { 0o755 } else { 0o644 }, before.mtime);
        if let Some(file) = &file {
            let content = Watched { file, hasher: &mut hasher, cancelled: self.cancelled };
            self.writer.add_file(path, meta, before.size, content)?;
        } else {
            let target = self.root.read_link(path).map_err(unreadable)?;
            hasher.iter_mut().for_each(|hasher| hasher.update(&target));
            self.writer.add_symlink(path, meta, target)?;
        }
        if stat(&mut self.root).map_err(unreadable)? != before {
            return Ok(None);
        }
        self.writer.reuse.stamp(path, before);
        let clean = entry.is_some_and(|(id, ..)| hasher.is_none_or(|hasher| hasher.finish() == id));
        Ok(Some(if clean { Outcome::Clean(Seen::in_guest(&before)) } else { Outcome::Unknown }))
    }
}

/// A file that is hashed as it is read, and fails once the import is cancelled.
pub struct Watched<'a, R> {
    pub file: R,
    pub hasher: &'a mut Option<Hasher>,
    pub cancelled: Cancelled<'a>,
}

impl<R: Read> Read for Watched<'_, R> {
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
