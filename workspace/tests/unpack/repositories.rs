//! Unpacks repositories that real Git made, and runs real Git in the unpacked trees.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use dynocap_workspace::unpack::{LeftOut, Options, UnpackError, unpack};
use tempfile::TempDir;

use crate::any_archive::walk;

/// `arm DIR` makes `git status` run a command, which leaves a file named `ran`.
const FUNCTIONS: &str = r#"
    arm() { git config -f "$1/config" core.fsmonitor "touch $HOME/ran #"; }
    repository() { git init -q "$1"; echo one > "$1/file"; git -C "$1" add file; git -C "$1" commit -qm first; }
    unbare() { git config -f "$1/config" core.bare false; git config -f "$1/config" core.worktree "$HOME"; }
"#;

struct Sender {
    home: TempDir,
}

impl Sender {
    fn new(script: &str) -> Self {
        let sender = Self { home: tempfile::tempdir().unwrap() };
        sender.sh("", &format!("{FUNCTIONS} mkdir work; cd work; {script}"));
        sender
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn run(&self, directory: &Path, script: &str) -> Output {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(directory).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.home.path());
        command.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_CEILING_DIRECTORIES", self.home.path());
        for role in ["AUTHOR", "COMMITTER"] {
            command.env(format!("GIT_{role}_NAME"), "a").env(format!("GIT_{role}_EMAIL"), "a@b");
        }
        command.output().unwrap()
    }

    #[track_caller]
    fn sh(&self, directory: &str, script: &str) -> String {
        let output = self.run(&self.path(directory), script);
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn send(&self, from: &str, to: &str, options: Options) -> Result<LeftOut, UnpackError> {
        let mut tar = tar::Builder::new(Vec::new());
        tar.follow_symlinks(false);
        tar.sparse(false);
        tar.append_dir_all(".", self.path(from)).unwrap();
        unpack(&tar.into_inner().unwrap()[..], &self.path(to), options)
    }

    /// Whether `git status` or `git commit`, in any directory of a tree, runs the sender's command.
    fn runs_code(&self, tree: &str) -> bool {
        let is_git_data = |path: &Path| path.parent().unwrap().ends_with("objects");
        for path in walk(&self.path(tree)).iter().filter(|p| p.is_dir() && !is_git_data(p)) {
            self.run(path, "git status || true; git commit --allow-empty -m second");
        }
        fs::remove_file(self.path("ran")).is_ok()
    }
}

#[test]
fn git_runs_nothing_of_the_senders_in_any_directory() {
    for script in [
        "repository .; arm .git",
        "repository .; printf '#!/bin/sh\ntouch ~/ran' > .git/hooks/pre-commit; chmod +x .git/hooks/*",
        "repository .; mkdir more; arm more; git config include.path ../more/config",
        "repository .; git config extensions.worktreeConfig true; arm .; mv config .git/config.worktree",
        "repository .; git config filter.x.clean 'touch ~/ran'; echo '* filter=x' > .gitattributes; echo two > file",
        "repository deep/inner; arm deep/inner/.git",
        "repository .; mv .git store; arm store; echo 'gitdir: store' > .git",
        "repository .; mv .git store; arm store; ln -s store .git",
        "repository .; repository sub; git submodule -q add ./sub; git submodule -q absorbgitdirs; arm .git/modules/sub",
        "git init -q --bare bare; unbare bare; arm bare",
        "git init -q --bare .; unbare .; arm .",
        "git init -q --bare store; arm store; mkdir -p a/.git; mv store/HEAD a/.git; echo ../../store > a/.git/commondir",
        "repository .; git init -q --bare .git/refs/x; unbare .git/refs/x; arm .git/refs/x",
    ] {
        let sender = Sender::new(script);
        sender.send("work", "job", Options::WORK_DIRECTORY).unwrap();
        sender.send("work", "copy", Options::COPY).unwrap();
        assert!(!sender.runs_code("job") && !sender.runs_code("copy"), "{script}");
        assert!(sender.runs_code("work"), "the original is harmless: {script}");
    }
}

#[test]
fn a_work_directory_keeps_its_history_its_changes_and_its_bare_repositories() {
    let sender = Sender::new(
        "repository .; git clone -q --bare . remote.git; git remote add origin https://git.test/a
        echo stashed > file; git stash -q; echo two > file; touch staged; git add staged; arm .git",
    );
    sender.send("work", "job", Options::WORK_DIRECTORY).unwrap();
    let look =
        "git status -s; git diff; git log; git stash list; git remote -v; git -C remote.git log";
    let arrived = sender.sh("job", look);
    assert!(!sender.path("ran").exists());
    assert_eq!(arrived, sender.sh("work", look));
}

#[test]
fn a_work_directory_loses_what_would_fetch_or_write_elsewhere() {
    let sender = Sender::new(
        "repository .; git remote add origin https://git.test/a; git config remote.origin.promisor true
        mkdir .hg zz; touch .hg/hgrc zz/escaped; git add zz; repository broken; echo [ > broken/.git/config",
    );
    let index = sender.path("work/.git/index");
    let climbing = bstr::ByteSlice::replace(&fs::read(&index).unwrap()[..], "zz/esc", "../esc");
    fs::write(&index, climbing).unwrap();
    assert_eq!(sender.sh("work", "git ls-files | grep escaped"), "../escaped\n");

    sender.send("work", "job", Options::WORK_DIRECTORY).unwrap();
    assert_eq!(sender.sh("job", "git ls-files; git -C broken log --format=%s"), "first\n");
    assert!(!sender.sh("job", "cat .git/config").contains("promisor"));
    assert!(!sender.path("job/.hg").exists());
}

#[test]
fn a_copy_never_writes_in_a_repository_that_is_there() {
    let sender = Sender::new(
        "mkdir mirror; arm mirror; cd ..; repository mine; git clone -q --bare mine mine/mirror",
    );
    let settings = || sender.sh("mine", "cat .git/config mirror/config mirror/HEAD");
    let before = settings();
    for (from, to) in [
        ("work", "mine"),
        ("work/mirror", "mine/mirror"),
        ("work/mirror", "mine/.git"),
        ("work/mirror", ".git"),
    ] {
        let outcome = sender.send(from, to, Options::COPY);
        assert!(matches!(outcome, Err(UnpackError::IntoRepository(_))), "{to}: {outcome:?}");
    }
    assert_eq!(settings(), before);
}

#[test]
fn two_copies_do_not_add_up_to_a_repository() {
    let sender = Sender::new("git init -q --bare a; unbare a; arm a; mkdir b; mv a/refs b");
    assert_eq!(sender.send("work/a", "copy", Options::COPY).unwrap().bare_heads, 0);
    assert_eq!(sender.send("work/b", "copy", Options::COPY).unwrap().bare_heads, 1);
    assert!(!sender.runs_code("copy"));
}

#[test]
fn an_upload_keeps_a_bare_repository_whole() {
    let sender = Sender::new("git init -q --bare fixture.git; arm fixture.git");
    sender.send("work", "upload", Options::UPLOAD).unwrap();
    sender.sh("", "diff -r work upload");
}
