//! Stores a large or binary response without its secrets, and restores the secrets for a replay.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::Path;

use dynocap_client::archive::sha256;
use tempfile::NamedTempFile;

use super::bodies::{self, MAX_STORED_BYTES, Spool};
use super::compressed;
use super::encrypted::Key;
use super::format::{Body, new_file};
use crate::redact::Redactor;

/// Shorter keys are not searched for. They are dummy keys for a local model, such as `not-needed`,
/// which any package may contain.
const MIN_KEY_BYTES: usize = 16;

/// Stores one job's downloads in the `bodies` directory.
pub struct Store<'a> {
    bodies: &'a Path,
    redactor: &'a Redactor,
    /// The secrets to search for inside archives: the job's own secrets and its keys. Only whole
    /// values match.
    in_archives: Redactor,
}

impl<'a> Store<'a> {
    pub fn new(bodies: &'a Path, redactor: &'a Redactor, keys: &[String]) -> Self {
        let own = redactor.secrets().filter(|secret| redactor.name_of(secret).is_some());
        let keys = keys.iter().map(String::as_str).filter(|key| key.len() >= MIN_KEY_BYTES);
        let mut in_archives = Redactor::default();
        own.chain(keys).for_each(|secret| in_archives.learn(secret));
        Self { bodies, redactor, in_archives }
    }

    pub fn text(&self, text: &str) -> io::Result<Body> {
        let redacted = self.redactor.redact(text);
        let (file, ()) = self.write(|to| to.write_all(redacted.as_bytes()))?;
        let name = bodies::keep(file, self.bodies)?;
        Ok(if redacted == text { Body::Sha256(name) } else { Body::Redacted(name) })
    }

    /// Stores a body unchanged, unless the body holds a secret. Also returns whether the body's
    /// `Content-Encoding` was removed.
    pub fn bytes(&self, body: Spool, encoding: &str) -> io::Result<(Body, bool)> {
        if let Some(text) = body.long_text(encoding).filter(|t| self.redactor.redact(t) != *t) {
            return Ok((self.text(&text)?, true));
        }
        let mut raw = body.into_file(self.bodies)?;
        raw.rewind()?;
        let decoder = compressed::decoder(Box::new(&raw), encoding);
        if let Some(decoder) = decoder.filter(|_| !encoding.is_empty()) {
            let decoded = self.decoded(decoder)?;
            if let Some(body) = self.without_secrets(&decoded)? {
                return Ok((body, true));
            }
        }
        if let Some(body) = self.without_secrets(&raw)? {
            return Ok((body, false));
        }
        raw.rewind()?;
        let (file, _) = self.write(|to| io::copy(&mut raw, to))?;
        Ok((Body::Sha256(bodies::keep(file, self.bodies)?), false))
    }

    /// Decodes as much as possible into a file. Errors are ignored, because an interrupted response
    /// has no proper end.
    fn decoded(&self, decoder: compressed::Reader) -> io::Result<File> {
        let (mut file, mut decoder) =
            (bodies::scratch(self.bodies)?, decoder.take(MAX_STORED_BYTES));
        let mut chunk = vec![0; 64 << 10];
        while let Ok(length @ 1..) = decoder.read(&mut chunk) {
            file.write_all(&chunk[..length])?;
        }
        Ok(file)
    }

    /// Stores `content` redacted or encrypted. Returns `None`, and stores nothing, if the content
    /// holds no secret.
    fn without_secrets(&self, mut content: &File) -> io::Result<Option<Body>> {
        let inside = compressed::secrets_inside(content, &self.in_archives)?;
        content.rewind()?;
        if inside.is_empty() {
            let (file, is_redacted) =
                self.write(|to| self.redactor.redact_stream(&mut content, to))?;
            let name = is_redacted.then(|| bodies::keep(file, self.bodies)).transpose()?;
            return Ok(name.map(Body::Redacted));
        }
        let names = inside.iter().map(|secret| self.redactor.name_of(secret).map(String::from));
        let secrets = names.collect::<Option<_>>().ok_or_else(|| {
            io::Error::other(
                "the job downloaded an archive that holds a key or a --secret, which a replay \
                 would not have. Answer that host with an HTTP mock",
            )
        })?;
        let salt = sha256(content)?;
        content.rewind()?;
        let key = Key::new(&salt, inside.iter().map(String::as_str));
        let (file, ()) = self.write(|to| key.encrypt(&mut content, to))?;
        Ok(Some(Body::Encrypted { sha256: bodies::keep(file, self.bodies)?, salt, secrets }))
    }

    fn write<T>(
        &self,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<T>,
    ) -> io::Result<(NamedTempFile, T)> {
        let mut to = BufWriter::new(new_file(self.bodies)?);
        let outcome = fill(&mut to)?;
        Ok((to.into_inner()?, outcome))
    }
}

/// Opens the stored body at `path`, and restores or decrypts it with this run's secrets.
pub fn open(path: &Path, body: &Body, redactor: &Redactor) -> io::Result<File> {
    let mut stored = File::open(path)?;
    if let Body::Sha256(_) = body {
        return Ok(stored);
    }
    let mut to = BufWriter::new(tempfile::tempfile()?);
    if let Body::Encrypted { salt, secrets, .. } = body {
        let values = secrets.iter().map(|name| redactor.value_of(name).unwrap_or_default());
        Key::new(salt, values).decrypt(&mut stored, &mut to).map_err(|error| {
            match error.kind() {
                io::ErrorKind::InvalidData => io::Error::other(format!(
                    "a download is encrypted with the value that {} had when it was recorded",
                    secrets.join(" and ")
                )),
                _ => error,
            }
        })?;
    } else {
        redactor.restore_stream(&mut stored, &mut to)?;
    }
    let mut file = to.into_inner()?;
    file.rewind()?;
    Ok(file)
}
