//! The record of one apply, from which another process can complete or undo the apply.
//!
//! A journal is the file `applying/ID.STATE` in dynocap's home. An apply refuses any change to a
//! file in the home, so a sandbox's patch cannot forge a journal. The journal holds two lines of
//! JSON, a [`Header`] and the [`Steps`], and is written once. The state changes by a rename, which
//! is atomic and needs no free space.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use bstr::BString;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::target::{Found, Target};
use super::{crash_point, flush};
use crate::export::{Fingerprint, Mode};
use crate::names;

const FORMAT_VERSION: u32 = 1;
const DIRECTORY: &str = "applying";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The staging directory holds none of the user's files. An undone apply also ends in this
    /// state.
    Staging,
    /// Files are being replaced, and the staging directory holds the old files.
    Replacing,
    /// Every file is replaced and flushed. Only cleaning up remains.
    Committed,
}

impl State {
    fn extension(self) -> &'static str {
        match self {
            Self::Staging => "staging",
            Self::Replacing => "replacing",
            Self::Committed => "committed",
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    format_version: u32,
    directory: BString,
    /// The inode of `directory`, which is the target of the apply. It distinguishes the target from
    /// another directory at the same path, such as an empty mount point.
    pub inode: u64,
    /// The result that is being applied, relative to the home.
    pub result: BString,
}

impl Header {
    pub fn new(target: &Target, result: BString) -> io::Result<Self> {
        let directory = target.path.as_os_str().as_bytes().into();
        Ok(Self { format_version: FORMAT_VERSION, directory, inode: target.inode()?, result })
    }

    pub fn directory(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.directory))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Steps {
    /// The removals, and then the writes. In the staging directory, an entry's files are named
    /// after the entry's index in this list.
    pub entries: Vec<Entry>,
    /// The directories that the writes need and that do not exist yet, parents first.
    pub directories: Vec<BString>,
}

/// What happens to one path.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub path: BString,
    pub old: Option<Fingerprint>,
    pub new: Option<Fingerprint>,
    /// The offset of a copy of the new content in the staging directory's file of merge bases. If
    /// the user edits the new file and the apply is then undone, that copy is the base for merging
    /// the user's edits into the old file.
    pub base_offset: Option<u64>,
}

impl Entry {
    pub fn is_old(&self, found: &Found) -> bool {
        matches!(found, Found::File(present) if Some(present.fingerprint) == self.old)
    }

    /// Whether `found` is the new file. The execute bit is compared only if it is the only change,
    /// because some disks do not store that bit.
    pub fn is_new(&self, found: &Found) -> bool {
        let (Found::File(present), Some(new)) = (found, self.new) else { return false };
        let content =
            |fingerprint: Fingerprint| (fingerprint.sha256, fingerprint.mode == Mode::Symlink);
        present.fingerprint == new
            || (content(present.fingerprint) == content(new) && !self.is_old(found))
    }
}

pub struct Journal {
    /// A random id, so that nobody can create this apply's staging directory in advance.
    pub id: String,
    pub state: State,
    folder: PathBuf,
}

pub fn is_id(text: &str) -> bool {
    text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Journal {
    pub fn create(home: &Path, header: &Header, steps: &Steps) -> io::Result<Self> {
        let id = format!("{:016x}", rand::random::<u64>());
        let journal = Self { id, state: State::Staging, folder: home.join(DIRECTORY) };
        if !journal.folder.exists() {
            fs::create_dir(&journal.folder)?;
            flush::one(File::open(home)?)?;
        }
        let file = File::options().write(true).create_new(true).mode(0o600).open(journal.path())?;
        let write = || {
            let mut out = BufWriter::new(&file);
            crash_point();
            serde_json::to_writer(&mut out, header)?;
            out.write_all(b"\n")?;
            serde_json::to_writer(&mut out, steps)?;
            out.flush()?;
            flush::one(&file)?;
            flush::one(File::open(&journal.folder)?)
        };
        write().inspect_err(|_| drop(fs::remove_file(journal.path())))?;
        Ok(journal)
    }

    /// The journals that this user has in `home`.
    pub fn list(home: &Path) -> Vec<Self> {
        let folder = home.join(DIRECTORY);
        let user = rustix::process::geteuid().as_raw();
        let parse = |entry: fs::DirEntry| {
            entry.metadata().ok().filter(|found| found.is_file() && found.uid() == user)?;
            let name = entry.file_name();
            let (id, extension) = name.to_str()?.split_once('.').filter(|(id, _)| is_id(id))?;
            let states = [State::Staging, State::Replacing, State::Committed];
            let state = states.into_iter().find(|state| state.extension() == extension)?;
            Some(Self { id: id.to_owned(), state, folder: folder.clone() })
        };
        fs::read_dir(&folder).into_iter().flatten().flatten().filter_map(parse).collect()
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(&self.id).with_extension(self.state.extension())
    }

    pub fn header(&self) -> io::Result<Header> {
        // The version is read first, because a newer header may not parse as this one.
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Versioned {
            format_version: u32,
        }
        if self.line::<Versioned>(0)?.format_version > FORMAT_VERSION {
            return Err(io::Error::other("a newer dynocap began it"));
        }
        let header: Header = self.line(0)?;
        check_path(&header.result)?;
        Ok(header)
    }

    pub fn steps(&self) -> io::Result<Steps> {
        let steps: Steps = self.line(1)?;
        let paths = steps.entries.iter().map(|entry| &entry.path);
        paths.chain(&steps.directories).try_for_each(check_path)?;
        Ok(steps)
    }

    /// Parses one line of the journal. Fails with `InvalidData` or `UnexpectedEof` if the line is
    /// incomplete.
    fn line<T: DeserializeOwned>(&self, index: usize) -> io::Result<T> {
        let mut lines = BufReader::new(File::open(self.path())?).split(b'\n');
        Ok(serde_json::from_slice(&lines.nth(index).transpose()?.unwrap_or_default())?)
    }

    pub fn enter(&mut self, state: State) -> io::Result<()> {
        crash_point();
        fs::rename(self.path(), self.path().with_extension(state.extension()))?;
        self.state = state;
        flush::one(File::open(&self.folder)?)
    }

    pub fn delete(&self) -> io::Result<()> {
        crash_point();
        fs::remove_file(self.path())
    }
}

/// Checks that a journal's path is inside the project and outside `.git`, as a patch's paths must
/// be.
fn check_path(path: &BString) -> io::Result<()> {
    let refusal = || io::Error::other(format!("its journal names {:?}", names::excerpt(path)));
    names::is_exportable(path).then_some(()).ok_or_else(refusal)
}
