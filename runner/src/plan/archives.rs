//! The tar archives of fixtures and skills that a run's jobs refer to by digest.

use std::fmt;
use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;

use dynocap_client::archive::{Member, Tar, sha256, write};
use serde::{Deserialize, Serialize};
use tar::HeaderMode;

/// The SHA-256 of an archive, in hex. An id is validated when it is parsed, so it is safe as a file
/// name even if it came from another host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ArchiveId(String);

impl TryFrom<String> for ArchiveId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_hex =
            text.len() == 64 && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
        is_hex.then_some(Self(text)).ok_or("an archive's name is not a SHA-256 digest")
    }
}

impl fmt::Display for ArchiveId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A directory of archives, by id. Files are archived once for a run, so every iteration starts
/// from the same files.
pub struct Archives {
    directory: PathBuf,
    _temporary: Option<tempfile::TempDir>,
}

impl Archives {
    pub fn new() -> io::Result<Self> {
        let temporary = tempfile::Builder::new().prefix("dynobox-files-").tempdir()?;
        Ok(Self { directory: temporary.path().into(), _temporary: Some(temporary) })
    }

    /// Uses the archives in `directory`, which is not deleted on drop.
    pub fn kept_in(directory: PathBuf) -> Self {
        Self { directory, _temporary: None }
    }

    pub fn add(&self, members: &[Member]) -> io::Result<ArchiveId> {
        self.add_as(members, HeaderMode::Complete)
    }

    pub fn add_as(&self, members: &[Member], mode: HeaderMode) -> io::Result<ArchiveId> {
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        write(members, mode, &mut file)?;
        file.rewind()?;
        let id = ArchiveId(sha256(&mut file)?);
        file.persist(self.path(&id))?;
        Ok(id)
    }

    pub fn path(&self, id: &ArchiveId) -> PathBuf {
        self.directory.join(&id.0)
    }

    pub fn open(&self, id: &ArchiveId) -> io::Result<Tar> {
        Ok(Box::new(File::open(self.path(id))?))
    }
}
