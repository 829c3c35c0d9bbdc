//! Reads and writes Git's index, as `gitformat-index` describes it.
//!
//! The `git` program is not used to list the index. Git writes to the repository when it reads a
//! split or sparse index, and reports the cached `stat` data only in a format meant for debugging.

use std::io;
use std::path::Path;

use bstr::{BString, ByteSlice};

use super::GitError;
use super::object::{Format, ObjectId};
use crate::root::{Stat, Time, read_index_file};

pub const SPARSE_DIR: u32 = 0o040000;
pub const GITLINK: u32 = 0o160000;
pub const SKIP_WORKTREE: u16 = 0x4000;
const EXTENDED: u16 = 0x4000;
const NAME_LEN: u16 = 0x0fff;
const STAGE: u16 = 0x3000;

#[derive(Default)]
pub struct Index {
    /// The entries, sorted by path and then by stage.
    pub entries: Vec<Entry>,
    /// The `TREE` extension, which saves `git status` from reading HEAD's trees.
    pub cached_trees: Vec<u8>,
    pub written: Time,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub path: BString,
    pub mode: u32,
    pub id: ObjectId,
    /// The stage and the assume-unchanged bit.
    pub flags: u16,
    pub extended_flags: u16,
    pub cached_stat: CachedStat,
}

/// The file's metadata from when it last matched the entry's blob. All zero if Git must read the
/// file to compare it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CachedStat {
    ctime: [u32; 2],
    mtime: [u32; 2],
    inode: u32,
    size: u32,
}

impl From<&Stat> for CachedStat {
    fn from(stat: &Stat) -> Self {
        let time = |(seconds, nanos): Time| [seconds as u32, nanos];
        let (inode, size) = (stat.identity.1 as u32, stat.size as u32);
        Self { ctime: time(stat.ctime), mtime: time(stat.mtime), inode, size }
    }
}

impl CachedStat {
    /// Keeps only the fields that stay valid in a guest, where `core.checkStat` is `minimal`.
    pub fn in_guest(stat: &Stat) -> Self {
        Self { ctime: [0; 2], inode: 0, ..stat.into() }
    }
}

impl Entry {
    pub fn new(path: BString, mode: u32, id: ObjectId, extended_flags: u16) -> Self {
        Self { path, mode, id, flags: 0, extended_flags, cached_stat: CachedStat::default() }
    }
}

impl Index {
    /// Reads the index. A repository without an index file gives an empty index.
    pub fn read(git_dir: &Path, format: Format) -> Result<Self, GitError> {
        let path = git_dir.join("index");
        let bad = |reason| GitError::Index { path: path.clone(), reason };
        let (bytes, written) = match read_index_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read.map_err(GitError::io("read", &path))?,
        };
        let (mut index, link) = parse(&bytes, format).ok_or_else(|| bad("it is malformed"))?;
        if let Some((base, bitmaps)) = link.split_at_checked(format.id_len())
            && base.iter().any(|&byte| byte != 0)
        {
            let shared = git_dir.join(format!("sharedindex.{}", hex::encode(base)));
            let (bytes, _) = read_index_file(&shared).map_err(GitError::io("read", &shared))?;
            index.entries = parse(&bytes, format)
                .and_then(|(base, _)| merge_split(base.entries, index.entries, Cursor(bitmaps)))
                .ok_or_else(|| bad("its shared part is malformed"))?;
        }
        if !index.entries.iter().all(has_safe_path) {
            return Err(bad("it has a path that leaves the working tree"));
        }
        index.written = written;
        index.sort();
        Ok(index)
    }

    pub fn sort(&mut self) {
        self.entries.sort_by(|a, b| (&a.path, a.flags & STAGE).cmp(&(&b.path, b.flags & STAGE)));
    }

    pub fn position(&self, path: &[u8]) -> Option<usize> {
        self.entries.binary_search_by(|entry| entry.path.as_slice().cmp(path)).ok()
    }

    /// Git's own test, by times and size, that a file is unchanged. The test misses a write through
    /// a memory mapping, so it is used only for a file whose blob cannot be computed without a
    /// filter.
    pub fn is_unchanged_by_stat(&self, entry: &Entry, stat: &Stat) -> bool {
        entry.cached_stat == CachedStat::from(stat) && stat.mtime < self.written && stat.size > 0
    }

    pub fn encode(&self, format: Format) -> Vec<u8> {
        let extended = self.entries.iter().any(|entry| entry.extended_flags != 0);
        let version: u32 = if extended { 3 } else { 2 };
        let count = self.entries.len() as u32;
        let mut out = [*b"DIRC", version.to_be_bytes(), count.to_be_bytes()].concat();
        for entry in &self.entries {
            let start = out.len();
            let CachedStat { ctime, mtime, inode, size } = entry.cached_stat;
            for field in [ctime[0], ctime[1], mtime[0], mtime[1], 0, inode, entry.mode, 0, 0, size]
            {
                out.extend_from_slice(&field.to_be_bytes());
            }
            out.extend_from_slice(entry.id.as_bytes());
            let flags = entry.flags | entry.path.len().min(NAME_LEN.into()) as u16;
            if entry.extended_flags == 0 {
                out.extend_from_slice(&flags.to_be_bytes());
            } else {
                out.extend_from_slice(&(flags | EXTENDED).to_be_bytes());
                out.extend_from_slice(&entry.extended_flags.to_be_bytes());
            }
            out.extend_from_slice(&entry.path);
            out.extend_from_slice(&[0; 8][(out.len() - start) % 8..]);
        }
        if !self.cached_trees.is_empty() {
            out.extend_from_slice(b"TREE");
            out.extend_from_slice(&(self.cached_trees.len() as u32).to_be_bytes());
            out.extend_from_slice(&self.cached_trees);
        }
        let mut hasher = format.hasher();
        hasher.update(&out);
        out.extend_from_slice(hasher.finish().as_bytes());
        out
    }

    /// The id of the root tree of all entries, if the index has cached that id.
    pub fn cached_root(&self, format: Format) -> Option<ObjectId> {
        let (counts, rest) = self.cached_trees.strip_prefix(b"\0")?.split_once_str("\n")?;
        let whole = counts.starts_with(format!("{} ", self.entries.len()).as_bytes());
        rest.get(..format.id_len()).filter(|_| whole).map(ObjectId::from_bytes)
    }
}

