//! The index through which the host reads a layer: a header, fixed-size entries, and their names.
//!
//! Entry 0 is the root. A directory's children are consecutive entries sorted by name, and their
//! names are stored consecutively too. The header is in the file's first KiB, which EROFS leaves
//! free, so padding at the end of the file does no harm. All numbers are little-endian.

use std::path::Path;

use crate::erofs::{self, BLOCK, Inode};
use crate::{Digest, Kind, LayerError, Meta};

const MAGIC: [u8; 16] = *b"dynocap layer\0\0\0";
const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// The length of the EROFS image in blocks. The index entries follow the image.
    pub blocks: u32,
    pub entry_count: u32,
    pub names_len: u64,
    /// The digest of the index entries and names. The entries hold the digest of every file's
    /// content, so this digest identifies the whole layer.
    pub digest: Digest,
}

impl Header {
    pub const LEN: usize = 68;

    pub fn index_entries_at(&self) -> u64 {
        u64::from(self.blocks) * BLOCK as u64
    }

    pub fn names_at(&self) -> u64 {
        self.index_entries_at() + u64::from(self.entry_count) * IndexEntry::LEN as u64
    }

    pub fn end(&self) -> u64 {
        self.names_at().saturating_add(self.names_len)
    }

    pub fn superblock(&self) -> [u8; erofs::SUPERBLOCK_LEN] {
        erofs::superblock(self.blocks, self.entry_count, self.digest)
    }

    pub fn encode(&self) -> Vec<u8> {
        [
            &MAGIC[..],
            &VERSION.to_le_bytes(),
            &self.blocks.to_le_bytes(),
            &self.entry_count.to_le_bytes(),
            &self.names_len.to_le_bytes(),
            &self.digest.0,
        ]
        .concat()
    }

    pub fn decode(raw: &[u8; Self::LEN], path: &Path) -> Result<Self, LayerError> {
        let mut fields = FieldReader(raw);
        if fields.take() != MAGIC {
            return Err(LayerError::damaged(path, "it has no layer header"));
        }
        let version = u32::from_le_bytes(fields.take());
        if version != VERSION {
            return Err(LayerError::Version { path: path.to_owned(), version });
        }
        Ok(Self {
            blocks: u32::from_le_bytes(fields.take()),
            entry_count: u32::from_le_bytes(fields.take()),
            names_len: u64::from_le_bytes(fields.take()),
            digest: Digest(fields.take()),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexEntry {
    pub name_at: u64,
    pub name_len: u8,
    pub first_child: u32,
    pub children: u32,
    pub inode: Inode,
}

impl IndexEntry {
    pub const LEN: usize = 100;

    pub fn encode(&self, out: &mut Vec<u8>) {
        let Inode { kind, meta, links, at, content_at, size, sha256 } = self.inode;
        let kind = match kind {
            Kind::File => b'f',
            Kind::Dir => b'd',
            Kind::Symlink => b'l',
        };
        out.extend_from_slice(&self.name_at.to_le_bytes());
        out.push(self.name_len);
        out.extend_from_slice(&self.first_child.to_le_bytes());
        out.extend_from_slice(&self.children.to_le_bytes());
        out.push(kind);
        out.extend_from_slice(&meta.mode.to_le_bytes());
        out.extend_from_slice(&meta.uid.to_le_bytes());
        out.extend_from_slice(&meta.gid.to_le_bytes());
        out.extend_from_slice(&meta.mtime.to_le_bytes());
        out.extend_from_slice(&meta.mtime_nanos.to_le_bytes());
        out.extend_from_slice(&links.to_le_bytes());
        out.extend_from_slice(&at.to_le_bytes());
        out.extend_from_slice(&content_at.to_le_bytes());
        out.extend_from_slice(&size.to_le_bytes());
        out.extend_from_slice(&sha256.0);
    }

    pub fn decode(raw: &[u8; Self::LEN]) -> Option<Self> {
        let mut fields = FieldReader(raw);
        Some(Self {
            name_at: u64::from_le_bytes(fields.take()),
            name_len: u8::from_le_bytes(fields.take()),
            first_child: u32::from_le_bytes(fields.take()),
            children: u32::from_le_bytes(fields.take()),
            inode: Inode {
                kind: match fields.take() {
                    [b'f'] => Kind::File,
                    [b'd'] => Kind::Dir,
                    [b'l'] => Kind::Symlink,
                    _ => return None,
                },
                meta: Meta {
                    mode: u16::from_le_bytes(fields.take()),
                    uid: u32::from_le_bytes(fields.take()),
                    gid: u32::from_le_bytes(fields.take()),
                    mtime: i64::from_le_bytes(fields.take()),
                    mtime_nanos: u32::from_le_bytes(fields.take()),
                },
                links: u32::from_le_bytes(fields.take()),
                at: u64::from_le_bytes(fields.take()),
                content_at: u64::from_le_bytes(fields.take()),
                size: u64::from_le_bytes(fields.take()),
                sha256: Digest(fields.take()),
            },
        })
    }
}

struct FieldReader<'a>(&'a [u8]);

impl FieldReader<'_> {
    fn take<const N: usize>(&mut self) -> [u8; N] {
        let (field, rest) = self.0.split_first_chunk().expect("the fields add up to the length");
        self.0 = rest;
        *field
    }
}
