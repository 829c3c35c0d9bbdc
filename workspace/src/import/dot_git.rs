//! Makes the guest's repository: a new `.git` that holds only the selected data.

use std::collections::BTreeSet;
use std::path::Path;

use bstr::{BString, ByteSlice};
use dynocap_layer::Meta;

use super::background_writer::BackgroundWriter;
use super::checkout::{Checkout, Ref, Refs};
use super::copy::{Outcome, copy_file, guest_meta};
use super::pack::{Objects, Pack, ScratchRepository};
use super::warnings::{WarningKind, Warnings};
use super::{History, ImportError};
use crate::git::OPERATION_FILES;
use crate::git::command::Cancelled;
use crate::git::config::{Config, GitSettings, SPARSE_KEYS};
use crate::git::index::{CachedStat, GITLINK, Index, SKIP_WORKTREE, SPARSE_DIR};
use crate::git::object::{Format, ObjectId, id_lines};

pub const ATTRIBUTES: &str = "info/attributes";
/// The file of attributes from outside the project: the user's global attributes, and those of
/// parent directories.
pub const OUTER_ATTRIBUTES: &str = "info/outer-attributes";

/// The data from which the guest's repository is made.
pub struct Repository {
    pub checkout: Checkout,
    pub history: History,
    /// The project's path in the checkout, with a final slash. Empty if the project is the whole
    /// checkout.
    pub prefix: BString,
    pub refs: Refs,
    /// The index entries below `prefix`, with the prefix removed.
    pub index: Index,
    /// The paths of the index entries whose files exist but are not imported.
    pub withheld: BTreeSet<BString>,
    pub config: Config,
    /// Small files for `.git`, by path.
    pub files: Vec<(&'static str, Vec<u8>)>,
}

/// Builds the guest's Git settings, except the settings that depend on how much history is
/// imported.
pub fn guest_config(checkout: &Checkout, user: &GitSettings) -> Config {
    let mut config = Config::for_format(checkout.config.format());
    for (key, value) in [
        ("core.bare", "false"),
        // Inode numbers and change times do not survive the import. Sizes and mtimes do.
        ("core.checkstat", "minimal"),
        ("core.trustctime", "false"),
        // Automatic repacking is off, because it would copy the whole history to the work disk.
        ("gc.auto", "0"),
        ("maintenance.auto", "false"),
        ("user.name", "dev"),
        ("user.email", "dev@localhost"),
    ] {
        config.set(key, value);
    }
    config.copy_settings(user, &checkout.config);
    config
}

/// The metadata for a new file in the guest's `.git`, with the current time.
pub fn new_file_meta() -> Meta {
    guest_meta(0o644, (jiff::Timestamp::now().as_second(), 0))
}

impl Repository {
    pub fn format(&self) -> Format {
        self.checkout.config.format()
    }

    /// Finalises the refs and the index, and returns the scratch repository that holds their
    /// objects.
    pub fn prepare(
        &mut self,
        scratch: &Path,
        warnings: &mut Warnings,
    ) -> Result<ScratchRepository, ImportError> {
        let store = ScratchRepository::borrowing(&self.checkout, scratch)?;
        let tree = match self.refs.head {
            Some(head) => {
                self.checkout.resolve(&[format!("{head}:").as_bytes(), &self.prefix].concat())?
            }
            None => None,
        };
        if self.prefix.is_empty() {
            self.config.copy_keys(&self.checkout.config, &SPARSE_KEYS);
            self.config.copy_remotes(&self.checkout.config, self.history == History::Branches);
            self.files
                .push(("info/sparse-checkout", self.checkout.own_text("info/sparse-checkout")));
        } else {
            // A subdirectory gets one new commit, because its real history would include the rest
            // of the repository.
            let commit = tree.zip(self.refs.head).map(|(tree, head)| store.commit(tree, head));
            self.refs.head = commit.transpose()?.flatten();
            let branch = self.refs.branch.get_or_insert_with(|| "refs/heads/main".into());
            let named = self.refs.head.map(|id| Ref { name: branch.clone(), id, target: None });
            self.refs.named = named.into_iter().collect();
        }
        // Cached trees that differ from HEAD's tree name objects that the guest will not get.
        if self.index.cached_root(self.format()) != tree {
            self.index.cached_trees.clear();
        }

        let mut absent = Vec::new();
        for dir in self.index.entries.extract_if(.., |entry| entry.mode == SPARSE_DIR) {
            absent.extend(store.list_tree(dir.id, &dir.path)?);
            self.index.cached_trees.clear();
        }
        if !self.withheld.is_empty() {
            // Withheld files get their committed entries, so that no staged content is imported and
            // a commit in the guest does not delete them.
            self.index.entries.retain(|entry| !self.withheld.contains(&entry.path));
            let mut committed = tree.map_or(Ok(Vec::new()), |tree| store.list_tree(tree, b""))?;
            committed.retain(|entry| self.withheld.contains(&entry.path));
            for entry in committed.iter().filter(|entry| entry.mode != GITLINK) {
                warnings.note(WarningKind::InHistory, &entry.path);
            }
            absent.extend(committed);
            self.index.cached_trees.clear();
        }
        if !absent.is_empty() {
            absent.iter_mut().for_each(|entry| entry.extended_flags = SKIP_WORKTREE);
            self.index.entries.extend(absent);
            self.index.sort();
        }
        Ok(store)
    }

