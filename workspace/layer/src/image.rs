//! Writes inodes and content to a layer's file as they arrive, in large writes.
//!
//! Content is appended in whole blocks. Inodes and inline content go in an *inode area*: a run of
//! blocks that is reserved between the contents of two files, and is written once it is full.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};

use crate::erofs::{self, BLOCK, INLINE_MAX, INODE_LEN, Inode};
use crate::{Digest, Kind, LayerError, Meta};

const BUFFER_LEN: usize = 256 * BLOCK;
const INODE_AREA_LEN: usize = 16 * BLOCK;
static ZEROS: [u8; INODE_AREA_LEN] = [0; INODE_AREA_LEN];

/// A layer's file while it is being written. Dropping the `Image` removes the file, unless `keep`
/// was called.
pub struct Image {
    file: File,
    path: PathBuf,
    kept: bool,
    buffer: Vec<u8>,
    buffered: usize,
    buffer_at: u64,
    inode_area: Vec<u8>,
    inode_area_used: usize,
    inode_area_at: u64,
}

impl Image {
    pub fn create(path: &Path) -> Result<Self, LayerError> {
        let file = File::create(path).map_err(LayerError::io("create", path))?;
        Ok(Self::starting_at(file, path, BLOCK as u64))
    }

    /// Reopens a layer's file to append after the last of `leaves`. Truncates the file there, which
    /// removes the old directories and index.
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
            buffer_at: start + INODE_AREA_LEN as u64,
            inode_area: vec![0; INODE_AREA_LEN],
            inode_area_used: 0,
            inode_area_at: start,
        }
    }

    /// Stores `content` and an inode for it. `name` is used only in error messages.
    pub fn add(
        &mut self,
        name: &[u8],
        kind: Kind,
        meta: Meta,
        content: &mut dyn Read,
    ) -> Result<Inode, LayerError> {
        // Make enough room that content small enough to inline is never flushed while being read.
        if BUFFER_LEN - self.buffered <= INLINE_MAX {
            self.flush()?;
        }
        let content_at = self.end();
        let mut hasher = Sha256::new();
        loop {
            if self.buffered == BUFFER_LEN {
                self.flush()?;
            }
            let free = &mut self.buffer[self.buffered..];
            match content.read(free) {
                Ok(0) => break,
                Ok(read) => {
                    hasher.update(&free[..read]);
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
        inode.at = self.inode_area_at + slot as u64;
        if size == inline as u64 {
            inode.content_at = inode.at + INODE_LEN as u64;
        }
        self.inode_area[slot..][..INODE_LEN].copy_from_slice(&inode.encode());
        self.inode_area[slot + INODE_LEN..][..inline].copy_from_slice(&self.buffer[inline_bytes]);
        Ok(inode)
    }

    /// Writes all buffered data, and returns the first free offset.
    pub fn flush_all(&mut self) -> Result<u64, LayerError> {
        self.flush()?;
        self.write_at(&self.inode_area, self.inode_area_at)?;
        Ok(self.end())
    }

    pub fn write_at(&self, bytes: &[u8], at: u64) -> Result<(), LayerError> {
        self.file.write_all_at(bytes, at).map_err(LayerError::io("write", &self.path))
    }

    /// Overwrites a leaf's inode and content with zeroes, because root in a guest can read every
    /// byte of the file. Call `flush_all` first.
    pub fn wipe(&self, leaf: &Inode) -> Result<(), LayerError> {
        for extent in leaf.extents() {
            for at in extent.clone().step_by(INODE_AREA_LEN) {
                self.write_at(&ZEROS[..(extent.end - at).min(INODE_AREA_LEN as u64) as usize], at)?;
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

    /// Allocates room for an inode and `inline` bytes, and returns its offset in the inode area.
    fn take_slot(&mut self, inline: usize) -> Result<usize, LayerError> {
        let mut slot = erofs::next_slot(self.inode_area_used, inline);
        if slot == INODE_AREA_LEN {
            self.inode_area_at = self.flush_all()?;
            self.buffer_at += INODE_AREA_LEN as u64;
            self.inode_area.copy_from_slice(&ZEROS);
            slot = 0;
        }
        self.inode_area_used = slot + INODE_LEN + inline;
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
