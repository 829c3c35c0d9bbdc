//! The directory tree of a layer that is being written.

use std::collections::BTreeMap;

use bstr::ByteSlice;

use crate::{LayerError, Meta};

/// Linux's limits for one name, and for a path or a link's target.
pub const MAX_NAME: usize = 255;
pub const MAX_PATH: usize = 4095;
pub const ROOT: usize = 0;

#[derive(Clone, Copy)]
pub enum Node {
    /// An index into the tree's directories.
    Dir(usize),
    /// An index into the writer's inodes. Hard links to one file share an index.
    Leaf(usize),
}

pub struct Dir {
    pub meta: Meta,
    pub children: BTreeMap<Box<[u8]>, Node>,
}

/// Directories are stored in one flat list, so that a deep tree needs no recursion. A removed
/// directory stays in the list but becomes unreachable.
pub struct Tree {
    pub dirs: Vec<Dir>,
}

impl Tree {
    pub fn new() -> Self {
        let meta = Meta { mode: 0o755, ..Meta::default() };
        Self { dirs: vec![Dir { meta, children: BTreeMap::new() }] }
    }

    pub fn get(&self, path: &[u8]) -> Option<Node> {
        components(path).try_fold(Node::Dir(ROOT), |node, name| match node {
            Node::Dir(dir) => self.dirs[dir].children.get(name).copied(),
            Node::Leaf(_) => None,
        })
    }

    /// Makes `path` and its parents directories, replacing any leaf in the way. New directories get
    /// mode 0755, and the owner and time of `template`.
    pub fn make_dirs(&mut self, path: &[u8], template: Meta) -> &mut Dir {
        let mut dir = ROOT;
        for name in components(path) {
            dir = match self.dirs[dir].children.get(name) {
                Some(&Node::Dir(child)) => child,
                _ => {
                    let child = self.dirs.len();
                    let meta = Meta { mode: 0o755, ..template };
                    self.dirs.push(Dir { meta, children: BTreeMap::new() });
                    self.dirs[dir].children.insert(name.into(), Node::Dir(child));
                    child
                }
            };
        }
        &mut self.dirs[dir]
    }

    pub fn put_leaf(&mut self, path: &[u8], meta: Meta, leaf: usize) {
        let (parent, name) = split_last(path);
        self.make_dirs(parent, meta).children.insert(name.into(), Node::Leaf(leaf));
    }

    pub fn remove(&mut self, path: &[u8]) {
        let (parent, name) = split_last(path);
        if let Some(Node::Dir(dir)) = self.get(parent) {
            self.dirs[dir].children.remove(name);
        }
    }

    pub fn clear(&mut self, path: &[u8]) {
        if let Some(Node::Dir(dir)) = self.get(path) {
            self.dirs[dir].children.clear();
        }
    }
}

pub fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    (!path.is_empty()).then(|| path.split_str("/")).into_iter().flatten()
}

fn split_last(path: &[u8]) -> (&[u8], &[u8]) {
    path.rfind_byte(b'/').map_or((&[], path), |slash| (&path[..slash], &path[slash + 1..]))
}

pub fn is_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/') && !name.contains(&0)
}

pub fn check_path(path: &[u8]) -> Result<(), LayerError> {
    if path.len() > MAX_PATH {
        return Err(LayerError::bad_entry(&path[..100], "the path is longer than 4095 bytes"));
    }
    for name in components(path) {
        if name.len() > MAX_NAME {
            return Err(LayerError::bad_entry(path, "a name is longer than 255 bytes"));
        }
        if !is_name(name) {
            let reason = "a path must be relative, with no NUL and no empty, `.` or `..` part";
            return Err(LayerError::bad_entry(path, reason));
        }
    }
    Ok(())
}
