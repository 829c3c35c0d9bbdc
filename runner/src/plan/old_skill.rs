//! Copies a skill out of Git's history, for `--baseline-rev`. The repository is not changed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use tempfile::TempDir;

#[derive(Debug, thiserror::Error)]
pub enum OldSkillError {
    #[error("Cannot run Git for --baseline-rev: {0}.")]
    Io(#[from] io::Error),
    #[error(
        "Cannot read {} at `{revision}`: {reason} Name a commit that has the skill, or compare with \
         no skill by --baseline.",
        skill.display()
    )]
    Missing { skill: PathBuf, revision: String, reason: String },
}

/// The copies, by the directory of today's skill. They are deleted on drop.
#[derive(Default)]
pub struct OldSkills(HashMap<PathBuf, TempDir>);

impl OldSkills {
    /// Returns a directory with the files that `skill` had at `revision`.
    pub fn check_out(&mut self, skill: &Path, revision: &str) -> Result<PathBuf, OldSkillError> {
        if let Some(copy) = self.0.get(skill) {
            return Ok(copy.path().join("skill"));
        }
        let missing = |reason: String| OldSkillError::Missing {
            skill: skill.into(),
            revision: revision.into(),
            reason,
        };
        let output = |git: &mut Command| {
            let output = git.stdin(Stdio::null()).output()?;
            let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
            match output.status.success() {
                true => Ok(text(&output.stdout)),
                false => Err(missing(format!("Git says \"{}\".", text(&output.stderr)))),
            }
        };
        let parse = |words: &[&str]| {
            output(Command::new("git").current_dir(skill).arg("rev-parse").args(words))
        };
        let repository = parse(&["--absolute-git-dir"])?;
        let commit = parse(&["--verify", "--end-of-options", &format!("{revision}^{{commit}}")])?;
        let tree = parse(&[&format!("{commit}:./")])?;

        // `git archive` would leave out the files that are marked `export-ignore`.
        let copy = tempfile::Builder::new().prefix("dynobox-skill-").tempdir()?;
        let files = copy.path().join("skill");
        fs::create_dir(&files)?;
        let mut git = Command::new("git");
        git.current_dir(&files).env("GIT_INDEX_FILE", copy.path().join("index"));
        git.args(["--git-dir", &repository, "--work-tree=.", "-c", "core.fsmonitor=false"]);
        output(git.args(["read-tree", "--reset", "-u", "--no-sparse-checkout", &tree]))?;
        if !files.join("SKILL.md").is_file() {
            return Err(missing("It has no SKILL.md there.".into()));
        }
        self.0.insert(skill.into(), copy);
        Ok(files)
    }
}
