//! A result's `changes.json` and `files/`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use bstr::{BString, ByteSlice};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::spool::{self, Spool};
use super::{Budget, Change, ChangedPath, ExportError, Mode, SensitivePath, Version, sensitive};
use crate::names;
use crate::unpack::git;

const CHANGES_FILE: &str = "changes.json";
const BLOCK: u64 = 4096;

/// One element of `changes.json`. JSON cannot hold a name that is not UTF-8, so such a name is
/// stored twice: with replacement characters, and exactly, in hexadecimal.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChangeEntry {
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    path_hex: Option<String>,
    kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    from_hex: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    before_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    after_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mode: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    symlink: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sensitive: Option<String>,
}

impl ChangeEntry {
    fn of(change: &Change) -> Self {
        let exact = |path: &BString| (!path.is_utf8()).then(|| hex::encode(path));
        let hash = |file: &Version| match file.link_target() {
            Some(target) => format!("link:{target}"),
            None => file.fingerprint.sha256.hex(),
        };
        let after = change.after.as_ref();
        let mode = after.map(|new| new.fingerprint.mode).filter(|mode| *mode != Mode::Symlink);
        Self {
            path: change.path.to_string(),
            path_hex: exact(&change.path),
            kind: change.kind().to_owned(),
            from: change.from.as_ref().map(BString::to_string),
            from_hex: change.from.as_ref().and_then(exact),
            before_sha256: change.before.as_ref().map(hash),
            after_sha256: after.map(hash),
            mode: mode.map(Mode::permissions),
            symlink: after.and_then(Version::link_target).map(BString::to_string),
            sensitive: None,
        }
    }

    /// Whether this entry has the same paths, hashes and mode as `change`.
    pub fn describes(&self, change: &Change) -> bool {
        *self == Self { sensitive: self.sensitive.clone(), ..Self::of(change) }
    }

    fn into_changed(self) -> io::Result<ChangedPath> {
        let sensitive = self.sensitive;
        let path = self.path_hex.map_or(Some(self.path.into_bytes()), |hex| hex::decode(hex).ok());
        let kind =
            ["added", "modified", "deleted", "renamed"].into_iter().find(|k| *k == self.kind);
        let parsed =
            path.zip(kind).map(|(path, kind)| ChangedPath { path: path.into(), kind, sensitive });
        parsed.ok_or_else(|| io::Error::other(format!("{CHANGES_FILE} is damaged")))
    }
}

pub fn write_entries(changes: &[Change], budget: &Budget, directory: &Path) -> io::Result<()> {
    let mut out = BufWriter::new(budget.meter(File::create_new(directory.join(CHANGES_FILE))?));
    let entries = changes.iter().map(|change| ChangeEntry {
        sensitive: sensitive::reason(change).map(str::to_owned),
        ..ChangeEntry::of(change)
    });
    serde::Serializer::collect_seq(&mut serde_json::Serializer::pretty(&mut out), entries)?;
    writeln!(out)?;
    out.flush()
}

pub fn read_entries(directory: &Path) -> io::Result<Vec<ChangeEntry>> {
    Ok(serde_json::from_reader(BufReader::new(File::open(directory.join(CHANGES_FILE))?))?)
}

/// The changed paths of a published result.
pub fn read_changed(result: &Path) -> Result<Vec<ChangedPath>, ExportError> {
    Ok(read_entries(result)?
        .into_iter()
        .map(ChangeEntry::into_changed)
        .collect::<io::Result<_>>()?)
}

/// The sensitive paths of a published result.
pub fn read_sensitive(result: &Path) -> Result<Vec<SensitivePath>, ExportError> {
    let flagged =
        read_changed(result)?.into_iter().filter_map(|ChangedPath { path, kind, sensitive }| {
            Some(SensitivePath { path, kind, reason: sensitive? })
        });
    Ok(flagged.collect())
}

/// The imported paths that a published result changes, moves or deletes.
pub fn read_replaced(result: &Path) -> Result<Vec<BString>, ExportError> {
    let entries = read_entries(result)?.into_iter().filter(|it| it.before_sha256.is_some());
    let paths = entries.map(|entry| {
        let (text, exact) = match entry.from {
            Some(from) => (from, entry.from_hex),
            None => (entry.path, entry.path_hex),
        };
        exact.map_or(Ok(text.into_bytes()), hex::decode).map(BString::from)
    });
    Ok(paths.collect::<Result<_, _>>().map_err(io::Error::other)?)
}

/// Writes the new files in `root`, and returns the paths that could not be stored.
///
/// A link is stored as a file that holds the link's target. The directory has no links and every
/// file is newly created, so no write can be redirected, even on a case-insensitive disk. Files
/// that would make a directory into a repository are left out, because a repository's settings can
/// run code.
pub fn write_files<'a>(
    changes: &'a [Change],
    spool: &Spool,
    root: &Path,
) -> io::Result<Vec<&'a BString>> {
    fs::create_dir_all(root)?;
    let mut unstored = Vec::new();
    for change in changes {
        let Some(new) = &change.after else { continue };
        if change.path.split_str("/").any(git::is_repository_name) {
            unstored.push(&change.path);
            continue;
        }
        let parent = root.join(OsStr::from_bytes(names::split(&change.path).0));
        // The file takes whole blocks, and each new directory takes one block.
        let new_directories = parent.ancestors().take_while(|path| !path.exists()).count() as u64;
        spool.budget.spend((new.fingerprint.size / BLOCK + 1 + new_directories) * BLOCK)?;
        let created = fs::create_dir_all(parent);
        let mut options = File::options();
        options.write(true).create_new(true).mode(new.fingerprint.mode.permissions());
        match created.and_then(|()| options.open(root.join(OsStr::from_bytes(&change.path)))) {
            Ok(mut file) => drop(spool::copy(spool.open(new), &mut file)?),
            Err(error) => match Errno::from_io_error(&error) {
                Some(
                    Errno::EXIST | Errno::NOTDIR | Errno::ISDIR | Errno::ILSEQ | Errno::NAMETOOLONG,
                ) => unstored.push(&change.path),
                _ => return Err(error),
            },
        }
    }
    for change in changes.iter().filter(|change| change.after.is_some()) {
        let (parent, name) = names::split(&change.path);
        let parent = root.join(OsStr::from_bytes(parent));
        if names::fold(name) == "head" && File::open(&parent).is_ok_and(git::is_git_directory) {
            fs::remove_file(parent.join("HEAD"))?;
            unstored.push(&change.path);
        }
    }
    Ok(unstored)
}

#[cfg(test)]
mod tests {
    use dynocap_layer::LayerWriter;

    use super::*;

    /// The repeated names simulate names that collide on a case-insensitive disk.
    #[test]
    fn colliding_names_overwrite_nothing_and_follow_nothing() {
        let scratch = tempfile::tempdir().unwrap();
        let baseline =
            LayerWriter::create(&scratch.path().join("layer")).unwrap().finish().unwrap();
        let spool = Spool::create(&baseline, scratch.path()).unwrap();
        let changes =
            [("a", ".."), ("a", "second"), ("a/escaped", "third")].map(|(path, target)| {
                let after = Some(Version::link(target.into()));
                Change { path: path.into(), from: None, before: None, after }
            });
        assert_eq!(
            write_files(&changes, &spool, &scratch.path().join("files")).unwrap(),
            ["a", "a/escaped"]
        );
        assert_eq!(fs::read(scratch.path().join("files/a")).unwrap(), b"..");
        assert!(!scratch.path().join("escaped").exists());
    }
}
