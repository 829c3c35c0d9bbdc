//! Encrypts a downloaded archive, with the secrets in the archive as the key.
//!
//! An archive cannot be redacted. Compressing it again would change its checksum, and a package
//! manager would reject it. The case is common, because a test's password is often a word such as
//! `postgres`, which many packages contain. The secrets are a sufficient key, because someone who
//! already knows them learns no secret from the archive.

use std::io::{self, Read, Write};

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use sha2::{Digest, Sha256};

const CHUNK_BYTES: usize = 1 << 20;

pub struct Key(LessSafeKey);

impl Key {
    /// `salt` must differ for each content, since the nonces only count the chunks.
    pub fn new<'a>(salt: &'a str, secrets: impl Iterator<Item = &'a str>) -> Self {
        let mut hash = Sha256::new();
        [salt].into_iter().chain(secrets).for_each(|part| hash.update(Sha256::digest(part)));
        let key = UnboundKey::new(&CHACHA20_POLY1305, &hash.finalize());
        Self(LessSafeKey::new(key.expect("a SHA-256 has the length of a key")))
    }

    pub fn encrypt(&self, from: &mut dyn Read, to: &mut dyn Write) -> io::Result<()> {
        each_chunk(from, CHUNK_BYTES, |nonce, mut chunk| {
            let sealed = self.0.seal_in_place_append_tag(nonce, Aad::empty(), &mut chunk);
            sealed.map_err(|_| io::Error::other("a download cannot be encrypted"))?;
            to.write_all(&chunk)
        })
    }

    /// Fails with [`io::ErrorKind::InvalidData`] if the key is wrong.
    pub fn decrypt(&self, from: &mut dyn Read, to: &mut dyn Write) -> io::Result<()> {
        each_chunk(from, CHUNK_BYTES + CHACHA20_POLY1305.tag_len(), |nonce, mut chunk| {
            let opened = self.0.open_in_place(nonce, Aad::empty(), &mut chunk);
            to.write_all(opened.map_err(|_| io::ErrorKind::InvalidData)?)
        })
    }
}

fn each_chunk(
    from: &mut dyn Read,
    size: usize,
    mut take: impl FnMut(Nonce, Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    for number in 0u64.. {
        let (mut chunk, mut nonce) = (Vec::new(), [0; 12]);
        if (&mut *from).take(size as u64).read_to_end(&mut chunk)? == 0 {
            break;
        }
        nonce[4..].copy_from_slice(&number.to_be_bytes());
        take(Nonce::assume_unique_for_key(nonce), chunk)?;
    }
    Ok(())
}
