//! Recognises repositories, and makes a sender's repository safe to run Git in.
//!
//! Git runs the programs that a repository's settings and hooks name, even for `git status`, which
//! many shell prompts run by themselves. Git finds a repository by the name `.git`, and a bare
//! repository by the directory's contents.

use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;
use rustix::fs::{AtFlags, FileType, statat};

use super::options::Repositories;
use crate::git::OPERATION_FILES;
use crate::git::command::Git;
use crate::git::config::{Config, GitSettings, SPARSE_KEYS};
use crate::git::index::Index;
use crate::names;
use crate::root::read_text;

/// Whether a version control system would read its settings from a directory of this name.
pub fn is_repository_name(name: &[u8]) -> bool {
    names::is_git(name) || is_other_repository_name(name)
}

/// Mercurial's, Jujutsu's and Sapling's directories, whose settings can name programs too.
pub(super) fn is_other_repository_name(name: &[u8]) -> bool {
    matches!(names::fold(name).as_str(), ".hg" | ".jj" | ".sl")
}

/// Whether an entry with this name can make [`is_git_directory`] true for its parent.
pub(super) fn is_signature(name: &[u8]) -> bool {
    matches!(names::fold(name).as_str(), "head" | "objects" | "refs" | "commondir")
}

/// Whether Git could treat the directory as a repository, whatever its name. A `commondir` file
/// lets the objects, refs and settings lie elsewhere.
pub fn is_git_directory(directory: impl AsFd) -> bool {
    let stat = |name| statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW);
    let has = |name| stat(name).is_ok();
    stat("HEAD").is_ok_and(|head| !FileType::from_raw_mode(head.st_mode).is_dir())
        && (has("commondir") || has("objects") && has("refs"))
}

/// Deletes everything in a repository that could name a program or another directory, and keeps the
/// data.
pub(super) fn sanitize(git_dir: &Path, policy: Repositories) -> io::Result<()> {
    match git_dir.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => prune(git_dir)?,
        // A `.git` file or link names a repository somewhere else.
        Ok(_) => return fs::remove_file(git_dir),
        // The directory was inside a deleted part of another repository, or its name is spelled
        // differently.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(error) => return Err(error),
    }
    let is_for_host = policy == Repositories::SanitizeAll;

    let path = git_dir.join("config");
    let mut theirs = Config::default();
    if path.is_file() {
        let list = ["config", "--list", "--null", "--no-includes", "--file=-"];
        match Git::isolated().args(list).input(&read_text(&path)).run() {
            Ok(listed) => theirs = Config::parse(&listed),
            // A job's files are still wanted if the job broke its Git settings, or if this host has
            // no Git.
            Err(_) if is_for_host => {}
            Err(error) => return Err(io::Error::other(error)),
        }
        let mut ours = harmless_settings(&theirs);
        if is_for_host {
            // In a partial clone, even `git log` can connect to the remote that the sender chose.
            ours.remove_promisors();
        }
        // The settings go to a new file, because the old file may be hard-linked under another
        // name.
        fs::remove_file(&path)?;
        fs::write(&path, ours.to_text())?;
    }

    // Git trusts the paths in an index, so `git restore` could write a hook or a file outside the
    // tree. An import makes the same check when it reads the index.
    let index = git_dir.join("index");
    if is_for_host && index.is_file() && Index::read(git_dir, theirs.format()).is_err() {
        fs::remove_file(index)?;
    }
    Ok(())
}

fn harmless_settings(theirs: &Config) -> Config {
    let mut ours = Config::for_format(theirs.format());
    if theirs.get("extensions.refstorage") == Some(b"reftable") {
        ours.set("core.repositoryformatversion", "1");
        ours.set("extensions.refstorage", "reftable");
    }
    ours.copy_settings(&GitSettings::default(), theirs);
    ours.copy_keys(theirs, &SPARSE_KEYS);
    ours.copy_remotes(theirs, true);
    ours
}

fn prune(git_dir: &Path) -> io::Result<()> {
    let mut pending = vec![git_dir.to_owned()];
    while let Some(dir) = pending.pop() {
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let (path, file_type) = (entry.path(), entry.file_type()?);
            let inner = path.strip_prefix(git_dir).unwrap_or(&path).as_os_str().as_bytes();
            let is_kept = !file_type.is_symlink() && holds_data(inner, &path);
            match (file_type.is_dir(), is_kept) {
                (true, true) => pending.push(path),
                (true, false) => fs::remove_dir_all(path)?,
                (false, true) => {}
                (false, false) => fs::remove_file(path)?,
            }
        }
    }
    Ok(())
}

fn holds_data(inner: &[u8], path: &Path) -> bool {
    match inner.split_str("/").collect::<Vec<_>>()[..] {
        [b"HEAD" | b"config" | b"index" | b"packed-refs" | b"shallow"] => true,
        [b"refs" | b"logs", ..] => true,
        [b"info" | b"objects" | b"reftable"] => true,
        [b"info", b"attributes" | b"exclude" | b"sparse-checkout"] => true,
        [b"objects", b"pack" | [_, _]] | [b"objects", [_, _], _] => true,
        [b"lfs"] | [b"lfs", b"objects", ..] => true,
        [b"objects", b"pack", name] => name.ends_with(b".pack") || name.ends_with(b".idx"),
        [b"reftable", b"tables.list"] => !read_text(path).contains(&b'/'),
        [b"reftable", name] => name.ends_with(b".ref"),
        [name] => {
            name.starts_with(b"sharedindex.")
                || OPERATION_FILES.iter().any(|file| file.as_bytes() == name)
        }
        _ => false,
    }
}
