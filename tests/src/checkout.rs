//! Reads all files of a directory, to check that an apply left the directory all old or all new.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Each file's content by path. An empty directory has no content.
pub type Contents = BTreeMap<PathBuf, Option<String>>;

/// Reads everything in `root` except `.git`.
pub fn contents(root: &Path) -> Contents {
    let (mut contents, mut pending) = (Contents::new(), vec![root.to_owned()]);
    while let Some(path) = pending.pop() {
        let relative = path.strip_prefix(root).unwrap().to_owned();
        let Ok(entries) = fs::read_dir(&path) else {
            contents.insert(relative, Some(fs::read_to_string(path).unwrap()));
            continue;
        };
        let before = pending.len();
        let below = entries.map(|entry| entry.unwrap().path());
        pending.extend(below.filter(|path| !path.ends_with(".git")));
        if pending.len() == before {
            contents.insert(relative, None);
        }
    }
    contents
}

/// Whether a journal in `home` shows that an apply is moving files into place now.
pub fn is_replacing(home: &Path) -> bool {
    let mut journals = fs::read_dir(home.join("applying")).into_iter().flatten().flatten();
    journals.any(|entry| entry.path().extension().is_some_and(|state| state == "replacing"))
}
