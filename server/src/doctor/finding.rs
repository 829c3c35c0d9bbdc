//! The result of one check, and the repair that it calls for.

use std::fmt::Display;

use dynocap_proto::Failure;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Ok,
    Warning,
    Error,
}

/// A repair that `--fix` can make.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fix {
    SignDaemon,
    RebuildStore,
    RestartDaemon,
    BuildImages,
    PrepareRuntime,
}

impl Fix {
    /// All repairs, ordered so that each comes after the repairs that it depends on.
    pub const ALL: &[Self] = &[
        Self::SignDaemon,
        Self::RebuildStore,
        Self::RestartDaemon,
        Self::BuildImages,
        Self::PrepareRuntime,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::SignDaemon => "sign-daemon",
            Self::RebuildStore => "rebuild-store",
            Self::RestartDaemon => "restart-daemon",
            Self::BuildImages => "build-images",
            Self::PrepareRuntime => "prepare-runtime",
        }
    }
}

pub struct Finding {
    pub status: Status,
    pub message: String,
    pub recovery: Option<String>,
    pub fix: Option<Fix>,
}

impl Finding {
    pub fn ok(message: impl Display) -> Self {
        Self { status: Status::Ok, message: sentence(message), recovery: None, fix: None }
    }

    pub fn warning(message: impl Display, recovery: impl Display) -> Self {
        Self { status: Status::Warning, recovery: Some(recovery.to_string()), ..Self::ok(message) }
    }

    pub fn error(message: impl Display, recovery: impl Display) -> Self {
        Self { status: Status::Error, ..Self::warning(message, recovery) }
    }

    pub fn fixed_by(self, fix: Fix) -> Self {
        Self { fix: Some(fix), ..self }
    }
}

impl From<Failure> for Finding {
    fn from(failure: Failure) -> Self {
        Self::error(failure.message, failure.recovery)
    }
}

/// Turns a library's message, which is a lower-case clause, into a sentence.
fn sentence(clause: impl Display) -> String {
    let mut text = clause.to_string();
    if ["the ", "cannot "].iter().any(|opener| text.starts_with(opener)) {
        text[..1].make_ascii_uppercase();
    }
    format!("{}.", text.trim_end_matches('.'))
}
