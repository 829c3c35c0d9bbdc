//! Buffers HTTP bodies as they arrive, and stores large bodies in the `bodies` directory by their
//! hash.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use dynocap_client::archive;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::compressed::{self, Reader};
use super::error::Damage;
use super::format::new_file;

/// The size limit for reading a request or a model's response.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// A larger response that is not from the model goes to a file. The file is stored unchanged if it
/// holds no secret.
pub const MAX_READ_BYTES: usize = 1 << 20;
pub const MAX_STORED_BYTES: u64 = 4 << 30;
/// The number of bytes that Git examines to decide whether a file is binary.
const SNIFFED_BYTES: u64 = 8000;

/// A buffer for a body, which stays in memory up to a limit.
pub struct Spool {
    limit: usize,
    length: u64,
    hash: Sha256,
    start: Vec<u8>,
    /// The whole body, once the body has exceeded the limit.
    file: Option<File>,
}

impl Spool {
    pub fn new(limit: usize) -> Self {
        Self { limit, length: 0, hash: Sha256::new(), start: Vec::new(), file: None }
    }

    /// Appends `data`. Beyond the limit, only the digest is updated.
    pub fn add(&mut self, data: &[u8]) {
        self.hash.update(data);
        self.length += data.len() as u64;
        if self.is_in_memory() {
            self.start.extend(data);
        }
    }

    /// Appends `data`. Beyond the limit, the body is moved to a file in `bodies`.
    pub fn keep(&mut self, data: &[u8], bodies: &Path) -> io::Result<()> {
        self.add(data);
        if self.length > MAX_STORED_BYTES {
            return Err(io::Error::other(format!(
                "a response is over {} GiB",
                MAX_STORED_BYTES >> 30
            )));
        }
        if self.is_in_memory() { Ok(()) } else { self.spill(bodies)?.write_all(data) }
    }

    pub fn digest(&self) -> String {
        hex::encode(self.hash.clone().finalize())
    }

    /// Decodes the body's `Content-Encoding`. Returns `None` unless the result is text within the
    /// limit.
    pub fn text(&self, encoding: &str) -> Option<String> {
        self.is_in_memory().then(|| self.text_within(encoding, self.limit)).flatten()
    }

    /// Like [`Self::text`], for a body of up to [`MAX_MESSAGE_BYTES`] that was added with
    /// [`Self::keep`].
    pub fn long_text(&self, encoding: &str) -> Option<String> {
        self.text_within(encoding, MAX_MESSAGE_BYTES)
    }

    pub fn into_file(mut self, bodies: &Path) -> io::Result<File> {
        self.spill(bodies)?.try_clone()
    }

    fn text_within(&self, encoding: &str, limit: usize) -> Option<String> {
        let raw: Reader = match self.file.as_ref() {
            Some(mut file) => file.rewind().ok().map(|()| Box::new(file))?,
            None => Box::new(&self.start[..]),
        };
        let mut decoder = compressed::decoder(raw, encoding)?.take(limit as u64 + 1);
        let mut bytes = Vec::new();
        decoder.by_ref().take(SNIFFED_BYTES).read_to_end(&mut bytes).ok()?;
        if !bytes.contains(&0) {
            decoder.read_to_end(&mut bytes).ok()?;
        }
        String::from_utf8(bytes).ok().filter(|text| text.len() <= limit && !text.contains('\0'))
    }

    fn is_in_memory(&self) -> bool {
        self.length <= self.limit as u64
    }

    fn spill(&mut self, bodies: &Path) -> io::Result<&mut File> {
        let mut file = self.file.take().map_or_else(|| scratch(bodies), Ok)?;
        file.write_all(&std::mem::take(&mut self.start))?;
        Ok(self.file.insert(file))
    }
}

/// Creates an unnamed file, so that a killed run leaves nothing unredacted in `bodies`.
pub fn scratch(bodies: &Path) -> io::Result<File> {
    fs::create_dir_all(bodies)?;
    tempfile::tempfile_in(bodies)
}

/// Stores a file in `bodies`, and returns its name there, which is its digest.
pub fn keep(mut file: NamedTempFile, bodies: &Path) -> io::Result<String> {
    // Git must not convert the line endings of files that are named by their hash. `.gitattributes`
    // is replaced instead of overwritten, because a checkout may have a link with that name.
    let mut attributes = new_file(bodies)?;
    attributes.write_all(b"* -text\n")?;
    attributes.persist(bodies.join(".gitattributes"))?;
    file.rewind()?;
    let digest = archive::sha256(&mut file)?;
    file.persist(bodies.join(&digest))?;
    Ok(digest)
}

/// Checks that the body with this digest exists and is intact.
pub fn verify(bodies: &Path, digest: &str) -> Result<(), Damage> {
    if digest.len() != 64 || hex::decode(digest).is_err() {
        return Err(Damage::MalformedDigest(digest.into()));
    }
    let path = bodies.join(digest);
    if path.exists() && !path.is_file() {
        return Err(Damage::BodyNotAFile(path));
    }
    match File::open(&path).and_then(archive::sha256) {
        Ok(found) if found == digest => Ok(()),
        Ok(_) => Err(Damage::BodyChanged(path)),
        Err(error) => Err(Damage::BodyUnreadable(path, error)),
    }
}

/// Formats the first 128 bits of a hash. The prefix keeps `matching` from treating the hash as an
/// id, which may vary between runs.
pub fn digest(sha256: &str) -> String {
    format!("sha256_{sha256:.32}")
}

pub fn digest_of(text: &str) -> String {
    digest(&hex::encode(Sha256::digest(text)))
}
