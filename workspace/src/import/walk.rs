//! Lists the files to import: all tracked files, and the untracked files that are neither ignored
//! nor secrets.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use bstr::{BString, ByteSlice};
use rustix::fs::{Dir, FileType};

use super::checkout::Checkout;
use super::includes::Includes;
use super::warnings::{WarningKind, Warnings};
use super::{ImportError, ImportOptions, MAX_BYTES, MAX_ENTRIES};
use crate::git::StepBudget;
use crate::git::index::{GITLINK, Index, SKIP_WORKTREE, SPARSE_DIR};
use crate::git::rules::{Rules, Scope, converts_content};
use crate::root::{Root, Stat, is_gone, join};
use crate::secret_files::{HEAD_BYTES, looks_secret};

/// The longest path in a project, which leaves room for `/workspace/` within Linux's limit.
const MAX_PATH: usize = 4084;
/// How many bytes of left-out paths a task's record keeps. If a result collides with a left-out
/// file that was not recorded, `apply` reports a conflict.
const MAX_LEFT_OUT_BYTES: usize = 64 << 10;

pub struct Item {
    pub path: BString,
    pub stat: Stat,
}

struct Pending {
    path: Vec<u8>,
    /// The ignore rules. `None` in an ignored directory, which is entered only for its tracked
    /// files.
    scope: Option<Rc<Scope>>,
}

pub struct Walk<'a> {
    dir: &'a Path,
    options: &'a ImportOptions,
    root: Root,
    exclude: Rules,
    includes: Includes,
    fold_case: bool,
    private: HashSet<(u64, u64)>,
    /// Every tracked path and its parents, including the paths of nested repositories.
    tracked: HashMap<Vec<u8>, Tracked>,
    bytes: u64,
    /// The untracked files that are left out because they look like secrets, whether or not they
    /// are ignored.
    secrets: Vec<BString>,
    /// The files that are left out because they are excluded or cannot be imported.
    skipped_files: Vec<BString>,
    pub items: Vec<Item>,
    /// Paths that exist and are left out although Git would not ignore them.
    pub withheld: HashSet<Vec<u8>>,
    pub converts_content: bool,
    pub warnings: Warnings,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tracked {
    /// A tracked file that the walk has not reached yet.
    Expected,
    File,
    Parent,
    Submodule,
}

impl<'a> Walk<'a> {
    pub fn new(dir: &'a Path, options: &'a ImportOptions) -> Result<Self, ImportError> {
        let mut exclude = Rules::default();
        for pattern in &options.exclude {
            // Shells complete paths as `./name`, which is read as the pattern `/name`.
            let line = if pattern.starts_with("./") { &pattern[1..] } else { pattern };
            let rules = Rules::of_ignore_file(line.as_bytes());
            if rules.is_empty() {
                return Err(ImportError::BadPattern(pattern.clone()));
            }
            exclude.extend(rules);
        }
        let private = options.private.iter().filter_map(|dir| rustix::fs::stat(dir).ok());
        let mut root = Root::open(dir).map_err(ImportError::io("read", dir))?;
        Ok(Self {
            dir,
            options,
            includes: Includes::new(&options.include, &mut root)?,
            root,
            exclude,
            fold_case: false,
            private: private.map(|stat| Stat::from(stat).identity).collect(),
            tracked: HashMap::new(),
            bytes: 0,
            secrets: Vec::new(),
            skipped_files: Vec::new(),
            items: Vec::new(),
            withheld: HashSet::new(),
            converts_content: false,
            warnings: Warnings::default(),
        })
    }

    /// Fills `items`, starting with the root. Each directory comes before its contents.
    pub fn run(&mut self, index: &Index, outer: Rules, fold_case: bool) -> Result<(), ImportError> {
        self.fold_case = fold_case;
        let stat =
            self.root.dir(b"").and_then(Stat::of).map_err(ImportError::io("read", self.dir))?;
        if self.private.contains(&stat.identity) {
            return Err(ImportError::Private(self.dir.to_owned()));
        }
        self.items.push(Item { path: BString::default(), stat });
        self.track(b"", index);
        let scope = Some(Rc::new(Scope { rules: outer, depth: 0, outer: None }));
        let mut pending = vec![Pending { path: Vec::new(), scope }];
        while let Some(dir) = pending.pop() {
            match self.list(&dir.path) {
                Ok(names) => pending.extend(self.visit(dir, &names)?.into_iter().rev()),
                Err(error) => self.skip_unreadable(&dir.path, error)?,
            }
        }
        self.find_respelled();
        // Secrets are found last, because tracked files have the index's spelling only after
        // `find_respelled`.
        let mut items = std::mem::take(&mut self.items);
        let secrets = items.extract_if(.., |item| self.is_secret(&item.path, &item.stat));
        let secrets: Vec<_> = secrets.map(|item| item.path).collect();
        self.items = items;
        self.secrets.extend(secrets);
        self.secrets.sort_unstable();
        self.secrets.iter().for_each(|path| self.warnings.note(WarningKind::Secret, path));
        Ok(())
    }

