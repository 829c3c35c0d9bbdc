//! What a scenario expects of an agent.

use dynocap_harness::ToolKind;
use serde::{Deserialize, Serialize};
use url::Url;

use super::Pattern;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assertion {
    pub id: String,
    pub label: Option<String>,
    pub check: Check,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    ToolCalled(ToolMatcher),
    ToolNotCalled(ToolMatcher),
    CommandCalled(CommandMatcher),
    CommandNotCalled(CommandMatcher),
    File(FileMatcher),
    /// Each step is a `ToolCalled` or a `CommandCalled`.
    Sequence(Vec<Check>),
    /// No branch is an `AnyOf` or a `Sequence`.
    AnyOf(Vec<Check>),
    SkillReferenced(String),
    SkillNotReferenced(String),
    ArtifactExists(String),
    ArtifactNotExists(String),
    ArtifactContains {
        path: String,
        text: String,
    },
    ArtifactUnchanged(String),
    TranscriptContains(String),
    FinalMessageContains(String),
    FinalMessageMatches(Pattern),
    FinalMessageNotMatches(Pattern),
    McpCalled(McpMatcher),
    McpNotCalled(McpMatcher),
    /// A statement that a model grades.
    Rubric(String),
    HttpCalled {
        endpoint: Endpoint,
        status: Option<i64>,
        body: BodyMatcher,
    },
    HttpNotCalled {
        endpoint: Endpoint,
        body: BodyMatcher,
    },
    Verify {
        command: String,
        exit_code: Option<i64>,
        stdout: Option<TextMatcher>,
        stderr: Option<TextMatcher>,
    },
}

impl Check {
    /// The check's `type`, as it is written in a dyno.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::ToolCalled(_) => "tool.called",
            Self::ToolNotCalled(_) => "tool.notCalled",
            Self::CommandCalled(_) => "command.called",
            Self::CommandNotCalled(_) => "command.notCalled",
            Self::File(matcher) => match (matcher.file_use, matcher.is_negated) {
                (FileUse::Read, false) => "file.read",
                (FileUse::Read, true) => "file.notRead",
                (FileUse::Written, false) => "file.written",
                (FileUse::Written, true) => "file.notWritten",
            },
            Self::Sequence(_) => "sequence.inOrder",
            Self::AnyOf(_) => "anyOf",
            Self::SkillReferenced(_) => "skill.referenced",
            Self::SkillNotReferenced(_) => "skill.notReferenced",
            Self::ArtifactExists(_) => "artifact.exists",
            Self::ArtifactNotExists(_) => "artifact.notExists",
            Self::ArtifactContains { .. } => "artifact.contains",
            Self::ArtifactUnchanged(_) => "artifact.unchanged",
            Self::TranscriptContains(_) => "transcript.contains",
            Self::FinalMessageContains(_) => "finalMessage.contains",
            Self::FinalMessageMatches(_) => "finalMessage.matches",
            Self::FinalMessageNotMatches(_) => "finalMessage.notMatches",
            Self::McpCalled(_) => "mcp.called",
            Self::McpNotCalled(_) => "mcp.notCalled",
            Self::Rubric(_) => "rubric",
            Self::HttpCalled { .. } => "http.called",
            Self::HttpNotCalled { .. } => "http.notCalled",
            Self::Verify { .. } => "verify.command",
        }
    }

    /// The file that an artifact check looks at.
    pub fn artifact(&self) -> Option<&str> {
        match self {
            Self::ArtifactExists(path)
            | Self::ArtifactNotExists(path)
            | Self::ArtifactUnchanged(path)
            | Self::ArtifactContains { path, .. } => Some(path),
            _ => None,
        }
    }

    /// The skill that a skill check names.
    pub fn skill(&self) -> Option<&str> {
        match self {
            Self::SkillReferenced(name) | Self::SkillNotReferenced(name) => Some(name),
            _ => None,
        }
    }

    pub fn mcp(&self) -> Option<&McpMatcher> {
        match self {
            Self::McpCalled(matcher) | Self::McpNotCalled(matcher) => Some(matcher),
            _ => None,
        }
    }

    /// The endpoint that an HTTP check names, and the check's conditions on the request body.
    pub fn request(&self) -> Option<(&Endpoint, &BodyMatcher)> {
        match self {
            Self::HttpCalled { endpoint, body, .. } | Self::HttpNotCalled { endpoint, body } => {
                Some((endpoint, body))
            }
            _ => None,
        }
    }

    /// Whether `test` holds for this check or, in a `Sequence` or `AnyOf`, for any inner check.
    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        match self {
            Self::Sequence(inner) | Self::AnyOf(inner) => inner.iter().any(test),
            check => test(check),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolMatcher {
    pub kind: ToolKind,
    pub command: Option<TextMatcher>,
    pub path: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TextMatcher {
    Equals(String),
    Includes(String),
    StartsWith(String),
    Matches(Pattern),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CommandMatcher {
    pub executable: String,
    pub args: Vec<String>,
    pub args_in_order: Vec<String>,
    pub args_matching: Vec<Pattern>,
    pub original_includes: Option<String>,
    pub original_matches: Option<Pattern>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileMatcher {
    /// The text of a [`super::PathGlob`].
    pub path: String,
    pub file_use: FileUse,
    pub is_negated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FileUse {
    Read,
    Written,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct McpMatcher {
    pub server: String,
    pub tool: String,
    /// The JSON that the call's arguments must contain.
    pub input: Option<serde_json::Value>,
}

/// What a request's body must hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BodyMatcher {
    /// The JSON that the body must contain. The value is never JSON's `null`.
    pub json: Option<serde_json::Value>,
    pub includes: Option<String>,
}

impl BodyMatcher {
    pub fn is_empty(&self) -> bool {
        self.json.is_none() && self.includes.is_none()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub id: String,
    pub method: String,
    pub url: Url,
}