    pub fn gather(
        &self,
        store: &ScratchRepository,
        cancelled: Cancelled<'_>,
    ) -> Result<Objects, ImportError> {
        let blobs = self.index.entries.iter().filter(|entry| entry.mode != GITLINK);
        let staged: Vec<_> = blobs.map(|entry| entry.id).collect();
        store.gather(&Vec::from_iter(self.tips()), &staged, cancelled)
    }

    pub fn tips(&self) -> BTreeSet<ObjectId> {
        self.refs.named.iter().map(|named| named.id).chain(self.refs.head).collect()
    }

    /// Stores the outcome of each file's copy in the index.
    pub fn record(&mut self, outcomes: Vec<Outcome>) {
        for (entry, outcome) in self.index.entries.iter_mut().zip(outcomes) {
            entry.cached_stat = CachedStat::default();
            match outcome {
                Outcome::Clean(cached_stat) | Outcome::Filtered { cached_stat, .. } => {
                    entry.cached_stat = cached_stat
                }
                Outcome::Unknown => {}
                Outcome::Unreadable => entry.extended_flags |= SKIP_WORKTREE,
            }
        }
    }

    pub fn write(
        mut self,
        writer: &mut BackgroundWriter,
        store: &ScratchRepository,
        objects: Objects,
        warnings: &mut Warnings,
        cancelled: Cancelled<'_>,
    ) -> Result<(), ImportError> {
        // The index gets the current time. Git rereads files that are not older than the index, so
        // it notices an edit in the guest within the same second as an edit on the host.
        let file = new_file_meta();
        let dir = Meta { mode: 0o755, ..file };
        for name in ["hooks", "info", "objects/info", "objects/pack", "refs/heads", "refs/tags"] {
            writer.add_dir(format!(".git/{name}").as_bytes(), dir)?;
        }
        let is_partial = self.checkout.config.is_partial_clone();
        if objects.missing > 0 {
            warnings.add_message(if is_partial {
                "this is a partial clone: what it has not fetched is missing in the sandbox too"
            } else {
                "the repository lacks some of its objects; check it with `git fsck`"
            });
        }
        self.copy_merge_state(&objects, warnings)?;
        let shallow = store.shallow();
        self.files
            .push(("shallow", id_lines(shallow.iter().filter(|id| objects.ids.contains(id)))));
        self.files.push(("index", self.index.encode(self.format())));
        self.files.push(("config", self.config.to_text()));

        let mut add = |name: &[u8], content: &[u8]| {
            writer.add_file(&[b".git/", name].concat(), file, content.len() as u64, content)
        };
        let symbolic = |target: &[u8]| [b"ref: ", target, b"\n"].concat();
        let head = self.refs.branch.as_ref().map(|branch| symbolic(branch));
        add(b"HEAD", &head.unwrap_or_else(|| id_lines(&self.refs.head)))?;
        let mut packed = Vec::new();
        for Ref { name, id, target } in &self.refs.named {
            match target {
                _ if !objects.ids.contains(id) => {}
                Some(target) if self.refs.named.iter().any(|other| other.name == *target) => {
                    add(name, &symbolic(target))?;
                }
                _ => packed.extend([format!("{id} ").as_bytes(), name, b"\n"].concat()),
            }
        }
        self.files.push(("packed-refs", packed));
        for (name, content) in self.files.iter().filter(|(_, content)| !content.is_empty()) {
            add(name.as_bytes(), content)?;
        }
        for pack in &objects.packs {
            add(format!("objects/pack/{}.idx", pack.name).as_bytes(), &pack.index)?;
            if is_partial {
                add(format!("objects/pack/{}.promisor", pack.name).as_bytes(), b"")?;
            }
        }
        for Pack { name, data, stat, .. } in &objects.packs {
            let path = format!(".git/objects/pack/{name}.pack").into_bytes();
            copy_file(writer, &path, file, (data, stat), None, cancelled)?;
        }
        Ok(())
    }

    /// Copies the state of an unfinished merge, if the merge's commits were imported. A rebase is
    /// never copied, because its state holds commands and commits that no ref reaches.
    fn copy_merge_state(
        &mut self,
        objects: &Objects,
        warnings: &mut Warnings,
    ) -> Result<(), ImportError> {
        let git_dir = &self.checkout.git_dir;
        let mut is_left =
            ["rebase-merge", "rebase-apply"].iter().any(|name| git_dir.join(name).exists());
        if git_dir.join("MERGE_MSG").exists() && !is_left {
            let (heads, texts) = OPERATION_FILES.split_at(3);
            let mut files = Vec::new();
            for &name in heads {
                // An octopus merge lists several commits. With a reftable, the other heads are refs
                // instead of files.
                let mut ids: Vec<_> =
                    self.checkout.own_text(name).lines().filter_map(ObjectId::from_hex).collect();
                if ids.is_empty() {
                    ids.extend(self.checkout.resolve(name.as_bytes())?);
                }
                is_left |= !ids.iter().all(|id| objects.ids.contains(id));
                files.push((name, id_lines(&ids)));
            }
            files.extend(texts.iter().map(|&name| (name, self.checkout.own_text(name))));
            self.files.extend(files.into_iter().filter(|_| !is_left && self.prefix.is_empty()));
        }
        if is_left {
            warnings.add_message(
                "a merge or rebase is under way; its files come in, but it cannot go on there",
            );
        }
        Ok(())
    }
}
