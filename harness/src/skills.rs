//! How each harness finds skills, and how a prompt can make it load one.

use crate::HarnessId;

/// The directories, from the home, in which harnesses find a user's own skills.
pub const USER_DIRECTORIES: &[&str] = &[
    ".agents/skills",
    ".claude/skills",
    ".codex/skills",
    ".config/opencode/skills",
    ".pi/agent/skills",
];

/// A word of a prompt that may make the harness load a skill, with no event in the transcript.
pub enum Mention<'a> {
    /// `/word` at the start. Claude Code loads the skill if its first event lists the skill.
    Command(&'a str),
    /// `$word` anywhere. Codex loads the skill with exactly that `name`, if the `roots` have only one.
    Name { word: &'a str, roots: &'static [&'static str] },
    /// `@path` anywhere. Claude Code attaches the file.
    File(&'a str),
    /// `/word` at the start, for a harness that has never been run with such a prompt.
    Unverified(&'a str),
}

impl HarnessId {
    /// The option that names a skill's directory, for a harness that ignores a project's skills
    /// unless it runs in dangerous mode.
    pub fn skill_option(self) -> Option<&'static str> {
        (self == Self::Pi).then_some("--skill")
    }

    pub fn skill_mentions(self, prompt: &str) -> Vec<Mention<'_>> {
        let command = prompt.strip_prefix('/').and_then(|it| it.split(char::is_whitespace).next());
        match self {
            Self::ClaudeCode => {
                let paths = prompt.split_whitespace().filter_map(|word| word.strip_prefix('@'));
                command.map(Mention::Command).into_iter().chain(paths.map(Mention::File)).collect()
            }
            Self::Codex => {
                let is_end = |c: char| !c.is_ascii_alphanumeric() && !"_-:".contains(c);
                let words = prompt.split('$').skip(1).filter_map(|rest| rest.split(is_end).next());
                words.map(|word| Mention::Name { word, roots: &[".agents", ".codex"] }).collect()
            }
            // OpenCode expands nothing. Pi expands `/skill:name`, and reports the skill's text.
            Self::Opencode | Self::Pi => Vec::new(),
            Self::Cursor | Self::Antigravity => Vec::from_iter(command.map(Mention::Unverified)),
        }
    }
}
