//! Git object ids, and the hash functions that compute them.

use std::{fmt, io};

use sha1::Sha1;
use sha2::{Digest, Sha256};

/// The hash function that a repository names its objects with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Sha1,
    Sha256,
}

impl Format {
    pub fn id_len(self) -> usize {
        match self {
            Self::Sha1 => 20,
            Self::Sha256 => 32,
        }
    }

    /// The all-zero id, which in a patch means that the file does not exist.
    pub fn null_id(self) -> ObjectId {
        ObjectId::from_bytes(&[0; 32][..self.id_len()])
    }

    pub fn hasher(self) -> Hasher {
        match self {
            Self::Sha1 => Hasher::Sha1(Sha1::new()),
            Self::Sha256 => Hasher::Sha256(Sha256::new()),
        }
    }

    /// Returns a hasher that gives a blob's id after it is fed the blob's `size` bytes.
    pub fn blob_hasher(self, size: u64) -> Hasher {
        let mut hasher = self.hasher();
        hasher.update(format!("blob {size}\0").as_bytes());
        hasher
    }
}

/// A way to hash a file's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hashing {
    /// The hash that Git uses as a blob id.
    Blob(Format),
    /// The hash that Git LFS uses as an object id.
    Sha256,
}

impl Hashing {
    /// A hasher for `size` bytes of content.
    pub fn hasher(self, size: u64) -> Hasher {
        match self {
            Self::Blob(format) => format.blob_hasher(size),
            Self::Sha256 => Format::Sha256.hasher(),
        }
    }
}

pub enum Hasher {
    Sha1(Sha1),
    Sha256(Sha256),
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha1(hasher) => hasher.update(bytes),
            Self::Sha256(hasher) => hasher.update(bytes),
        }
    }

    pub fn finish(self) -> ObjectId {
        match self {
            Self::Sha1(hasher) => ObjectId::from_bytes(&hasher.finalize()),
            Self::Sha256(hasher) => ObjectId::from_bytes(&hasher.finalize()),
        }
    }
}

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId {
    bytes: [u8; 32],
    len: u8,
}

impl ObjectId {
    /// `raw` must have the length of a SHA-1 or SHA-256 id.
    pub fn from_bytes(raw: &[u8]) -> Self {
        let mut bytes = [0; 32];
        bytes[..raw.len()].copy_from_slice(raw);
        Self { bytes, len: raw.len() as u8 }
    }

    pub fn from_hex(digits: &[u8]) -> Option<Self> {
        let len = matches!(digits.len(), 40 | 64).then_some(digits.len() / 2)?;
        let mut bytes = [0; 32];
        hex::decode_to_slice(digits, &mut bytes[..len]).ok()?;
        Some(Self { bytes, len: len as u8 })
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.as_bytes()))
    }
}

/// Formats one id on each line, as Git's plumbing commands expect.
pub fn id_lines<'a>(ids: impl IntoIterator<Item = &'a ObjectId>) -> Vec<u8> {
    ids.into_iter().map(|id| format!("{id}\n")).collect::<String>().into_bytes()
}
