//! The ids that Git gives to file contents.

use std::io::{self, Write};

use sha1::Sha1;
use sha2::{Digest, Sha256};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectFormat {
    Sha1,
    Sha256,
}

impl ObjectFormat {
    pub fn hex_digits(self) -> usize {
        match self {
            Self::Sha1 => 40,
            Self::Sha256 => 64,
        }
    }

    /// The all-zero id, which means that the file does not exist.
    pub fn null_id(self) -> String {
        "0".repeat(self.hex_digits())
    }
}

/// A writer that computes the blob id of the bytes written to it.
pub enum BlobId {
    Sha1(Sha1),
    Sha256(Sha256),
}

impl BlobId {
    pub fn new(format: ObjectFormat, size: u64) -> Self {
        let header = format!("blob {size}\0");
        match format {
            ObjectFormat::Sha1 => Self::Sha1(Sha1::new_with_prefix(header)),
            ObjectFormat::Sha256 => Self::Sha256(Sha256::new_with_prefix(header)),
        }
    }

    pub fn hex(self) -> String {
        match self {
            Self::Sha1(hasher) => hex::encode(hasher.finalize()),
            Self::Sha256(hasher) => hex::encode(hasher.finalize()),
        }
    }
}

impl Write for BlobId {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        match self {
            Self::Sha1(hasher) => hasher.update(data),
            Self::Sha256(hasher) => hasher.update(data),
        }
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
