//! Staging: a dyno that lives in a skill's directory gets that skill in its work directory.
//!
//! In a dyno, staging is four setup commands, because scripts can see and re-export them. The
//! planner recognises the two that copy, and brings the skill's other files along.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::discover::is_dyno_name;
use crate::archive::{Member, walk};
use crate::text::shell_quote;

const ROOTS: [&str; 2] = [".agents", ".claude"];

/// A skill's directory, and where it goes in the work directory.
pub struct Staging {
    skill: PathBuf,
    into: String,
}

impl Staging {
    /// The staging that `command` stands for, if it is one of the copies in [`commands`].
    pub fn of(command: &str) -> Option<Self> {
        let words = shlex::split(command).filter(|words| words.len() == 3)?;
        let skill = Path::new(&words[1]).parent().filter(|path| path.is_absolute())?;
        Self::all(skill)
            .into_iter()
            .find(|staging| staging.copy_command() == command)
            .filter(|_| skill.join("SKILL.md").exists())
    }

    /// The files to stage, given the real paths of the dynos that were `loaded`.
    /// A link to a file brings that file, as `cp` would.
    pub fn members(&self, loaded: &HashSet<PathBuf>) -> io::Result<Vec<Member>> {
        let mut members =
            walk(&self.skill.canonicalize()?, self.into.as_ref(), &|path| is_staged(path, loaded))?;
        for member in members.iter_mut().filter(|member| member.source.is_file()) {
            member.source = member.source.canonicalize()?;
        }
        Ok(members)
    }

    /// Whether `command` is one of those in [`commands`], which need nothing of the project.
    pub fn is_part(command: &str) -> bool {
        let words = shlex::split(command).unwrap_or_default();
        let makes_root =
            |into: &str| ROOTS.iter().any(|root| into.starts_with(&format!("{root}/skills/")));
        Self::of(command).is_some()
            || matches!(&words[..], [mkdir, _, into] if mkdir == "mkdir" && makes_root(into))
    }

    /// One for each root, the skill's own first. None if `directory` is not a skill's.
    fn all(directory: &Path) -> Vec<Self> {
        let names: Vec<_> = directory.iter().rev().take(3).map(|n| n.to_string_lossy()).collect();
        let [name, skills, own] = names.as_slice() else { return Vec::new() };
        if skills != "skills" || !ROOTS.contains(&&**own) {
            return Vec::new();
        }
        let mut roots = ROOTS;
        roots.sort_by_key(|root| root != own);
        let staging =
            |root| Self { skill: directory.into(), into: format!("{root}/skills/{name}") };
        roots.map(staging).into()
    }

    fn copy_command(&self) -> String {
        let from = shell_quote(&self.skill.join("SKILL.md").to_string_lossy());
        format!("cp {from} {}", shell_quote(&format!("{}/SKILL.md", self.into)))
    }
}

/// The setup commands that stage the skill around `dyno`. `defineDyno` writes the same ones.
pub fn commands(dyno: &Path) -> Vec<String> {
    let nearest = dyno.ancestors().skip(1).map(Staging::all).find(|all| !all.is_empty());
    (nearest.into_iter().flatten())
        .filter(|staging| staging.skill.join("SKILL.md").is_file())
        .flat_map(|staging| {
            [format!("mkdir -p {}", shell_quote(&staging.into)), staging.copy_command()]
        })
        .collect()
}

/// Whether an entry of a skill is staged. The agent must not find its own test, so dynos stay
/// behind, and so do their fixtures and any directory that holds a dyno, with its helpers.
fn is_staged(path: &Path, loaded: &HashSet<PathBuf>) -> bool {
    let is_dyno =
        |path: &Path| is_dyno_name(path.file_name().unwrap_or_default()) || loaded.contains(path);
    let is_fixtures = path.ends_with("fixtures")
        && entries(&path.with_file_name("")).iter().any(|beside| is_dyno(beside));
    let mut pending = vec![path.to_owned()];
    while let Some(next) = pending.pop() {
        if is_dyno(&next) {
            return false;
        }
        if !next.is_symlink() && !next.ends_with("node_modules") {
            pending.extend(entries(&next));
        }
    }
    !is_fixtures && !path.ends_with(".git")
}

/// None for what is not a directory.
fn entries(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
