//! Calls to a guest agent, which may stall or lie: each has a deadline, and its text is tamed.

use std::time::Duration;

use bytes::Bytes;
use dynocap_proto::guest::agent_service_client::AgentServiceClient;
use dynocap_proto::guest::{
    ExecRequest, ExecStart, FreezeRequest, PingRequest, exec_request, exec_response,
};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tonic::transport::Channel;
use tonic::{Code, Status};

pub type Agent = AgentServiceClient<Channel>;

/// How long an agent may stay silent when it owes an answer.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// How much of a guest's own words an error repeats.
const QUOTED_BYTES: usize = 2048;
/// Ids below this are the indexes of users' commands.
const SCRIPT_ID: u64 = 1 << 32;

#[derive(Clone, Debug, thiserror::Error)]
pub enum GuestError {
    #[error("did not answer in time")]
    Unresponsive,
    #[error("was still at work after {0} seconds")]
    TimedOut(u64),
    #[error("stopped answering")]
    Lost,
    #[error("stopped: {0}")]
    Ended(String),
    #[error("sent more than the limit of {0} bytes")]
    TooMuchOutput(u64),
    #[error("reported: {message}")]
    Reported { code: Code, message: String },
}

impl From<Status> for GuestError {
    fn from(status: Status) -> Self {
        // A status that came over the wire has no local cause.
        if std::error::Error::source(&status).is_some() {
            tracing::debug!(?status, "lost a guest");
            return Self::Lost;
        }
        Self::Reported { code: status.code(), message: quote(status.message().as_bytes()) }
    }
}

/// A guest's text, cut short and without control characters.
pub fn quote(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(&text[..text.len().min(QUOTED_BYTES)]);
    text.trim().replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

/// Waits for one answer from an agent.
pub async fn with_timeout<T>(
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, GuestError> {
    Ok(tokio::time::timeout(RESPONSE_TIMEOUT, call)
        .await
        .map_err(|_| GuestError::Unresponsive)??)
}

/// Tells a hung guest from a script that is merely quiet.
async fn until_unresponsive(mut agent: Agent) -> GuestError {
    loop {
        tokio::time::sleep(PING_INTERVAL).await;
        if let Err(error) = with_timeout(agent.ping(PingRequest {})).await {
            return error;
        }
    }
}

/// Holds the guest's files still until the returned value is dropped.
pub async fn freeze(mut agent: Agent, request: FreezeRequest) -> Result<impl Send, GuestError> {
    let mut call = with_timeout(agent.freeze(request)).await?.into_inner();
    with_timeout(call.message()).await?.ok_or(GuestError::Lost)?;
    Ok(call)
}

/// A shell script of the daemon's own, run as the unprivileged user and kept out of the logs.
pub struct Script {
    pub text: String,
    pub cwd: &'static str,
    pub env: Vec<Bytes>,
    pub stdin: Bytes,
    pub deadline: Duration,
    pub max_stdout_bytes: u64,
}

pub struct ScriptEnd {
    pub code: i32,
    pub stderr: String,
}

impl Script {
    /// The outer error is the host's failure to write `stdout`.
    pub async fn run(
        self,
        agent: Agent,
        stdout: &mut (impl AsyncWrite + Unpin),
    ) -> std::io::Result<Result<ScriptEnd, GuestError>> {
        let deadline = self.deadline;
        tokio::select! {
            ended = self.relay(agent.clone(), stdout) => ended,
            error = until_unresponsive(agent) => Ok(Err(error)),
            () = tokio::time::sleep(deadline) => Ok(Err(GuestError::TimedOut(deadline.as_secs()))),
        }
    }

    async fn relay(
        self,
        mut agent: Agent,
        stdout: &mut (impl AsyncWrite + Unpin),
    ) -> std::io::Result<Result<ScriptEnd, GuestError>> {
        let start = ExecStart {
            id: SCRIPT_ID + u64::from(rand::random::<u32>()),
            argv: vec!["/bin/sh".into(), "-c".into(), self.text.into()],
            cwd: self.cwd.into(),
            env: self.env,
            ..ExecStart::default()
        };
        let stdin = self.stdin.chunks(1 << 16).map(|chunk| self.stdin.slice_ref(chunk));
        let input: Vec<_> = std::iter::once(exec_request::Input::Start(start))
            .chain(stdin.map(exec_request::Input::Stdin))
            .map(|input| ExecRequest { input: Some(input) })
            .collect();
        let mut events = match with_timeout(agent.exec(tokio_stream::iter(input))).await {
            Ok(response) => response.into_inner(),
            Err(error) => return Ok(Err(error)),
        };
        let (mut written, mut stderr) = (0, Vec::new());
        loop {
            let event = match events.message().await {
                Ok(Some(response)) => response.event,
                Ok(None) => return Ok(Err(GuestError::Lost)),
                Err(status) => return Ok(Err(status.into())),
            };
            match event {
                Some(exec_response::Event::Stdout(data)) => {
                    written += data.len() as u64;
                    if written > self.max_stdout_bytes {
                        return Ok(Err(GuestError::TooMuchOutput(self.max_stdout_bytes)));
                    }
                    stdout.write_all(&data).await?;
                }
                Some(exec_response::Event::Stderr(data)) if stderr.len() < QUOTED_BYTES => {
                    stderr.extend_from_slice(&data);
                }
                Some(exec_response::Event::Exit(exit)) => {
                    stdout.flush().await?;
                    return Ok(Ok(ScriptEnd { code: exit.code, stderr: quote(&stderr) }));
                }
                _ => {}
            }
        }
    }
}

/// A command's environment before the caller's own variables.
pub fn environment(runtime: &[String], root: bool) -> Vec<Bytes> {
    // Without this, Git refuses to work for root in a repository that belongs to `dev`.
    const TRUST_PROJECT: &str = "GIT_CONFIG_PARAMETERS='safe.directory=/workspace'";
    let account: &[&str] = if root {
        &["HOME=/root", "USER=root", "LOGNAME=root", TRUST_PROJECT]
    } else {
        &["HOME=/home/dev", "USER=dev", "LOGNAME=dev"]
    };
    let account = account.iter().copied().map(Bytes::from);
    runtime.iter().cloned().map(Bytes::from).chain(account).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_has_no_control_characters() {
        assert_eq!(quote(b"a\x1b[2J\rb\nc\n"), "a\u{fffd}[2J\u{fffd}b\nc");
        assert_eq!(quote(&[b'x'; 10_000]).len(), QUOTED_BYTES);
    }
}
