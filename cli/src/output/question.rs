//! Asks the user questions on the terminal.

use std::io;

use rustix::termios::{QueueSelector, tcflush};

use super::note;
use super::streams::Stream;
use crate::error::{Error, Result};
use crate::interrupt::interruptible;

/// Returns the answer in lower case, or `None` at the end of input.
pub async fn ask(question: &str) -> Result<Option<String>> {
    // Keys that were typed before the question are discarded, so that they cannot answer it.
    let _ = tcflush(io::stdin(), QueueSelector::IFlush);
    let answer = interruptible(async {
        Stream::Stderr.write(question.as_bytes())?;
        let line = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose()).await;
        let line = line.map_err(io::Error::other).flatten();
        line.map_err(|cause| Error::io("Cannot read the answer", cause))
    });
    let answer = answer.await;
    if !matches!(answer, Ok(Some(_))) {
        note("");
    }
    Ok(answer?.map(|line| line.trim().to_lowercase()))
}

pub async fn confirm(question: &str) -> Result<bool> {
    Ok(matches!(ask(&format!("{question} [y/N] ")).await?.as_deref(), Some("y" | "yes")))
}
