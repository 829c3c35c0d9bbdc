//! What Git says about the working directory.

use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use super::schema::{Git, Repository, Text};

const TIME_LIMIT: Duration = Duration::from_secs(10);

/// Returns `None` outside a worktree, or if Git is not installed.
pub async fn describe() -> Option<Git> {
    git("rev-parse --is-inside-work-tree").await.filter(|answer| answer == "true")?;
    Some(Git {
        commit: text("rev-parse --verify HEAD").await,
        branch: text("symbolic-ref --short HEAD").await,
        user_name: text("config user.name").await,
        user_email: text("config user.email").await,
        repository: git("remote get-url origin").await.and_then(|it| Repository::of_remote(&it)),
        dirty: git("status --porcelain").await.map(|changes| !changes.is_empty()),
    })
}

async fn text<const MAX: usize>(arguments: &str) -> Option<Text<MAX>> {
    Text::some(&git(arguments).await?)
}

async fn git(arguments: &str) -> Option<String> {
    let mut command = Command::new("git");
    command.args(["--no-optional-locks", "-c", "core.fsmonitor=false"]).args(arguments.split(' '));
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(TIME_LIMIT, output).await.ok()?.ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}
