//! Lays inodes and content out in a layer's file as they arrive, in large writes.
//!
//! Content is appended in whole blocks. Inodes, and the small files that follow them, fill a
//! *shelf*: a run of blocks that is reserved between two contents and written when it is full.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};

use crate::erofs::{self, BLOCK, INLINE_MAX, INODE_LEN, Inode};
use crate::{Digest, Kind, LayerError, Meta};

const BUFFER_LEN: usize = 256 * BLOCK;
const SHELF_LEN: usize = 16 * BLOCK;
static ZEROS: [u8; SHELF_LEN] = [0; SHELF_LEN];

/// A layer's file while it is written. It is removed on drop, unless kept.
pub struct Image {
    file: File,
    path: PathBuf,
    kept: bool,
    buffer: Vec<u8>,
    buffered: usize,
    buffer_at: u64,
    shelf: Vec<u8>,
    shelved: usize,
    shelf_at: u64,
}

impl Image {
    pub fn create(path: &Path) -> Result<Self, LayerError> {
        let file = File::create(path).map_err(LayerError::io("create", path))?;
        Ok(Self::starting_at(file, path, BLOCK as u64))
    }

    /// Goes on in a layer's file after `leaves`. Its directories and index are cut off.
    pub fn resume(path: &Path, leaves: &[Inode]) -> Result<Self, LayerError> {
        let ends = leaves.iter().flat_map(Inode::extents).map(|extent| extent.end);
        let start = ends.max().unwrap_or(1).next_multiple_of(BLOCK as u64);
        let file = File::options().write(true).open(path).map_err(LayerError::io("open", path))?;
        file.set_len(start).map_err(LayerError::io("write", path))?;
        Ok(Self::starting_at(file, path, start))
    }

    fn starting_at(file: File, path: &Path, start: u64) -> Self {
        Self {
            file,
            path: path.to_owned(),
            kept: false,
            buffer: vec![0; BUFFER_LEN],
            buffered: 0,
            buffer_at: start + SHELF_LEN as u64,
            shelf: vec![0; SHELF_LEN],
            shelved: 0,
            shelf_at: start,
        }
    }

    /// Stores `content` and an inode for it. `name` is for errors.
    pub fn add(
        &mut self,
        name: &[u8],
        kind: Kind,
        meta: Meta,
        content: &mut dyn Read,
    ) -> Result<Inode, LayerError> {
        // With this much room, content that turns out to be small is still in the buffer.
        if BUFFER_LEN - self.buffered <= INLINE_MAX {
            self.flush()?;
        }
        let content_at = self.end();
        let mut hasher = Sha256::new();
        loop {
            if self.buffered == BUFFER_LEN {
                self.flush()?;
            }
            let room = &mut self.buffer[self.buffered..];
            match content.read(room) {
                Ok(0) => break,
                Ok(read) => {
                    hasher.update(&room[..read]);
                    self.buffered += read;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(source) => {
                    self.pad();
                    return Err(LayerError::Content { path: name.into(), source });
                }
            }
        }
        let size = self.end() - content_at;
        let sha256 = Digest(hasher.finalize().into());
        let mut inode = Inode { kind, meta, links: 1, at: 0, content_at, size, sha256 };

        let inline = if size <= INLINE_MAX as u64 { size as usize } else { 0 };
        self.buffered -= inline;
        let inline_bytes = self.buffered..self.buffered + inline;
        self.pad();
        let slot = self.take_slot(inline)?;
        inode.at = self.shelf_at + slot as u64;
        if size == inline as u64 {
            inode.content_at = inode.at + INODE_LEN as u64;
        }
        self.shelf[slot..][..INODE_LEN].copy_from_slice(&inode.encode());
        self.shelf[slot + INODE_LEN..][..inline].copy_from_slice(&self.buffer[inline_bytes]);
        Ok(inode)
    }

    /// Writes what is pending, and returns the first free offset.
    pub fn drain(&mut self) -> Result<u64, LayerError> {
        self.flush()?;
        self.write_at(&self.shelf, self.shelf_at)?;
        Ok(self.end())
    }

    pub fn write_at(&self, bytes: &[u8], at: u64) -> Result<(), LayerError> {
        self.file.write_all_at(bytes, at).map_err(LayerError::io("write", &self.path))
    }

    /// Overwrites a leaf that was drained. A guest's root can read every byte of the file.
    pub fn wipe(&self, leaf: &Inode) -> Result<(), LayerError> {
        for extent in leaf.extents() {
            for at in extent.clone().step_by(SHELF_LEN) {
                self.write_at(&ZEROS[..(extent.end - at).min(SHELF_LEN as u64) as usize], at)?;
            }
        }
        Ok(())
    }

    pub fn keep(mut self) -> PathBuf {
        self.kept = true;
        std::mem::take(&mut self.path)
    }

    fn end(&self) -> u64 {
        self.buffer_at + self.buffered as u64
    }

    fn pad(&mut self) {
        let padding = self.buffered.next_multiple_of(BLOCK) - self.buffered;
        self.buffer[self.buffered..][..padding].copy_from_slice(&ZEROS[..padding]);
        self.buffered += padding;
    }

    fn flush(&mut self) -> Result<(), LayerError> {
        self.write_at(&self.buffer[..self.buffered], self.buffer_at)?;
        self.buffer_at = self.end();
        self.buffered = 0;
        Ok(())
    }

    fn take_slot(&mut self, inline: usize) -> Result<usize, LayerError> {
        let mut slot = erofs::next_slot(self.shelved, inline);
        if slot == SHELF_LEN {
            self.shelf_at = self.drain()?;
            self.buffer_at += SHELF_LEN as u64;
            self.shelf.copy_from_slice(&ZEROS);
            slot = 0;
        }
        self.shelved = slot + INODE_LEN + inline;
        Ok(slot)
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        if !self.kept {
            let _ = fs::remove_file(&self.path);
        }
    }
}
