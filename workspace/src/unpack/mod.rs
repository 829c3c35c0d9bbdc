//! Unpacks a tar archive from an untrusted sender: a guest, a remote host or a client.
//!
//! Whatever the [`Options`], nothing is written outside the target or through a link, and no
//! device, FIFO or set-id bit is made. This file checks each entry's name and size, `tree` writes
//! the entries, and `git` keeps the sender's repositories from running code here.

mod error;
pub(crate) mod git;
mod options;
mod tree;

use std::io::{self, Read};
use std::path::Path;

use bstr::ByteSlice;
use dynocap_layer::{TarEntry, TarReader};
use tar::EntryType;

pub use error::UnpackError;
pub use options::Options;
use options::{Existing, Links, Repositories};
use tree::Tree;

use crate::names::{self, MAX_PATH};

/// How many things of each kind were not unpacked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LeftOut {
    /// `.git` directories, and their equivalents in other version control systems.
    pub repositories: u64,
    /// `HEAD` files that were dropped so that Git does not treat their directories as bare
    /// repositories.
    pub bare_heads: u64,
    /// Devices and FIFOs.
    pub special_files: u64,
}

/// Unpacks a plain tar archive as `target`, whose parent must exist.
///
/// After a failure, the entries written so far remain. Unless the options replace files, the caller
/// must then delete the target, because the target's repositories have not been sanitized.
pub fn unpack(archive: impl Read, target: &Path, options: Options) -> Result<LeftOut, UnpackError> {
    let mut reader = TarReader::new(archive);
    let mut entries = reader.entries().map_err(UnpackError::Archive)?;
    let mut top = Vec::new();
    if options.has_top_entry {
        let empty = || io::Error::new(io::ErrorKind::UnexpectedEof, "the archive is empty");
        let mut first =
            entries.next().unwrap_or_else(|| Err(empty())).map_err(UnpackError::Archive)?;
        top = relative(&first.path_bytes())?;
        if !first.header().entry_type().is_dir() {
            unpack_single_file(&mut first, target, options)?;
            if let Some(entry) = entries.next() {
                let entry = entry.map_err(UnpackError::Archive)?;
                return Err(UnpackError::entry(&entry.path_bytes(), OUTSIDE));
            }
            drop((first, entries));
            return reader.finish().map(|()| LeftOut::default()).map_err(UnpackError::Archive);
        }
    }

    let mut tree = Tree::create(target, options)?;
    let (mut count, mut content_bytes) = (0, 0u64);
    for entry in entries {
        let mut entry = entry.map_err(UnpackError::Archive)?;
        (count, content_bytes) = (count + 1, content_bytes.saturating_add(entry.size()));
        if count.max(tree.directories_made()) > options.max_entries {
            return Err(UnpackError::TooManyEntries(options.max_entries));
        }
        // Both sizes are checked, because headers can be larger than the content, and a sparse file
        // can be larger than the archive.
        if content_bytes.max(entry.raw_file_position()) > options.max_bytes {
            return Err(UnpackError::TooLarge(options.max_bytes));
        }
        let path = below(&top, &entry.path_bytes())?;
        match (add(&mut tree, &path, &mut entry, options), options.existing) {
            (Err(UnpackError::Clash { .. }), Existing::SkipBelow(directories))
                if directories.iter().any(|directory| path.starts_with(directory.as_bytes())) => {}
            (added, _) => added?,
        }
    }
    reader.finish().map_err(UnpackError::Archive)?;
    tree.finish()
}

const OUTSIDE: &str = "the path leads outside the directory";

fn unpack_single_file(
    entry: &mut TarEntry<'_, impl Read>,
    target: &Path,
    options: Options,
) -> Result<(), UnpackError> {
    match entry.header().entry_type() {
        EntryType::Regular if entry.size() > options.max_bytes => {
            Err(UnpackError::TooLarge(options.max_bytes))
        }
        EntryType::Regular => Tree::write_single_file(entry, target, options),
        // A link is refused, because the next copy to the same destination would follow it.
        EntryType::Symlink => Err(UnpackError::TopIsLink(names::excerpt(
            &entry.link_name_bytes().unwrap_or_default(),
        ))),
        _ => Err(UnpackError::entry(&entry.path_bytes(), "it is not a file or a directory")),
    }
}

fn add(
    tree: &mut Tree,
    path: &[u8],
    entry: &mut TarEntry<'_, impl Read>,
    options: Options,
) -> Result<(), UnpackError> {
    let is_left_out = |name: &[u8]| match options.repositories {
        Repositories::LeaveOut => git::is_repository_name(name),
        Repositories::SanitizeAll => git::is_other_repository_name(name),
        Repositories::SanitizeDotGit => false,
    };
    let mut components = path.split_str("/");
    if components.any(is_left_out) {
        tree.left_out.repositories += u64::from(components.next().is_none());
        return Ok(());
    }

    let link = entry.link_name_bytes().unwrap_or_default().into_owned();
    match (entry.header().entry_type(), options.links) {
        (EntryType::Directory, _) => tree.add_directory(path),
        (EntryType::Regular | EntryType::Continuous, _) => tree.add_file(path, entry),
        (EntryType::GNUSparse, _) if options.sparse_files => tree.add_file(path, entry),
        (EntryType::Symlink, Links::SymbolicInside) if !stays_inside(path, &link) => Ok(()),
        (EntryType::Symlink, Links::All | Links::Symbolic | Links::SymbolicInside) => {
            tree.add_symlink(path, &link, entry.header())
        }
        (EntryType::Link, Links::All) => tree.add_hard_link(path, &relative(&link)?),
        (EntryType::Symlink | EntryType::Link | EntryType::GNUSparse, _) => {
            Err(UnpackError::entry(path, "this archive may not hold an entry of that type"))
        }
        _ => {
            tree.left_out.special_files += 1;
            Ok(())
        }
    }
}

/// The path without empty and `.` components.
fn relative(path: &[u8]) -> Result<Vec<u8>, UnpackError> {
    if path.starts_with(b"/") || path.split_str("/").any(|name| name == b"..") {
        return Err(UnpackError::entry(path, OUTSIDE));
    }
    if path.len() > MAX_PATH || path.contains(&0) {
        return Err(UnpackError::entry(path, "the path is longer than 4095 bytes, or has a NUL"));
    }
    Ok(bstr::join("/", components(path)))
}

fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split_str("/").filter(|name| !matches!(*name, b"" | b"."))
}

/// Returns an entry's path relative to the top entry.
fn below(top: &[u8], path: &[u8]) -> Result<Vec<u8>, UnpackError> {
    let path = relative(path)?;
    if top.is_empty() {
        return Ok(path);
    }
    let rest = path.strip_prefix(top).and_then(|rest| rest.strip_prefix(b"/"));
    rest.map(<[u8]>::to_vec).ok_or_else(|| UnpackError::entry(&path, OUTSIDE))
}

/// Whether the link at `path` points inside the target. Any `..` components must come first,
/// because a `..` after another link could lead anywhere.
fn stays_inside(path: &[u8], link: &[u8]) -> bool {
    let climbs = components(link).take_while(|name| *name == b"..").count();
    !link.starts_with(b"/")
        && climbs <= names::ancestors(path).count()
        && components(link).skip(climbs).all(|name| name != b"..")
}
