//! Tar archives: how files go to a job, and how they come back from one that is not trusted.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Component, Path, PathBuf};

use dynocap_workspace::unpack::{Options, unpack};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header, HeaderMode};

pub type Tar = Box<dyn Read + Send>;

/// The SHA-256 of an archive, in hex. It is safe as a file's name, whoever sent it.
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

/// The archives that a run's jobs name. Every iteration thus starts from the same files.
pub struct Archives {
    directory: PathBuf,
    _temporary: Option<tempfile::TempDir>,
}

impl Archives {
    pub fn new() -> io::Result<Self> {
        let temporary = tempfile::Builder::new().prefix("dynobox-files-").tempdir()?;
        Ok(Self { directory: temporary.path().into(), _temporary: Some(temporary) })
    }

    /// Those in a directory that outlives this process.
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

/// A file, link or directory on the host, and its name in an archive.
#[derive(PartialEq, Eq)]
pub struct Member {
    pub source: PathBuf,
    pub name: PathBuf,
}

/// What is below `directory` and is `wanted`, named as if below `name`. No link is followed.
pub fn walk(
    directory: &Path,
    name: &Path,
    wanted: &dyn Fn(&Path) -> bool,
) -> io::Result<Vec<Member>> {
    let listing = fs::read_dir(directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = listing.map_err(|error| at(directory, error))?;
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    let mut members = Vec::new();
    for entry in entries.into_iter().filter(|entry| wanted(&entry.path())) {
        let (source, name, kind) = (entry.path(), name.join(entry.file_name()), entry.file_type()?);
        let inside = if kind.is_dir() { walk(&source, &name, wanted)? } else { Vec::new() };
        if kind.is_dir() || kind.is_file() || kind.is_symlink() {
            members.push(Member { source, name });
        }
        members.extend(inside);
    }
    Ok(members)
}

pub fn write(members: &[Member], mode: HeaderMode, to: impl Write) -> io::Result<()> {
    let mut builder = Builder::new(BufWriter::with_capacity(256 << 10, to));
    builder.mode(mode);
    builder.follow_symlinks(false);
    builder.sparse(false);
    for Member { source, name } in members {
        builder.append_path_with_name(source, name).map_err(|error| at(source, error))?;
    }
    builder.into_inner()?.flush()
}

/// Unpacks a work directory that a guest archived into the empty `root`. No link in the result leads
/// out of `root`, and no repository in it can make Git run a program.
pub fn unpack_untrusted(tar: impl Read, root: &Path) -> io::Result<()> {
    Ok(unpack(tar, root, Options::WORK_DIRECTORY).map(drop)?)
}

pub(crate) fn in_memory(members: &[Member]) -> io::Result<Tar> {
    let mut bytes = Vec::new();
    write(members, HeaderMode::Complete, &mut bytes)?;
    Ok(Box::new(io::Cursor::new(bytes)))
}

/// A small archive of generated files.
pub(crate) struct Generated(Builder<Vec<u8>>);

impl Default for Generated {
    fn default() -> Self {
        Self(Builder::new(Vec::new()))
    }
}

impl Generated {
    pub fn file(&mut self, name: &str, mode: u32, content: &[u8]) -> io::Result<()> {
        self.0.append_data(&mut header(EntryType::Regular, mode, content.len()), name, content)
    }

    pub fn directory(&mut self, name: &str) -> io::Result<()> {
        self.0.append_data(&mut header(EntryType::Directory, 0o755, 0), name, io::empty())
    }

    pub fn link(&mut self, name: &str, target: &str) -> io::Result<()> {
        self.0.append_link(&mut header(EntryType::Symlink, 0o777, 0), name, target)
    }

    pub fn finish(self) -> io::Result<Tar> {
        Ok(Box::new(io::Cursor::new(self.0.into_inner()?)))
    }
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header
}

/// A relative path without `.` and `..`, or none if it is absolute or climbs out.
pub(crate) fn normalise(path: &Path) -> Option<PathBuf> {
    let mut result = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => result.push(name),
            Component::CurDir => {}
            Component::ParentDir if result.pop() => {}
            _ => return None,
        }
    }
    Some(result)
}

pub fn sha256(mut content: impl Read) -> io::Result<String> {
    let (mut hash, mut buffer) = (Sha256::new(), vec![0; 64 << 10]);
    loop {
        match content.read(&mut buffer)? {
            0 => return Ok(hex::encode(hash.finalize())),
            length => hash.update(&buffer[..length]),
        }
    }
}

fn at(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{error} at {}", path.display()))
}
