//! Gathers exactly the objects that a guest gets.
//!
//! Git runs in a scratch repository that borrows only the source's objects. So the source's
//! settings, grafts and promisor remotes have no effect, and nothing is written to the source.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use tempfile::TempDir;

use super::ImportError;
use super::checkout::Checkout;
use crate::git::command::{Cancelled, Git};
use crate::git::config::Config;
use crate::git::index::Entry;
use crate::git::object::{Format, ObjectId, id_lines};
use crate::root::{Stat, open_regular, read_index_file, read_text};

pub struct ScratchRepository {
    dir: TempDir,
    source_objects: PathBuf,
    format: Format,
}

/// A pack and its index. The pack is held open, so a `git gc` in the source cannot remove its data.
pub struct Pack {
    pub name: String,
    pub data: fs::File,
    pub stat: Stat,
    pub index: Vec<u8>,
}

#[derive(Default)]
pub struct Objects {
    pub packs: Vec<Pack>,
    pub ids: HashSet<ObjectId>,
    /// How many wanted objects the source does not have.
    pub missing: usize,
}

impl ScratchRepository {
    pub fn borrowing(checkout: &Checkout, scratch: &Path) -> Result<Self, ImportError> {
        let (source_objects, format) =
            (checkout.common_dir.join("objects"), checkout.config.format());
        let create = || {
            fs::create_dir_all(scratch)?;
            let dir = TempDir::with_prefix_in("git-", scratch)?;
            let path = |name| dir.path().join(name);
            for name in ["info", "refs", "objects/info", "objects/pack"] {
                fs::create_dir_all(path(name))?;
            }
            // The alternates file names a symlink, so that the source's path needs no quoting.
            symlink(&source_objects, path("source"))?;
            fs::write(path("objects/info/alternates"), "../source\n")?;
            fs::write(path("HEAD"), "ref: refs/heads/main\n")?;
            fs::write(path("config"), Config::for_format(format).to_text())?;
            let shallow = read_text(&checkout.common_dir.join("shallow"));
            let shallow: Vec<_> = shallow.lines().filter_map(ObjectId::from_hex).collect();
            if !shallow.is_empty() {
                fs::write(path("shallow"), id_lines(&shallow))?;
            }
            Ok(dir)
        };
        let dir = create().map_err(ImportError::io("write to", scratch))?;
        Ok(Self { dir, source_objects, format })
    }

    /// The commits whose parents the source lacks.
    pub fn shallow(&self) -> Vec<ObjectId> {
        read_text(&self.dir.path().join("shallow")).lines().filter_map(ObjectId::from_hex).collect()
    }

    /// Lists the files in a tree recursively, as index entries under `prefix`.
    pub fn list_tree(&self, tree: ObjectId, prefix: &[u8]) -> Result<Vec<Entry>, ImportError> {
        let listed = self.git().args(["ls-tree", "-r", "-z", &tree.to_string()]).run()?;
        let entries = listed.split_str("\0").filter_map(|line| {
            let (fields, path) = line.split_once_str("\t")?;
            let mode = u32::from_str_radix(fields.get(..6)?.to_str().ok()?, 8).ok()?;
            let id = ObjectId::from_hex(fields.rsplit_once_str(" ")?.1)?;
            Some(Entry::new([prefix, path].concat().into(), mode, id, 0))
        });
        Ok(entries.collect())
    }

    /// Makes a parentless commit of `tree`, with the date of the commit `like`.
    pub fn commit(&self, tree: ObjectId, like: ObjectId) -> Result<Option<ObjectId>, ImportError> {
        let original = self.git().args(["cat-file", "commit", &like.to_string()]).run()?;
        let committer = original.lines().find(|line| line.starts_with(b"committer "));
        let date = committer.and_then(|line| Some(line.rsplit_once_str("> ")?.1));
        let who = format!("dynocap <dynocap@localhost> {}", date.unwrap_or(b"0 +0000").as_bstr());
        let text = format!(
            "tree {tree}\nauthor {who}\ncommitter {who}\n\nImport this directory\n\nFrom {like}.\n"
        );
        let git = self.git().args(["hash-object", "-t", "commit", "-w", "--stdin"]);
        Ok(ObjectId::from_hex(git.input(text.as_bytes()).run()?.trim_ascii()))
    }

