//! Unpacks an archive that a guest made.

use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use tar::EntryType;

/// The most that comes back from a sandbox at once.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;

/// Unpacks what is below a guest archive's one top-level directory into the empty `root`.
///
/// Nothing that results can lead out of `root`: entries go only into directories made here, and a
/// link is kept only if it is relative and climbs no higher than `root`.
pub fn unpack_untrusted(tar: impl Read, root: &Path) -> io::Result<()> {
    let mut archive = tar::Archive::new(tar.take(MAX_UNPACKED_BYTES));
    let mut directories = HashSet::from([PathBuf::new()]);
    let unpacked = archive.entries()?.skip(1).try_for_each(|entry| {
        let mut entry = entry?;
        let name: PathBuf = entry.path()?.components().skip(1).collect();
        if name.file_name().is_none() || !name.parent().is_some_and(|p| directories.contains(p)) {
            return Err(io::Error::other(format!("{} is out of place", name.display())));
        }
        let path = root.join(&name);
        match entry.header().entry_type() {
            EntryType::Directory => {
                fs::create_dir(&path)?;
                directories.insert(name);
            }
            EntryType::Regular => {
                let mode = entry.header().mode()? & 0o755 | 0o600;
                let mut file =
                    OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
                io::copy(&mut entry, &mut file)?;
            }
            EntryType::Symlink => {
                let target = entry.link_name()?.unwrap_or_default();
                if stays_inside(&target, name.iter().count() - 1) {
                    symlink(target, path)?;
                }
            }
            _ => {}
        }
        Ok(())
    });
    let mut rest = archive.into_inner();
    if rest.limit() == 0 {
        return Err(io::Error::other(format!("it holds over {} GiB", MAX_UNPACKED_BYTES >> 30)));
    }
    // A failure in the guest arrives after the archive's end.
    unpacked.and_then(|()| io::copy(&mut rest, &mut io::sink()).map(drop))
}

/// `..` may only lead: after a name, which may be a link, it could climb from anywhere.
fn stays_inside(target: &Path, depth: usize) -> bool {
    let parts: Vec<_> = target.components().filter(|part| *part != Component::CurDir).collect();
    let climbs = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    climbs <= depth && parts[climbs..].iter().all(|part| matches!(part, Component::Normal(_)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::archive::{Generated, walk};

    fn unpack(
        fill: impl FnOnce(&mut Generated) -> io::Result<()>,
    ) -> io::Result<tempfile::TempDir> {
        let (mut tar, root) = (Generated::default(), tempfile::tempdir()?);
        tar.directory("top")?;
        fill(&mut tar)?;
        unpack_untrusted(tar.finish()?, root.path()).map(|()| root)
    }

    #[test]
    fn only_links_that_stay_inside_are_kept() {
        let root = unpack(|tar| {
            tar.directory("top/a")?;
            tar.link("top/a/up", "..")?;
            tar.link("top/a/out", "../..")?;
            tar.link("top/a/through", "up/..")?;
            tar.link("top/a/absolute", "/tmp")
        });
        let kept = walk(root.unwrap().path(), "".as_ref(), &|_| true).unwrap();
        assert_eq!(
            kept.iter().map(|m| m.name.to_str().unwrap()).collect::<Vec<_>>(),
            ["a", "a/up"]
        );
    }

    #[test]
    fn nothing_is_written_through_a_link() {
        assert!(unpack(|tar| tar.link("top/l", ".").and(tar.file("top/l/f", 0o644, b""))).is_err());
        assert!(unpack(|tar| tar.link("top/l", "f").and(tar.file("top/l", 0o644, b""))).is_err());
    }
}
