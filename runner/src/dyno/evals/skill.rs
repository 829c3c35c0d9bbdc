//! Finds the skill that an eval file is about.

use std::path::{Path, PathBuf};

use crate::dyno::document::{Field, Problem};
use crate::dyno::load::read_source;
use crate::dyno::skill::entries;
use crate::dyno::split_front_matter;

/// Where a plugin or a project lists its skills.
const LISTS: &[&str] = &["skills", ".agents/skills", ".claude/skills", "."];

pub struct Skill {
    pub directory: PathBuf,
    /// The `name` in the front matter, or else the directory's name.
    pub name: String,
}

impl Skill {
    /// Looks in each directory from the `file`'s up to `root`, first for a `SKILL.md` and then for a
    /// list of skills.
    pub fn find(
        document: &Field,
        file: &Path,
        root: &Path,
        warnings: &mut Vec<Problem>,
    ) -> Result<Self, Problem> {
        let field = document.get("skill_name");
        let wanted = field.as_ref().and_then(|name| name.trimmed().ok());
        let field = field.unwrap_or(document.clone());
        let is_inside = |path: &Path| path.canonicalize().is_ok_and(|it| it.starts_with(root));
        // Outside a repository, the root may be `evals/` itself, whose parent is still searched.
        let above = file.ancestors().skip(1).enumerate();
        for (_, directory) in above.take_while(|(level, path)| *level < 2 || is_inside(path)) {
            if let Some(skill) = Self::at(directory) {
                let other = wanted.filter(|name| !skill.is_called(name));
                warnings.extend(other.map(|name| {
                    field.problem(format!("is `{name}`, but the skill here is `{}`", skill.name))
                }));
                return Ok(skill);
            }
            let lists = LISTS.iter().map(|list| Self::listed_in(&directory.join(list)));
            let Some(mut listed) = lists.into_iter().find(|it| !it.is_empty()) else { continue };
            let own_directory = file.parent().and_then(Path::file_name).unwrap_or_default();
            let name = wanted.clone().unwrap_or(own_directory.to_string_lossy().into());
            let named = listed.iter().position(|skill| skill.is_called(&name));
            if let Some(index) = named.or((wanted.is_none() && listed.len() == 1).then_some(0)) {
                return Ok(listed.swap_remove(index));
            }
            let names = Vec::from_iter(listed.iter().map(|skill| &*skill.name)).join(", ");
            return Err(
                field.problem(format!("`skill_name` must name one of these skills: {names}"))
            );
        }
        Err(document.problem(
            "belongs to no skill; put it in `evals/` beside a SKILL.md, or beside `skills/NAME/`",
        ))
    }

    fn at(directory: &Path) -> Option<Self> {
        let text = read_source(&directory.join("SKILL.md")).ok()?;
        let own_name = directory.file_name().unwrap_or_default().to_string_lossy();
        let name = split_front_matter(&text).0.unwrap_or(&own_name).to_owned();
        Some(Self { directory: directory.components().collect(), name })
    }

    fn listed_in(directory: &Path) -> Vec<Self> {
        let mut paths = entries(directory);
        paths.sort();
        paths.iter().filter_map(|path| Self::at(path)).collect()
    }

    fn is_called(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name) || self.directory.ends_with(name)
    }
}