fn has_safe_path(entry: &Entry) -> bool {
    let path = entry.path.strip_suffix(b"/").filter(|_| entry.mode == SPARSE_DIR);
    let mut names = path.unwrap_or(&entry.path).split(|&byte| byte == b'/');
    names.all(|name| !matches!(name, b"" | b"." | b"..") && !name.eq_ignore_ascii_case(b".git"))
}

/// Parses one index file, and returns the index with its `link` extension.
fn parse(bytes: &[u8], format: Format) -> Option<(Index, &[u8])> {
    let mut input =
        Cursor(bytes[..bytes.len().checked_sub(format.id_len())?].strip_prefix(b"DIRC")?);
    let version = input.u32().filter(|version| (2..=4).contains(version))?;
    let (mut index, mut link) = (Index::default(), &[][..]);
    for _ in 0..input.u32()? {
        let start = input.0.len();
        let (ctime, mtime) = ([input.u32()?, input.u32()?], [input.u32()?, input.u32()?]);
        let (_device, inode, mode) = (input.u32()?, input.u32()?, input.u32()?);
        let (_owner, size) = (input.take(8)?, input.u32()?);
        let id = ObjectId::from_bytes(input.take(format.id_len())?);
        let flags = input.u16()?;
        let extended_flags = if flags & EXTENDED == 0 { 0 } else { input.u16()? };
        let mut path = BString::default();
        if version == 4 {
            let previous = index.entries.last().map_or(&[][..], |entry| &entry.path);
            // An entry that starts a new block of the offset table drops the whole previous path.
            path.extend_from_slice(&previous[..previous.len().checked_sub(input.varint()?)?]);
        }
        path.extend_from_slice(input.take(input.0.find_byte(0)?)?);
        input.take(if version == 4 { 1 } else { 8 - (start - input.0.len()) % 8 })?;
        // Version 4 shares prefixes between paths, so without this limit a small file could fill
        // the memory.
        if path.len() > usize::from(NAME_LEN) {
            return None;
        }
        let (flags, cached_stat) =
            (flags & !(EXTENDED | NAME_LEN), CachedStat { ctime, mtime, inode, size });
        index.entries.push(Entry { path, mode, id, flags, extended_flags, cached_stat });
    }
    while !input.0.is_empty() {
        let (signature, len) = (input.take(4)?, input.u32()?);
        let content = input.take(len as usize)?;
        match signature {
            b"TREE" => index.cached_trees = content.to_vec(),
            b"link" => link = content,
            // An extension whose name starts with a capital letter is optional.
            b"sdir" | [b'A'..=b'Z', ..] => {}
            _ => return None,
        }
    }
    Some((index, link))
}

/// Merges a split index with its shared part. The split index has bitmaps of the deleted and the
/// replaced shared entries, then the replacements without their paths, then the additions.
fn merge_split(mut base: Vec<Entry>, own: Vec<Entry>, mut maps: Cursor<'_>) -> Option<Vec<Entry>> {
    let (deleted, replaced) = (maps.bitmap(base.len())?, maps.bitmap(base.len())?);
    let mut own = own.into_iter();
    for (entry, _) in base.iter_mut().zip(replaced).filter(|(_, replaced)| *replaced) {
        *entry = Entry { path: std::mem::take(&mut entry.path), ..own.next()? };
    }
    let kept = base.into_iter().zip(deleted).filter(|(_, deleted)| !deleted);
    Some(kept.map(|(entry, _)| entry).chain(own).collect())
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn u16(&mut self) -> Option<u16> {
        self.take(2).map(|bytes| u16::from_be_bytes([bytes[0], bytes[1]]))
    }

    fn u32(&mut self) -> Option<u32> {
        self.take(4).map(|bytes| u32::from_be_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]))
    }

    fn varint(&mut self) -> Option<usize> {
        let mut value: usize = 0;
        loop {
            let byte = self.take(1)?[0];
            value |= usize::from(byte & 0x7f);
            if byte & 0x80 == 0 {
                return Some(value);
            }
            value = value.checked_add(1)?.checked_mul(0x80)?;
        }
    }

    /// Reads the first `len` bits of an EWAH bitmap, which holds runs of equal words, each followed
    /// by literal words.
    fn bitmap(&mut self, len: usize) -> Option<Vec<bool>> {
        let (_bits, words) = (self.u32()?, self.u32()?);
        let words = self.take(words as usize * 8)?.as_chunks().0;
        let mut words = words.iter().map(|word| u64::from_be_bytes(*word));
        let _last_run = self.u32()?;
        let mut bits = Vec::new();
        while let Some(run) = words.next().filter(|_| bits.len() < len) {
            let repeated = (run >> 1) as u32 as usize * 64;
            bits.resize(len.min(bits.len() + repeated), run & 1 == 1);
            for word in words.by_ref().take((run >> 33) as usize) {
                bits.extend((0..64).map(|bit| word >> bit & 1 == 1));
            }
        }
        bits.resize(len, false);
        Some(bits)
    }
}