    /// The files that exist but were left out, which a result must not replace.
    pub fn left_out(&self) -> Vec<BString> {
        let mut bytes = 0;
        let fits = |path: &&BString| {
            bytes += path.len();
            bytes <= MAX_LEFT_OUT_BYTES
        };
        self.secrets.iter().chain(&self.skipped_files).take_while(fits).cloned().collect()
    }

    pub fn is_withheld(&self, path: &[u8]) -> bool {
        let mut ends = path.find_iter("/").chain([path.len()]);
        !self.withheld.is_empty() && ends.any(|end| self.withheld.contains(&path[..end]))
    }

    fn track(&mut self, top: &[u8], index: &Index) {
        self.tracked.reserve(index.entries.len());
        for entry in index.entries.iter().filter(|entry| entry.mode != SPARSE_DIR) {
            let path = join(top, &entry.path);
            for slash in path.rfind_iter("/") {
                if self.tracked.contains_key(&path[..slash]) {
                    break;
                }
                self.tracked.insert(path[..slash].to_vec(), Tracked::Parent);
            }
            let tracked = match entry.mode {
                GITLINK => Tracked::Submodule,
                _ if entry.extended_flags & SKIP_WORKTREE != 0 => Tracked::File,
                _ => Tracked::Expected,
            };
            self.tracked.insert(path, tracked);
        }
    }

