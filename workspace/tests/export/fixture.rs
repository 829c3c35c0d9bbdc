//! A baseline on disk, an honest guest in memory, and the real `git`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use bstr::{BString, ByteSlice};
use dynocap_layer::{Layer, LayerWriter, Meta};
use dynocap_workspace::Project;
use dynocap_workspace::apply::{Applied, ApplyError, apply};
use dynocap_workspace::export::{
    Chunk, EditedTree, Export, ExportError, Listed, ListedKind, Listing, export,
};
use tempfile::TempDir;

use crate::random_tree::{Node, Tree, write_tree};

pub fn file(content: impl AsRef<[u8]>) -> Node {
    Node::File { content: content.as_ref().into(), executable: false }
}

pub fn script(content: &str) -> Node {
    Node::File { content: content.into(), executable: true }
}

pub fn link(target: &str) -> Node {
    Node::Link(target.into())
}

pub fn tree<const N: usize>(nodes: [(&str, Node); N]) -> Tree {
    nodes.into_iter().map(|(path, node)| (path.into(), node)).collect()
}

/// The seeds to test. Each seed is printed, so that a failure shows its seed.
/// `DYNOCAP_TEST_SEEDS=100000` makes a long search.
pub fn seeds() -> impl Iterator<Item = u64> {
    let count = std::env::var("DYNOCAP_TEST_SEEDS").map_or(200, |count| count.parse().unwrap());
    (0..count).inspect(|seed| println!("seed {seed}"))
}

pub fn numbered_lines(count: usize) -> String {
    (1..=count).map(|number| format!("line {number}\n")).collect()
}

/// Runs `script` with none of this machine's Git configuration, and returns its output.
#[track_caller]
pub fn sh(directory: &Path, script: &str) -> String {
    let mut command = Command::new("sh");
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.env("GIT_CONFIG_NOSYSTEM", "1").current_dir(directory);
    let output = command.args(["-c", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", output.stderr.as_bstr());
    output.stdout.to_str_lossy().into_owned()
}

pub struct Fixture {
    pub before: Tree,
    pub baseline: Layer,
    pub project: Project,
    scratch: TempDir,
}

impl Fixture {
    pub fn new(before: Tree) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let mut writer = LayerWriter::create(&scratch.path().join("layer")).unwrap();
        for (path, node) in &before {
            let meta = |mode| Meta { mode, uid: 0, gid: 0, mtime: 0, mtime_nanos: 0 };
            match node {
                Node::Link(target) => writer.add_symlink(path, meta(0o777), target).unwrap(),
                Node::File { content, executable } => {
                    let mode = if *executable { 0o755 } else { 0o644 };
                    writer.add_file(path, meta(mode), content.as_slice()).unwrap();
                }
            }
        }
        Self { before, baseline: writer.finish().unwrap(), project: Project::default(), scratch }
    }

    /// A new, empty directory.
    pub fn directory(&self) -> PathBuf {
        tempfile::tempdir_in(self.scratch.path()).unwrap().keep()
    }

    /// A new directory with the baseline's files.
    pub fn checkout(&self) -> PathBuf {
        let directory = self.directory();
        write_tree(&self.before, &directory);
        directory
    }

    pub fn export_from(&self, guest: &mut dyn EditedTree) -> Result<Export, ExportError> {
        export(&self.baseline, &self.project, guest, &self.directory())
    }

    pub fn export(&self, after: &Tree) -> Export {
        self.export_from(&mut Guest::new(&self.before, after)).unwrap()
    }

    /// Exports `after` as a complete result, and returns the result's directory.
    pub fn result(&self, after: &Tree) -> PathBuf {
        let export = self.export(after);
        export.write_result().unwrap();
        export.patch_path().parent().unwrap().to_owned()
    }

    /// The home that holds the results.
    pub fn home(&self) -> &Path {
        self.scratch.path()
    }

    pub fn apply(&self, result: &Path, directory: &Path) -> Result<Applied, ApplyError> {
        apply(result, &self.baseline, directory, self.home(), &|| false)
    }
}

pub fn summary(export: &Export) -> Vec<String> {
    export.changes.iter().map(|change| format!("{} {}", change.kind(), change.path)).collect()
}

pub fn patch_text(export: &Export) -> String {
    fs::read(export.patch_path()).unwrap().to_str_lossy().into_owned()
}

/// A fake guest that answers truthfully about `after`, and records the requests.
pub struct Guest<'a> {
    before: &'a Tree,
    after: &'a Tree,
    /// Whether to list every entry. Otherwise only changed entries are listed, as with an overlay.
    pub complete: bool,
    pub listed: Vec<Vec<BString>>,
    pub read: Vec<BString>,
}

impl<'a> Guest<'a> {
    pub fn new(before: &'a Tree, after: &'a Tree) -> Self {
        Self { before, after, complete: false, listed: Vec::new(), read: Vec::new() }
    }
}

/// Maps each name in `directory` to the nodes at or below that name.
fn children<'a>(tree: &'a Tree, directory: &[u8]) -> BTreeMap<&'a [u8], Vec<(&'a [u8], &'a Node)>> {
    let prefix = if directory.is_empty() { Vec::new() } else { [directory, b"/"].concat() };
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for (path, node) in tree {
        if let Some(relative) = path.strip_prefix(prefix.as_slice()) {
            let (name, below) = relative.split_once_str("/").unwrap_or((relative, b""));
            children.entry(name).or_default().push((below, node));
        }
    }
    children
}

impl EditedTree for Guest<'_> {
    fn list(
        &mut self,
        directories: &[BString],
        each: &mut dyn FnMut(Listing) -> Result<(), ExportError>,
    ) -> Result<(), ExportError> {
        self.listed.push(directories.to_vec());
        for (directory, path) in directories.iter().enumerate() {
            let (old, new) = (children(self.before, path), children(self.after, path));
            let mut entries = Vec::new();
            for (&name, nodes) in &new {
                let kind = match nodes[0] {
                    _ if !self.complete && old.get(name) == Some(nodes) => continue,
                    (b"", Node::Link(target)) => ListedKind::Symlink { target: target.clone() },
                    (b"", Node::File { content, executable }) => {
                        ListedKind::File { executable: *executable, size: content.len() as u64 }
                    }
                    _ => ListedKind::Directory,
                };
                entries.push(Listed { name: name.into(), kind });
            }
            let deleted = old.keys().filter(|name| !self.complete && !new.contains_key(*name));
            let deleted =
                deleted.map(|&name| Listed { name: name.into(), kind: ListedKind::Deleted });
            each(Listing { directory, complete: self.complete, entries })?;
            each(Listing { directory, complete: self.complete, entries: deleted.collect() })?;
        }
        Ok(())
    }

    fn read(
        &mut self,
        paths: &[BString],
        each: &mut dyn FnMut(Chunk<'_>) -> Result<(), ExportError>,
    ) -> Result<(), ExportError> {
        self.read.extend_from_slice(paths);
        for (file, path) in paths.iter().enumerate() {
            let Node::File { content, .. } = &self.after[path] else { panic!("{path} is a link") };
            for data in content.chunks(5000) {
                each(Chunk { file, data, end: false, gone: false })?;
            }
            each(Chunk { file, data: &[], end: true, gone: false })?;
        }
        Ok(())
    }
}
