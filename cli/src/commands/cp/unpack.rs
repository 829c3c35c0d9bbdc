//! Unpacks an archive that a guest wrote, and so may have written to do harm.
//!
//! An entry is written only into a directory that this same archive has made or found to be a
//! real one, and replaces what is there by a rename, so no link is ever followed.

use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};
use std::process;

use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use tar::{Archive, Entry, EntryType};

use crate::output::count;

/// The `tar` crate holds an entry's long name and extensions in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// Where a copy named `name` goes. Only links in the user's own `destination` are resolved.
pub fn target(destination: &Path, name: Option<&OsStr>) -> PathBuf {
    let resolved = destination.canonicalize().unwrap_or_else(|_| destination.to_owned());
    match name {
        Some(name) if resolved.is_dir() => resolved.join(name),
        _ => resolved,
    }
}

/// Makes the archive's one top-level entry into `target`. Returns warnings.
pub fn unpack(archive: impl Read, target: &Path) -> io::Result<Vec<String>> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = Archive::new(Rationed { inner: archive, allowance: &allowance });
    let mut tree = Tree::at(target)?;
    for entry in archive.entries()? {
        let mut entry = entry?;
        allowance.set(entry.size().saturating_add(MAX_HEADER_BYTES));
        tree.add(&mut entry)?;
        io::copy(&mut entry, &mut io::sink())?;
        allowance.set(MAX_HEADER_BYTES);
    }
    // A failure in the guest arrives after the archive's end.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    if tree.top.is_none() {
        return Err(refused("an empty archive"));
    }
    let left_out = [
        (tree.repositories, "`.git` path", "whose hooks and settings could run code here"),
        (tree.special_files, "special file", "such as a device or a FIFO"),
    ];
    let left_out = left_out.into_iter().filter(|(number, ..)| *number > 0);
    Ok(left_out.map(|(n, what, why)| format!("Left out {}, {why}.", count(n, what))).collect())
}

struct Tree {
    /// The directory that holds the target. Paths here are relative to it.
    parent: Dir,
    name: PathBuf,
    /// The target was written with a slash at its end.
    must_be_directory: bool,
    /// What the archive calls the target.
    top: Option<PathBuf>,
    directories: HashSet<PathBuf>,
    repositories: u64,
    special_files: u64,
}

impl Tree {
    fn at(target: &Path) -> io::Result<Self> {
        let must_be_directory = target.as_os_str().as_encoded_bytes().ends_with(b"/");
        let target = std::path::absolute(target)?;
        let parent =
            Dir::open_ambient_dir(target.parent().unwrap_or(&target), ambient_authority())?;
        let name = target.file_name().unwrap_or(".".as_ref()).into();
        let directories = HashSet::from([PathBuf::new()]);
        Ok(Self {
            parent,
            name,
            must_be_directory,
            top: None,
            directories,
            repositories: 0,
            special_files: 0,
        })
    }

    fn add(&mut self, entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
        let named = entry.path()?.into_owned();
        let is_top = self.top.is_none();
        self.top.get_or_insert_with(|| named.clone());
        let below = self.below_top(&named)?;
        if let Some(position) = below.iter().position(|part| part.eq_ignore_ascii_case(".git")) {
            self.repositories += u64::from(position + 1 == below.iter().count());
            return Ok(());
        }
        let path = self.checked(below)?;
        let link = entry.link_name()?.unwrap_or_default().into_owned();
        match entry.header().entry_type() {
            EntryType::Regular if is_top && self.must_be_directory => {
                Err(io::Error::new(ErrorKind::NotFound, "there is no such directory"))
            }
            EntryType::Directory => self.add_directory(path),
            EntryType::Regular => self.replace(&path, |fresh| {
                let mode = entry.header().mode()? & 0o777;
                let mut options = OpenOptions::new();
                let mut file = self
                    .parent
                    .open_with(fresh, options.write(true).create_new(true).mode(mode))?;
                if io::copy(&mut io::BufReader::with_capacity(256 << 10, &mut *entry), &mut file)?
                    < entry.size()
                {
                    return Err(refused("a file that is cut off"));
                }
                Ok(())
            }),
            // The next copy to the same destination would follow it.
            EntryType::Symlink if is_top => Err(io::Error::other(format!(
                "the source is a link to {}, so copy that instead",
                link.display()
            ))),
            _ if is_top => Err(io::Error::other("the source is not a file or a directory")),
            EntryType::Symlink => {
                self.replace(&path, |fresh| self.parent.symlink_contents(&link, fresh))
            }
            EntryType::Link => {
                let original = self.checked(self.below_top(&link)?)?;
                self.replace(&path, |fresh| self.parent.hard_link(&original, &self.parent, fresh))
            }
            _ => {
                self.special_files += 1;
                Ok(())
            }
        }
    }

