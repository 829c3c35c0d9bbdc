//! The on-disk structures of EROFS, as Linux defines them in `fs/erofs/erofs_fs.h`.
//!
//! Only the base format is used: extended inodes, flat content, and no optional feature. The
//! metadata area starts at block 0, so an inode may be anywhere in the image. An inode's number is
//! its byte offset divided by 32.

use std::ops::Range;

use crate::{Digest, Kind, Meta};

pub const BLOCK: usize = 4096;
pub const SUPERBLOCK_AT: u64 = 1024;
pub const SUPERBLOCK_LEN: usize = 128;
/// The superblock has only 16 bits for the root's inode number, so the root's inode comes right
/// after the superblock.
pub const ROOT_AT: u64 = SUPERBLOCK_AT + SUPERBLOCK_LEN as u64;
pub const INODE_LEN: usize = 64;
/// Content up to this size is stored inline: right after its inode, in the same block. Longer
/// content, including its last partial block, goes in separate blocks. That keeps the content
/// contiguous, and keeps inodes close together for a guest's `stat` calls.
pub const INLINE_MAX: usize = 2048;
const SLOT: usize = 32;
const DIRENT_LEN: usize = 12;

/// A file, directory or symlink, with its byte offsets in the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inode {
    pub kind: Kind,
    pub meta: Meta,
    pub links: u32,
    pub at: u64,
    pub content_at: u64,
    pub size: u64,
    pub sha256: Digest,
}

impl Inode {
    /// The byte ranges of the inode and of its content.
    pub fn extents(&self) -> [Range<u64>; 2] {
        [self.at..self.at + INODE_LEN as u64, self.content_at..self.content_at + self.size]
    }

    pub fn encode(&self) -> [u8; INODE_LEN] {
        const EXTENDED: u16 = 1;
        const FLAT_INLINE: u16 = 2 << 1;
        let (format, block) = match self.size {
            0 => (EXTENDED, 0),
            size if size <= INLINE_MAX as u64 => (EXTENDED | FLAT_INLINE, 0),
            _ => (EXTENDED, (self.content_at / BLOCK as u64) as u32),
        };
        let file_type = match self.kind {
            Kind::File => 0o100000,
            Kind::Dir => 0o040000,
            Kind::Symlink => 0o120000,
        };
        let mut raw = [0; INODE_LEN];
        raw[0..2].copy_from_slice(&format.to_le_bytes());
        raw[4..6].copy_from_slice(&(file_type | self.meta.mode).to_le_bytes());
        raw[8..16].copy_from_slice(&self.size.to_le_bytes());
        raw[16..20].copy_from_slice(&block.to_le_bytes());
        raw[20..24].copy_from_slice(&(inode_number(self.at) as u32).to_le_bytes());
        raw[24..28].copy_from_slice(&self.meta.uid.to_le_bytes());
        raw[28..32].copy_from_slice(&self.meta.gid.to_le_bytes());
        raw[32..40].copy_from_slice(&self.meta.mtime.to_le_bytes());
        raw[40..44].copy_from_slice(&self.meta.mtime_nanos.to_le_bytes());
        raw[44..48].copy_from_slice(&self.links.to_le_bytes());
        raw
    }
}

fn inode_number(inode_at: u64) -> u64 {
    inode_at / SLOT as u64
}

/// The first offset at or after `used` where an inode and `inline` bytes fit within one block.
pub fn next_slot(used: usize, inline: usize) -> usize {
    let at = used.next_multiple_of(SLOT);
    if at % BLOCK + INODE_LEN + inline <= BLOCK { at } else { at.next_multiple_of(BLOCK) }
}

pub fn superblock(blocks: u32, inodes: u32, digest: Digest) -> [u8; SUPERBLOCK_LEN] {
    const MAGIC: u32 = 0xE0F5_E1E2;
    let mut raw = [0; SUPERBLOCK_LEN];
    raw[0..4].copy_from_slice(&MAGIC.to_le_bytes());
    raw[12] = BLOCK.ilog2() as u8;
    raw[14..16].copy_from_slice(&(inode_number(ROOT_AT) as u16).to_le_bytes());
    raw[16..24].copy_from_slice(&u64::from(inodes).to_le_bytes());
    raw[36..40].copy_from_slice(&blocks.to_le_bytes());
    raw[48..64].copy_from_slice(&digest.0[..16]);
    raw
}

pub struct Dirent<'a> {
    pub name: &'a [u8],
    pub kind: Kind,
    pub inode_at: u64,
}

/// Encodes a directory's content. `entries` must include `.` and `..`, and be sorted by name.
pub fn directory(mut entries: &[Dirent<'_>]) -> Vec<u8> {
    let mut raw = Vec::new();
    while !entries.is_empty() {
        raw.resize(raw.len().next_multiple_of(BLOCK), 0);
        let mut used = 0;
        let fits = |entry: &&Dirent<'_>| {
            used += DIRENT_LEN + entry.name.len();
            used <= BLOCK
        };
        let (block, rest) = entries.split_at(entries.iter().take_while(fits).count());
        let mut name_at = block.len() * DIRENT_LEN;
        for entry in block {
            let file_type = match entry.kind {
                Kind::File => 1,
                Kind::Dir => 2,
                Kind::Symlink => 7,
            };
            raw.extend_from_slice(&inode_number(entry.inode_at).to_le_bytes());
            raw.extend_from_slice(&(name_at as u16).to_le_bytes());
            raw.extend_from_slice(&[file_type, 0]);
            name_at += entry.name.len();
        }
        for entry in block {
            raw.extend_from_slice(entry.name);
        }
        entries = rest;
    }
    raw
}