    /// Packs the objects that are reachable from `tips`, and the `staged` blobs.
    pub fn gather(
        &self,
        tips: &[ObjectId],
        staged: &[ObjectId],
        cancelled: Cancelled<'_>,
    ) -> Result<Objects, ImportError> {
        let git =
            self.git().args(["rev-list", "--objects", "--no-object-names", "--missing=print"]);
        let git = git.args(["--ignore-missing", "--stdin"]).until(cancelled);
        let listed = git.input(&id_lines(tips)).run()?;
        let mut wanted: Vec<_> = listed.lines().filter_map(ObjectId::from_hex).collect();
        let mut missing = listed.find_iter("?").count();
        drop(listed);
        let mut ids: HashSet<_> = wanted.iter().copied().collect();

        let staged: HashSet<_> = staged.iter().filter(|id| !ids.contains(id)).collect();
        if !staged.is_empty() {
            let git = self.git().args(["cat-file", "--batch-check=%(objectname) %(objecttype)"]);
            let checked = git.input(&id_lines(staged)).until(cancelled).run()?;
            for line in checked.lines() {
                match line.strip_suffix(b" blob").and_then(ObjectId::from_hex) {
                    Some(id) => wanted.extend(ids.insert(id).then_some(id)),
                    None => missing += 1,
                }
            }
        }

        // A source pack that holds only wanted objects is copied unchanged, which is cheaper than
        // repacking.
        let (mut packs, mut packed) = (Vec::new(), HashSet::new());
        for pack in packs_in(&self.source_objects.join("pack")).take(MAX_REUSED) {
            if let Some(content) = pack.ids(self.format)
                && content.iter().all(|id| ids.contains(id))
                && !content.iter().all(|id| packed.contains(id))
            {
                packed.extend(content);
                packs.push(pack);
            }
        }
        wanted.retain(|id| !packed.contains(id));
        if !wanted.is_empty() {
            let dir = self.dir.path().join("objects/pack");
            // Existing deltas and compression are kept. Searching for new deltas would cost more
            // time than it saves.
            let git = self.git().args(["pack-objects", "--quiet", "--delta-base-offset"]);
            let git = git.args(["--window=0", "--compression=0"]).args([dir.join("pack")]);
            git.input(&id_lines(&wanted)).until(cancelled).run()?;
            let made = packs_in(&dir).next().ok_or(io::ErrorKind::NotFound.into());
            packs.push(made.map_err(ImportError::io("read the pack in", &dir))?);
        }
        Ok(Objects { packs, ids, missing })
    }

    /// The scratch repository's Git directory.
    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn git<'a>(&self) -> Git<'a> {
        Git::in_repository(self.dir.path())
    }
}

/// The most source packs that are copied. Each pack takes a file descriptor here, and slows every
/// lookup in the guest.
const MAX_REUSED: usize = 16;

/// The readable packs in `dir`, largest first.
fn packs_in(dir: &Path) -> impl Iterator<Item = Pack> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let packs = entries.filter(|entry| entry.file_name().as_bytes().ends_with(b".pack"));
    let mut packs: Vec<_> =
        packs.filter_map(|entry| Some((entry.metadata().ok()?.len(), entry.path()))).collect();
    packs.sort_unstable();
    packs.into_iter().rev().filter_map(|(_, path)| {
        let (index, _) = read_index_file(&path.with_extension("idx")).ok()?;
        let data = open_regular(&path).ok()?;
        let name = path.file_stem()?.to_str()?.to_owned();
        Some(Pack { name, stat: Stat::of(&data).ok()?, data, index })
    })
}

impl Pack {
    /// Lists the pack's objects. Returns `None` unless the index is version 2 and belongs to this
    /// pack.
    fn ids(&self, format: Format) -> Option<Vec<ObjectId>> {
        let len = format.id_len();
        let (fanout, names) =
            self.index.strip_prefix(b"\xfftOc\0\0\0\x02")?.split_at_checked(1024)?;
        let count = fanout.last_chunk::<4>()?;
        let (mut header, mut checksum) = ([0; 12], vec![0; len]);
        let end = self.stat.size.checked_sub(len as u64)?;
        self.data.read_exact_at(&mut header, 0).ok()?;
        self.data.read_exact_at(&mut checksum, end).ok()?;
        let belongs = header.starts_with(b"PACK")
            && header.ends_with(count)
            && names[..names.len().checked_sub(len)?].ends_with(&checksum);
        let names = names.get(..u32::from_be_bytes(*count) as usize * len).filter(|_| belongs)?;
        Some(names.chunks(len).map(ObjectId::from_bytes).collect())
    }
}
