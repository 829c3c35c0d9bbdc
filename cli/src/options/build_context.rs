//! Chooses the files that a Dockerfile's `COPY` can read.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use dynocap_client::Home;
use dynocap_client::archive::{self, Member};
use dynocap_runtime::{Arch, DockerIgnore, Dockerfile};

const NAMED: usize = 20;

pub struct BuildContext {
    pub members: Vec<Member>,
    /// The text of the ignore file that was applied.
    pub ignore_rules: String,
    /// What Docker's context would also have. A directory stands for all that is in it.
    left_out: Vec<(Reason, PathBuf)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Reason {
    NotImported,
    Private,
    Special,
}

impl BuildContext {
    /// Lists the canonical directory `root`, without what the ignore file for `dockerfile` names.
    /// If `imported` is given, no other files are taken.
    pub fn list(
        root: &Path,
        dockerfile: &Path,
        imported: Option<&[PathBuf]>,
        home: &Home,
    ) -> io::Result<Self> {
        let ignore_rules = read_ignore_rules(root, dockerfile)?;
        let ignore = DockerIgnore::parse(&ignore_rules);
        // Paths are compared by inode, because Git may spell a name otherwise than a Mac's disk.
        let imported = imported.map(|files| {
            let names: HashSet<_> = files.iter().flat_map(|file| file.ancestors()).collect();
            let inodes = names.iter().filter_map(|name| inode(&root.join(name)));
            (inodes.collect::<HashSet<_>>(), names)
        });
        let private = [home.path().canonicalize().ok(), home.cache().canonicalize().ok()];
        let left_out = RefCell::new(Vec::new());
        let known = RefCell::new(HashMap::new());
        let wanted = |path: &Path| {
            let name = path.strip_prefix(root).unwrap_or(path);
            let is_imported = imported.as_ref().is_none_or(|(inodes, names)| {
                names.contains(name) || inode(path).is_some_and(|it| inodes.contains(&it))
            });
            let reason = if ignore.ignores_all_of(name) {
                return false;
            } else if private.iter().flatten().any(|it| it == path || it == root) {
                Reason::Private
            } else if !(path.is_symlink() || path.is_file() || path.is_dir()) {
                Reason::Special
            } else if is_imported || has_only_directories(path, &mut known.borrow_mut()) {
                return true;
            } else {
                Reason::NotImported
            };
            if !ignore.ignores(name) || path.is_dir() {
                left_out.borrow_mut().push((reason, name.to_owned()));
            }
            false
        };
        let mut members = archive::walk(root, Path::new(""), &wanted)?;
        members.retain(|member| !ignore.ignores(&member.name));
        Ok(Self { members, ignore_rules, left_out: left_out.into_inner() })
    }

    /// Names what is left out although a `COPY` of the Dockerfile asks for it. `flag` is the
    /// option that brings in what the import leaves out.
    pub fn warnings(&self, dockerfile: &str, flag: &str) -> Vec<String> {
        // A file for another architecture does not parse here, and may copy anything.
        let file = Dockerfile::parse(dockerfile, Arch::host()).ok();
        let is_copied = |path: &Path| file.as_ref().is_none_or(|file| file.copies(path));
        let warning = |(reason, what): (Reason, &str)| {
            let paths = self.left_out.iter().filter(|(it, path)| *it == reason && is_copied(path));
            let mut names = Vec::from_iter(paths.map(|(_, path)| format!("{path:?}")));
            let more = names.drain(NAMED.min(names.len())..).len();
            let more = if more > 0 { format!(" and {more} more") } else { String::new() };
            (!names.is_empty())
                .then(|| format!("COPY leaves out {what}: {}{more}", names.join(", ")))
        };
        let not_imported = format!("secrets, .git and what Git ignores (see {flag})");
        let headings = [
            (Reason::NotImported, &*not_imported),
            (Reason::Private, "dynocap's own directory"),
            (Reason::Special, "sockets, FIFOs and devices"),
        ];
        headings.into_iter().filter_map(warning).collect()
    }
}

/// Returns the text of the Dockerfile's own ignore file, or else of the context's.
fn read_ignore_rules(root: &Path, dockerfile: &Path) -> io::Result<String> {
    let mut own = dockerfile.as_os_str().to_owned();
    own.push(DockerIgnore::FILE);
    for path in [own.into(), root.join(DockerIgnore::FILE)] {
        match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            text => return Ok(String::from_utf8_lossy(&text?).into_owned()),
        }
    }
    Ok(String::new())
}

/// The identity of a directory or of a file with one name. A second name may be a secret's.
fn inode(path: &Path) -> Option<(u64, u64)> {
    let file = path.symlink_metadata().ok().filter(|it| it.is_dir() || it.nlink() == 1)?;
    Some((file.dev(), file.ino()))
}

/// Whether `path` is a directory with nothing but directories below it. `known` has the earlier
/// answers, so that each directory is read once although the walk asks again at every level.
fn has_only_directories(path: &Path, known: &mut HashMap<PathBuf, bool>) -> bool {
    if let Some(&answer) = known.get(path) {
        return answer;
    }
    let answer = !path.is_symlink()
        && fs::read_dir(path).is_ok_and(|mut entries| {
            entries.all(|entry| entry.is_ok_and(|it| has_only_directories(&it.path(), known)))
        });
    known.insert(path.to_owned(), answer);
    answer
}
