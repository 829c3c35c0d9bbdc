//! What is kept of a skill, to recognise its text in a transcript.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skill {
    /// The path of the `SKILL.md`.
    pub path: String,
    /// The `name` in the front matter.
    pub name: Option<String>,
    /// The first lines after the front matter that are not blank and that no other skill has.
    pub opening: Vec<String>,
    /// Whether the front matter starts at the file's first byte and has a `description`. Codex
    /// ignores any other skill.
    pub has_plain_header: bool,
}

impl Skill {
    /// The name of the skill's directory.
    pub fn directory(&self) -> &str {
        self.path.rsplit('/').nth(1).unwrap_or_default()
    }

    pub fn is_called(&self, name: &str) -> bool {
        let mut names = self.name.as_deref().into_iter().chain([self.directory()]);
        names.any(|own| own.to_lowercase() == name.to_lowercase())
    }
}