    fn list(&mut self, dir: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let mut names = Vec::new();
        for entry in Dir::read_from(self.root.dir(dir)?)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(name.to_vec()),
            }
        }
        names.sort_unstable();
        Ok(names)
    }

    /// Processes one directory's entries, and returns the subdirectories to visit.
    fn visit(&mut self, dir: Pending, names: &[Vec<u8>]) -> Result<Vec<Pending>, ImportError> {
        let mut parents: Vec<_> = dir.path.split_str("/").filter(|name| !name.is_empty()).collect();
        let scope = self.enter(&dir.path, parents.len(), dir.scope, names);
        let mut subdirs = Vec::new();
        for name in names.iter().filter(|name| *name != b".git") {
            let path = join(&dir.path, name);
            let tracked = self.tracked.get_mut(&path).map(|tracked| {
                if *tracked == Tracked::Expected {
                    *tracked = Tracked::File;
                }
                *tracked
            });
            let stat = self.root.stat(&path);
            let is_dir = stat.as_ref().is_ok_and(|stat| stat.file_type.is_dir());
            let is_tracked = tracked.is_some_and(|tracked| is_dir != (tracked == Tracked::File));
            parents.push(name);
            let ignored = (is_dir || !is_tracked) && self.ignores(&scope, &parents, is_dir);
            let excluded = self.exclude.ignores(&parents, is_dir, self.fold_case) == Some(true);
            parents.pop();
            let is_included = self.includes.cover(&path) || self.includes.lie_in(&path);
            if ignored && !is_tracked && !is_included {
                if !excluded && stat.is_ok_and(|stat| self.is_secret(&path, &stat)) {
                    self.secrets.push(path.into());
                }
                continue;
            }
            let stat = match stat {
                _ if excluded => {
                    self.withhold(path, is_dir);
                    continue;
                }
                Ok(stat) => stat,
                Err(error) => {
                    self.skip_unreadable(&path, error)?;
                    continue;
                }
            };
            if let Some(kind) = self.reason_to_skip(&path, name, &stat) {
                self.warnings.note(kind, &path);
                self.withhold(path, is_dir);
                continue;
            }
            if is_dir {
                let scope = scope.clone().filter(|_| !ignored);
                subdirs.push(Pending { path: path.clone(), scope });
            }
            self.take(path, stat)?;
        }
        Ok(subdirs)
    }

    /// Reads a directory's `.git`, `.gitattributes` and `.gitignore`, and returns the ignore rules
    /// that apply in the directory.
    fn enter(
        &mut self,
        dir: &[u8],
        depth: usize,
        mut scope: Option<Rc<Scope>>,
        names: &[Vec<u8>],
    ) -> Option<Rc<Scope>> {
        let has = |name: &[u8]| names.binary_search_by(|other| other.as_slice().cmp(name)).is_ok();
        // An ignored directory without tracked files was entered only for the paths to include. If it
        // is a repository, its index and rules must not bring the rest of it in.
        let is_searched = scope.is_none() && !self.tracked.contains_key(dir);
        if depth > 0 && has(b".git") && !is_searched {
            let checkout = Checkout::at(&self.dir.join(OsStr::from_bytes(dir))).ok().flatten();
            match checkout.and_then(|checkout| Some((checkout.index().ok()?, checkout))) {
                Some((index, checkout)) => {
                    self.track(dir, &index);
                    // The outer repository's rules do not apply in a nested repository.
                    let rules = checkout.ignore_rules(&self.options.git.global_ignore);
                    scope = Some(Rc::new(Scope { rules, depth, outer: None }));
                }
                None => self.warnings.note(WarningKind::BrokenRepository, dir),
            }
        } else if names.is_empty() && self.tracked.get(dir) == Some(&Tracked::Submodule) {
            self.warnings.note(WarningKind::EmptySubmodule, dir);
        }
        if has(b".gitattributes") {
            let text = self.root.read_text(&join(dir, b".gitattributes"));
            self.converts_content |= converts_content(&text);
        }
        if has(b".gitignore") && scope.is_some() {
            let rules = Rules::of_ignore_file(&self.root.read_text(&join(dir, b".gitignore")));
            scope = Some(Rc::new(Scope { rules, depth, outer: scope }));
        }
        scope
    }

    fn ignores(&self, scope: &Option<Rc<Scope>>, names: &[&[u8]], is_dir: bool) -> bool {
        let steps = StepBudget::unlimited();
        scope.as_ref().is_none_or(|scope| scope.ignores(names, is_dir, self.fold_case, &steps))
    }

    fn reason_to_skip(&self, path: &[u8], name: &[u8], stat: &Stat) -> Option<WarningKind> {
        match stat.file_type {
            _ if name.eq_ignore_ascii_case(b".git")
                || name.len() > 255
                || path.len() > MAX_PATH =>
            {
                Some(WarningKind::BadName)
            }
            FileType::Directory => {
                self.private.contains(&stat.identity).then_some(WarningKind::Private)
            }
            FileType::RegularFile | FileType::Symlink => None,
            _ => Some(WarningKind::Special),
        }
    }

    fn withhold(&mut self, path: Vec<u8>, is_dir: bool) {
        self.skipped_files.extend((!is_dir).then(|| path.clone().into()));
        self.withheld.insert(path);
    }

    /// Whether the file is untracked, looks like a secret, and is not named by `--include`.
    fn is_secret(&mut self, path: &[u8], stat: &Stat) -> bool {
        let is_tracked = self.tracked.get(path).is_some_and(|tracked| *tracked != Tracked::Parent);
        let head = || {
            let mut head = Vec::with_capacity(stat.size.min(HEAD_BYTES) as usize);
            // A file that cannot be read is judged by its name alone.
            let file = self.root.open_file(path);
            let _ =
                file.and_then(|file| file.take(stat.size.min(HEAD_BYTES)).read_to_end(&mut head));
            head
        };
        stat.file_type.is_file()
            && !is_tracked
            && !self.includes.cover(path)
            && looks_secret(path, head)
    }

    fn take(&mut self, path: Vec<u8>, stat: Stat) -> Result<(), ImportError> {
        self.bytes = self.bytes.saturating_add(if stat.file_type.is_dir() { 0 } else { stat.size });
        if self.bytes > MAX_BYTES {
            return Err(ImportError::TooLarge);
        }
        if self.items.len() as u64 > MAX_ENTRIES {
            return Err(ImportError::TooManyEntries);
        }
        self.items.push(Item { path: path.into(), stat });
        Ok(())
    }

    fn skip_unreadable(&mut self, path: &[u8], error: io::Error) -> Result<(), ImportError> {
        if error.kind() == io::ErrorKind::PermissionDenied && !path.is_empty() {
            self.warnings.note(WarningKind::Unreadable, path);
            self.withheld.insert(path.to_vec());
        } else if !is_gone(&error) {
            return Err(ImportError::io("read", &self.dir.join(OsStr::from_bytes(path)))(error));
        }
        Ok(())
    }

    /// A Mac's disk may list a tracked file in another case or Unicode form than the index has. A
    /// guest would see two different files, so the index's spelling is used.
    fn find_respelled(&mut self) {
        let unmet = self.tracked.iter().filter(|(_, tracked)| **tracked == Tracked::Expected);
        let mut unmet: Vec<_> = unmet.map(|(path, _)| path).collect();
        unmet.retain(|path| !self.is_withheld(path));
        unmet.sort_unstable();
        let found = unmet.into_iter().filter_map(|path| Some((path, self.root.stat(path).ok()?)));
        let mut found: Vec<_> = found.collect();
        if found.is_empty() {
            return;
        }
        // Only files that the walk selected under some name are renamed, so that exclusions hold
        // for every spelling.
        let taken: HashSet<_> = self.items.iter().map(|item| item.stat.identity).collect();
        found.retain(|(_, stat)| !stat.file_type.is_dir() && taken.contains(&stat.identity));
        let respelled: HashSet<_> = found.iter().map(|(_, stat)| stat.identity).collect();
        self.items.retain(|item| {
            !respelled.contains(&item.stat.identity)
                || self.tracked.contains_key(item.path.as_slice())
        });
        self.items
            .extend(found.into_iter().map(|(path, stat)| Item { path: path.clone().into(), stat }));
    }
}
