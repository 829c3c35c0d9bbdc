//! Finds the repository that a directory belongs to, and reads its refs.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use super::{History, ImportError};
use crate::git::command::Git;
use crate::git::config::Config;
use crate::git::index::Index;
use crate::git::object::ObjectId;
use crate::git::rules::Rules;
use crate::root::{Root, read_text};

/// Finds the nearest directory at or above `dir` that has a `.git`, on the same file system.
pub fn find_top(dir: &Path) -> Option<&Path> {
    let device = |dir: &Path| dir.metadata().ok().map(|metadata| metadata.dev());
    let mut candidates = dir.ancestors().take_while(|above| device(above) == device(dir));
    candidates.find(|above| above.join(".git").symlink_metadata().is_ok())
}

pub fn is_git_dir(dir: &Path) -> bool {
    dir.join("HEAD").is_file() && dir.join("objects").is_dir() && dir.join("refs").is_dir()
}

/// A working tree and its repository.
pub struct Checkout {
    top: PathBuf,
    /// The directory of this working tree's own files: HEAD and the index.
    pub git_dir: PathBuf,
    /// The directory that linked working trees share, with the objects, refs and settings.
    pub common_dir: PathBuf,
    pub config: Config,
}

#[derive(Default, PartialEq, Eq)]
pub struct Refs {
    /// The branch that is checked out, unless HEAD is detached.
    pub branch: Option<BString>,
    /// The commit that is checked out, unless the branch is unborn.
    pub head: Option<ObjectId>,
    pub named: Vec<Ref>,
}

#[derive(PartialEq, Eq)]
pub struct Ref {
    pub name: BString,
    pub id: ObjectId,
    /// The target, if this is a symbolic ref.
    pub target: Option<BString>,
}

impl Checkout {
    /// Opens the checkout at `top`. Returns `None` if its `.git` does not lead to a repository.
    pub fn at(top: &Path) -> Result<Option<Self>, ImportError> {
        let named = |base: &Path, line: &[u8]| {
            base.join(OsStr::from_bytes(line.trim_end_with(|c| c == '\n' || c == '\r')))
        };
        let mut git_dir = top.join(".git");
        if let Some(line) = read_text(&git_dir).strip_prefix(b"gitdir: ") {
            git_dir = named(top, line);
        }
        let common_dir = named(&git_dir, &read_text(&git_dir.join("commondir")));
        if !is_git_dir(&common_dir) {
            return Ok(None);
        }
        let listed = Git::in_repository(&git_dir).args(["config", "--list", "--null"]).run()?;
        Ok(Some(Self { top: top.to_owned(), git_dir, common_dir, config: Config::parse(&listed) }))
    }

    pub fn index(&self) -> Result<Index, ImportError> {
        Ok(Index::read(&self.git_dir, self.config.format())?)
    }

    pub fn refs(&self, history: History) -> Result<Refs, ImportError> {
        let branch =
            self.git().args(["symbolic-ref", "--quiet", "HEAD"]).query()?.map(BString::from);
        let (head, mut named) = (self.resolve(b"HEAD")?, Vec::new());
        if history == History::Branches {
            let git =
                self.git().args(["for-each-ref", "--format=%(objectname) %(refname) %(symref)"]);
            let listed = git.args(["refs/heads", "refs/remotes", "refs/tags"]).run()?;
            named.extend(listed.lines().filter_map(|line| {
                let mut fields = line.split_str(" ");
                let (id, name) = (ObjectId::from_hex(fields.next()?)?, fields.next()?.into());
                Some(Ref {
                    name,
                    id,
                    target: fields.next().filter(|t| !t.is_empty()).map(Into::into),
                })
            }));
        }
        if let (Some(name), Some(id)) = (&branch, head)
            && !named.iter().any(|other| other.name == *name)
        {
            named.push(Ref { name: name.clone(), id, target: None });
        }
        Ok(Refs { branch, head, named })
    }

    pub fn resolve(&self, revision: &[u8]) -> Result<Option<ObjectId>, ImportError> {
        let git = self.git().args(["rev-parse", "--quiet", "--verify"]);
        Ok(git.args([OsStr::from_bytes(revision)]).query()?.and_then(|id| ObjectId::from_hex(&id)))
    }

    /// The ignore rules from outside any `.gitignore`, lowest precedence first.
    pub fn ignore_rules(&self, global: &[u8]) -> Rules {
        let own = self.config.path("core.excludesfile", &self.top).map(|path| read_text(&path));
        let mut rules = Rules::of_ignore_file(own.as_deref().unwrap_or(global));
        rules.extend(Rules::of_ignore_file(&read_text(&self.common_dir.join("info/exclude"))));
        rules
    }

    /// Reads a file of the repository that a guest may see. Links are not followed, because a link
    /// could expose any host file.
    pub fn shared_text(&self, path: &str) -> Vec<u8> {
        read_below(&self.common_dir, path)
    }

    /// Like `shared_text`, for a file that each working tree has for itself.
    pub fn own_text(&self, path: &str) -> Vec<u8> {
        read_below(&self.git_dir, path)
    }

    pub fn folds_case(&self) -> bool {
        self.config.is_true("core.ignorecase")
    }

    fn git(&self) -> Git<'static> {
        Git::in_repository(&self.git_dir)
    }
}

pub fn read_below(dir: &Path, path: &str) -> Vec<u8> {
    Root::open(dir).map(|mut root| root.read_text(path.as_bytes())).unwrap_or_default()
}
