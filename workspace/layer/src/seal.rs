//! Completes a layer once all names are known: writes link counts, directories, the index and the
//! first block.

use sha2::{Digest as _, Sha256};

use crate::erofs::{self, BLOCK, Dirent, INLINE_MAX, INODE_LEN, Inode};
use crate::image::Image;
use crate::index::{Header, IndexEntry};
use crate::tree::{Node, ROOT, Tree};
use crate::{Digest, Kind, LayerError};

pub fn seal(image: &mut Image, tree: &Tree, leaves: &mut [Inode]) -> Result<(), LayerError> {
    let start = image.flush_all()?;
    let (order, parents, links) = walk(tree, leaves.len());
    for (leaf, links) in leaves.iter_mut().zip(links).filter(|(leaf, links)| *links != leaf.links) {
        leaf.links = links;
        if links == 0 { image.wipe(leaf) } else { image.write_at(&leaf.encode(), leaf.at) }?;
    }
    let dirs = tree.dirs.iter().map(|dir| {
        let subdirs = dir.children.values().filter(|node| matches!(node, Node::Dir(_))).count();
        let (links, sha256) = (subdirs as u32 + 2, Digest([0; 32]));
        Inode { kind: Kind::Dir, meta: dir.meta, links, at: 0, content_at: 0, size: 0, sha256 }
    });
    let mut layout = Layout { tree, order, parents, dirs: dirs.collect(), leaves };
    let mut first_block = vec![0; BLOCK];
    let end = layout.write_dirs(image, start, &mut first_block)?;
    let header = layout.write_index(image, end)?;
    first_block[..Header::LEN].copy_from_slice(&header.encode());
    first_block[erofs::SUPERBLOCK_AT as usize..][..erofs::SUPERBLOCK_LEN]
        .copy_from_slice(&header.superblock());
    image.write_at(&first_block, 0)
}

/// Walks the tree. Returns the reachable directories in breadth-first order, each directory's
/// parent, and each leaf's link count.
fn walk(tree: &Tree, leaves: usize) -> (Vec<usize>, Vec<usize>, Vec<u32>) {
    let (mut order, mut parents, mut links) =
        (vec![ROOT], vec![ROOT; tree.dirs.len()], vec![0; leaves]);
    let mut next = 0;
    while let Some(&dir) = order.get(next) {
        for node in tree.dirs[dir].children.values() {
            match *node {
                Node::Dir(child) => {
                    parents[child] = dir;
                    order.push(child);
                }
                Node::Leaf(leaf) => links[leaf] += 1,
            }
        }
        next += 1;
    }
    (order, parents, links)
}

struct Layout<'a> {
    tree: &'a Tree,
    order: Vec<usize>,
    parents: Vec<usize>,
    dirs: Vec<Inode>,
    leaves: &'a [Inode],
}

impl Layout<'_> {
    fn inode(&self, node: Node) -> &Inode {
        match node {
            Node::Dir(dir) => &self.dirs[dir],
            Node::Leaf(leaf) => &self.leaves[leaf],
        }
    }

    fn content(&self, dir: usize) -> Vec<u8> {
        let dirent = |name, node| {
            let inode = self.inode(node);
            Dirent { name, kind: inode.kind, inode_at: inode.at }
        };
        let children = &self.tree.dirs[dir].children;
        let mut entries: Vec<_> = children.iter().map(|(name, node)| dirent(name, *node)).collect();
        for (name, dir) in [(&b"."[..], dir), (b"..", self.parents[dir])] {
            let place = entries.partition_point(|entry| entry.name < name);
            entries.insert(place, dirent(name, Node::Dir(dir)));
        }
        erofs::directory(&entries)
    }

    /// Writes all directories, and returns the end offset of the image. Directories refer to each
    /// other's inodes, so a first pass assigns every offset and a second pass writes. That works
    /// because a directory's size does not depend on the offsets.
    fn write_dirs(
        &mut self,
        image: &Image,
        start: u64,
        first_block: &mut [u8],
    ) -> Result<u64, LayerError> {
        let mut inode_area_used = 0;
        for &dir in &self.order {
            let size = self.content(dir).len();
            let inode = &mut self.dirs[dir];
            inode.size = size as u64;
            inode.at = if dir == ROOT {
                erofs::ROOT_AT
            } else {
                let inline = if size <= INLINE_MAX { size } else { 0 };
                let slot = erofs::next_slot(inode_area_used, inline);
                inode_area_used = slot + INODE_LEN + inline;
                start + slot as u64
            };
        }
        let mut inode_area = vec![0; inode_area_used.next_multiple_of(BLOCK)];
        let mut end = start + inode_area.len() as u64;
        for &dir in &self.order {
            let content = self.content(dir);
            let inode = &mut self.dirs[dir];
            inode.sha256 = Digest::of(&content);
            let slot = match dir {
                ROOT => &mut first_block[inode.at as usize..],
                _ => &mut inode_area[(inode.at - start) as usize..],
            };
            if content.len() <= INLINE_MAX {
                inode.content_at = inode.at + INODE_LEN as u64;
                slot[INODE_LEN..][..content.len()].copy_from_slice(&content);
            } else {
                inode.content_at = end;
                image.write_at(&content, end)?;
                end += content.len().next_multiple_of(BLOCK) as u64;
            }
            slot[..INODE_LEN].copy_from_slice(&inode.encode());
        }
        image.write_at(&inode_area, start)?;
        Ok(end)
    }

    fn write_index(&self, image: &Image, start: u64) -> Result<Header, LayerError> {
        let blocks = u32::try_from(start / BLOCK as u64).map_err(|_| LayerError::TooLarge)?;
        let children = |dir: usize| &self.tree.dirs[dir].children;
        let entry_count = 1 + self.order.iter().map(|&dir| children(dir).len()).sum::<usize>();
        let entry_count = u32::try_from(entry_count).map_err(|_| LayerError::TooLarge)?;

        let (mut hasher, mut end) = (Sha256::new(), start);
        let mut append = |bytes: &[u8]| {
            hasher.update(bytes);
            image.write_at(bytes, end).map(|()| end += bytes.len() as u64)
        };
        let (mut pending, mut names, mut first_child) = (Vec::new(), Vec::new(), 1);
        let entries = self.order.iter().flat_map(|&dir| children(dir));
        let entries = entries.map(|(name, node)| (&name[..], *node));
        for (name, node) in [(&[][..], Node::Dir(ROOT))].into_iter().chain(entries) {
            let children = match node {
                Node::Dir(dir) => children(dir).len() as u32,
                Node::Leaf(_) => 0,
            };
            let (name_at, name_len) = (names.len() as u64, name.len() as u8);
            IndexEntry { name_at, name_len, first_child, children, inode: *self.inode(node) }
                .encode(&mut pending);
            first_child += children;
            names.extend_from_slice(name);
            if pending.len() >= 64 * BLOCK {
                append(&pending)?;
                pending.clear();
            }
        }
        append(&pending)?;
        append(&names)?;
        // Pad the file to a whole block, because a virtual disk is a whole number of sectors.
        image.write_at(&vec![0; (end.next_multiple_of(BLOCK as u64) - end) as usize], end)?;
        let digest = Digest(hasher.finalize().into());
        Ok(Header { blocks, entry_count, names_len: names.len() as u64, digest })
    }
}
