//! Source directories that scripts build, and the workspace that a guest would get from each.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use bstr::{BString, ByteSlice};
use dynocap_workspace::import::{History, ImportOptions, Imported, Selection};
use tempfile::TempDir;

/// Two commits on `main`.
pub const REPOSITORY: &str = "
    mkdir -p src/deep docs; echo one > README; echo lib > src/lib; echo deep > src/deep/file
    echo docs > docs/page; git add .; git commit -qm one; echo two >> README; git commit -qam two
";
/// A staged change, an unstaged one, a deletion, a rename, an intent to add and an untracked file.
pub const EDITS: &str = "
    echo staged >> README; git add README; echo unstaged >> README; rm src/deep/file
    git mv src/lib src/moved; echo intended > src/intended; git add -N src/intended; echo new > src/new
";
pub const STATUS: &str = "git --no-optional-locks status --porcelain --branch -uall";

pub struct Source {
    pub root: TempDir,
    pub dir: PathBuf,
}

pub struct Guest {
    pub imported: Imported,
    dir: TempDir,
}

/// Runs a script that must succeed, and returns its output.
pub fn sh(dir: &Path, script: &str) -> BString {
    let output = Command::new("sh")
        .args(["-ec", script])
        .current_dir(dir)
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .envs(["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"].map(|name| (name, "Test")))
        .envs(["GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"].map(|name| (name, "test@localhost")))
        .env("GIT_CONFIG_PARAMETERS", "'init.defaultBranch=main' 'protocol.file.allow=always'")
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}\n{}", output.stderr.as_bstr());
    output.stdout.into()
}

pub fn with_history(history: History) -> ImportOptions {
    ImportOptions { history, ..ImportOptions::default() }
}

impl Source {
    /// Runs the scripts in `<root>/project`.
    pub fn new(scripts: &[&str]) -> Self {
        let root = TempDir::new().unwrap();
        let dir = root.path().join("project");
        fs::create_dir(&dir).unwrap();
        sh(&dir, &scripts.join("\n"));
        Self { root, dir }
    }

    pub fn at(self, relative: &str) -> Self {
        Self { dir: self.dir.join(relative), ..self }
    }

    pub fn sh(&self, script: &str) -> BString {
        sh(&self.dir, script)
    }

    pub fn import(&self) -> Guest {
        self.import_with(&ImportOptions::default())
    }

    /// Imports the source, and checks that no file in or around the source was modified.
    pub fn import_with(&self, options: &ImportOptions) -> Guest {
        let before = stamps(self.root.path());
        let guest = Guest::of(Selection::of(&self.dir, options).unwrap());
        assert_eq!(stamps(self.root.path()), before);
        guest
    }

    /// Checks that the guest's repository is sound, looks like the host's, and takes a commit.
    pub fn import_alike(&self) -> Guest {
        let guest = self.import();
        let look = format!("{STATUS}; git ls-files --stage -v; git for-each-ref");
        assert_eq!(guest.sh(&look), self.sh(&look));
        assert_eq!(guest.sh("git fsck --unreachable 2>/dev/null"), "");
        guest.sh("echo x > committed; git add -A; git commit -qm guest; git fsck");
        guest
    }
}

impl Guest {
    pub fn of(selection: Selection) -> Self {
        let dir = TempDir::new().unwrap();
        let (layer, scratch) = (dir.path().join("layer"), dir.path().join("scratch"));
        let imported = selection.write(&layer, &scratch, &|| false).unwrap();
        assert_eq!(fs::read_dir(scratch).into_iter().flatten().count(), 0);
        imported.layer.unpack(&dir.path().join("workspace")).unwrap();
        Self { imported, dir }
    }

    pub fn sh(&self, script: &str) -> BString {
        sh(&self.dir.path().join("workspace"), script)
    }

    /// The files and links outside `.git`, sorted.
    pub fn files(&self) -> Vec<BString> {
        let entries = self.imported.layer.descendants(b"").map(Result::unwrap);
        let leaves = entries.filter(|entry| entry.kind != dynocap_layer::EntryKind::Dir);
        let mut paths: Vec<_> = leaves.map(|entry| entry.path).collect();
        paths.retain(|path| !path.starts_with(b".git/"));
        paths.sort();
        paths
    }

    /// Whether `text` is in any Git object, or anywhere in the layer's raw bytes.
    pub fn holds(&self, text: &str) -> bool {
        let objects = self.sh("! test -d .git || git cat-file --batch-all-objects --batch");
        objects.contains_str(text)
            || fs::read(self.imported.layer.path()).unwrap().contains_str(text)
    }

    pub fn warnings(&self) -> String {
        self.imported.warnings.join("\n")
    }
}

fn stamps(root: &Path) -> Vec<(PathBuf, i64, i64)> {
    let (mut stamps, mut pending) = (Vec::new(), vec![root.to_owned()]);
    while let Some(path) = pending.pop() {
        let stat = fs::symlink_metadata(&path).unwrap();
        if stat.is_dir() {
            pending.extend(fs::read_dir(&path).into_iter().flatten().map(|e| e.unwrap().path()));
        }
        stamps.push((path, stat.ctime(), stat.ctime_nsec()));
    }
    stamps
}