    fn below_top<'a>(&self, named: &'a Path) -> io::Result<&'a Path> {
        let below = self.top.as_ref().and_then(|top| named.strip_prefix(top).ok());
        below
            .filter(|below| below.components().all(|part| matches!(part, Component::Normal(_))))
            .ok_or_else(|| refused(&format!("{}, which is outside the copy", named.display())))
    }

    fn checked(&self, below: &Path) -> io::Result<PathBuf> {
        let path: PathBuf = self.name.iter().chain(below).collect();
        if !path.parent().is_some_and(|parent| self.directories.contains(parent)) {
            return Err(refused(&format!("{}, which is not in a directory", below.display())));
        }
        Ok(path)
    }

    fn add_directory(&mut self, path: PathBuf) -> io::Result<()> {
        match self.parent.create_dir(&path) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                if !self.parent.symlink_metadata(&path)?.is_dir() {
                    return Err(io::Error::other(format!("{} is not a directory", path.display())));
                }
            }
            made => made?,
        }
        self.directories.insert(path);
        Ok(())
    }

    /// Makes an entry under another name first, so that a failed copy loses nothing.
    fn replace(&self, path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let old = self.parent.symlink_metadata(path);
        if old.is_ok_and(|old| !old.is_file() && !old.is_symlink()) {
            return Err(io::Error::other(format!("{} is not a file", path.display())));
        }
        let fresh = path.with_file_name(format!(".dynocap-cp-{}", process::id()));
        let made = make(&fresh).and_then(|()| self.parent.rename(&fresh, &self.parent, path));
        if made.is_err() {
            let _ = self.parent.remove_file(&fresh);
        }
        made
    }
}

fn refused(what: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("the sandbox sent {what}"))
}

/// Fails once it has given out its allowance.
struct Rationed<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(read as u64);
        self.allowance.set(left.ok_or_else(|| refused("an endless header"))?);
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use EntryType::{Directory, Fifo, GNULongName, Link, Regular, Symlink};

    use super::*;

    /// Each entry is a type, a name, and its content or link. No name is checked.
    fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for &(kind, name, text) in entries {
            let (link, content) =
                if matches!(kind, Link | Symlink) { (text, "") } else { ("", text) };
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_link_name_literal(link).unwrap();
            header.set_entry_type(kind);
            header.set_mode(0o4755);
            header.set_size(content.len() as u64);
            header.set_cksum();
            builder.append(&header, content.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    #[test]
    fn a_tree_arrives_under_our_name_without_what_could_run() {
        let root = tempfile::tempdir().unwrap();
        let entries = [
            (Directory, "theirs/", ""),
            (Regular, "theirs/tool", "text"),
            (Link, "theirs/twin", "theirs/tool"),
            (Symlink, "theirs/link", "/nowhere"),
            (Directory, "theirs/.GIT", ""),
            (Regular, "theirs/.GIT/config", "text"),
            (Fifo, "theirs/fifo", ""),
        ];
        let ours = root.path().join("ours");
        let warnings = unpack(&archive(&entries)[..], &ours).unwrap();

        assert_eq!(fs::read_to_string(ours.join("twin")).unwrap(), "text");
        assert_eq!(fs::metadata(ours.join("tool")).unwrap().permissions().mode() & 0o7100, 0o100);
        assert_eq!(fs::read_link(ours.join("link")).unwrap(), Path::new("/nowhere"));
        assert_eq!(fs::read_dir(&ours).unwrap().count(), 3);
        assert!(warnings[0].contains("1 `.git` path") && warnings[1].contains("1 special file"));
    }

    #[test]
    fn nothing_reaches_outside_the_target() {
        let root = tempfile::tempdir().unwrap();
        let victim = root.path().join("victim");
        fs::write(&victim, "safe").unwrap();
        let (top, huge) = ((Directory, "d", ""), "x".repeat(2 << 20));
        let archives: [&[_]; 9] = [
            &[top, (Regular, "d/../victim", "lost")],
            &[top, (Regular, "victim", "lost")],
            &[top, (Regular, victim.to_str().unwrap(), "lost")],
            &[top, (Symlink, "d/up", ".."), (Regular, "d/up/victim", "lost")],
            &[top, (Symlink, "d/up", ".."), (Directory, "d/up", ""), (Regular, "d/up/victim", "")],
            &[top, (Symlink, "d/up", ".."), (Link, "d/twin", "d/up/victim")],
            &[(Symlink, "d", ".")],
            &[top, (GNULongName, "long", &huge), (Regular, "d/f", "")],
            &[],
        ];
        for (number, entries) in archives.into_iter().enumerate() {
            let outcome = unpack(&archive(entries)[..], &root.path().join(number.to_string()));
            assert!(outcome.is_err(), "archive {number} was accepted");
            assert_eq!(fs::read_to_string(&victim).unwrap(), "safe");
        }

        let planted = root.path().join("planted");
        symlink(&victim, &planted).unwrap();
        unpack(&archive(&[(Regular, "f", "new")])[..], &planted).unwrap();
        assert_eq!(fs::read_to_string(&victim).unwrap(), "safe");
    }

    #[test]
    fn a_copy_that_is_cut_off_keeps_the_old_file() {
        let root = tempfile::tempdir().unwrap();
        let file = root.path().join("file");
        fs::write(&file, "old").unwrap();
        unpack(&archive(&[(Regular, "f", "new content")])[..515], &file).unwrap_err();
        assert_eq!(fs::read_to_string(&file).unwrap(), "old");
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
    }
}
