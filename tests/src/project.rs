//! A project on the host, to import and to apply patches to.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::{Cmd, TestEnv};

/// A project directory. The methods take paths relative to that directory.
pub struct Project<'a> {
    env: &'a TestEnv,
    path: PathBuf,
}

impl TestEnv {
    /// Makes a Git repository below the root, with these files in its one commit.
    pub fn project(&self, name: &str, files: &[(&str, &str)]) -> Project<'_> {
        let project = self.directory(name, files);
        project.git(["init", "-q"]);
        project.commit("Begin");
        project
    }

    /// Makes a plain directory below the root, with these files.
    pub fn directory(&self, name: &str, files: &[(&str, &str)]) -> Project<'_> {
        let project = Project::new(self, self.root().join(name));
        files.iter().for_each(|(path, content)| project.write(path, content));
        project
    }
}

impl<'a> Project<'a> {
    fn new(env: &'a TestEnv, path: PathBuf) -> Self {
        fs::create_dir_all(&path).unwrap();
        Self { env, path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        fs::write(self.make_parent(path.as_ref()), content).unwrap();
    }

    pub fn write_executable(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        self.write(&path, content);
        fs::set_permissions(self.path.join(path), Permissions::from_mode(0o755)).unwrap();
    }

    pub fn symlink(&self, path: impl AsRef<Path>, target: impl AsRef<Path>) {
        symlink(target, self.make_parent(path.as_ref())).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path.join(path)).unwrap()
    }

    /// Commits everything that Git does not ignore.
    #[track_caller]
    pub fn commit(&self, message: &str) {
        self.git(["add", "-A"]);
        self.git(["commit", "-q", "--allow-empty", "-m", message]);
    }

    /// Runs Git in the project, and returns its stdout. The command must succeed.
    #[track_caller]
    pub fn git(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
        self.env.command("git").args(args).dir(&self.path).ok().stdout()
    }

    /// Runs a script in the project on the host, with `sh -e`, and returns its stdout. The script
    /// must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.env.command("/bin/sh").args(["-ec", script]).dir(&self.path).ok().stdout()
    }

    /// Builds a `dynocap` command that runs in the project.
    pub fn dynocap(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cmd {
        self.env.dynocap(args).dir(&self.path)
    }

    /// Builds a `dynobox` command that runs in the project.
    pub fn dynobox(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cmd {
        self.env.dynobox(args).dir(&self.path)
    }

    fn make_parent(&self, path: &Path) -> PathBuf {
        let path = self.path.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }
}
