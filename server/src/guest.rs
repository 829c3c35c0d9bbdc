//! Calls to a guest agent, which is untrusted. Each call has a deadline, and the guest's text is
//! sanitised.

use std::time::Duration;

use bytes::Bytes;
use dynocap_guest_protocol::agent_service_client::AgentServiceClient;
use dynocap_guest_protocol::{
    ExecRequest, ExecStart, FreezeRequest, PingRequest, exec_request, exec_response,
};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tonic::transport::Channel;
use tonic::{Code, Status};

pub type Agent = AgentServiceClient<Channel>;

/// How long an agent may take to send an expected response.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// The most bytes of a guest's text that an error quotes.
const QUOTED_BYTES: usize = 2048;
/// The first id for the daemon's own scripts. Lower ids are the indexes of users' commands.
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
        // A status that the agent sent has no source error, so a source means that the connection
        // failed.
        if std::error::Error::source(&status).is_some() {
            tracing::debug!(?status, "lost a guest");
            return Self::Lost;
        }
        Self::Reported { code: status.code(), message: quote(status.message().as_bytes()) }
    }
}

/// Truncates a guest's text and replaces its control characters.
pub fn quote(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(&text[..text.len().min(QUOTED_BYTES)]);
    text.trim().replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

/// Waits for one response from an agent, for at most [`RESPONSE_TIMEOUT`].
pub async fn with_timeout<T>(
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, GuestError> {
    Ok(tokio::time::timeout(RESPONSE_TIMEOUT, call)
        .await
        .map_err(|_| GuestError::Unresponsive)??)
}

/// Pings the agent until a ping fails. The pings distinguish a hung guest from a quiet script.
async fn until_unresponsive(mut agent: Agent) -> GuestError {
    loop {
        tokio::time::sleep(PING_INTERVAL).await;
        if let Err(error) = with_timeout(agent.ping(PingRequest {})).await {
            return error;
        }
    }
}

/// Keeps the guest's files from changing until the returned value is dropped.
pub async fn freeze(mut agent: Agent, request: FreezeRequest) -> Result<impl Send, GuestError> {
    let mut call = with_timeout(agent.freeze(request)).await?.into_inner();
    with_timeout(call.message()).await?.ok_or(GuestError::Lost)?;
    Ok(call)
}

/// One of the daemon's own shell scripts. The script runs as the unprivileged user and is not
/// logged.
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
    /// Runs the script. The outer error means that the host could not write to `stdout`.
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

/// The base environment of a command, to which the caller's own variables are added.
pub fn environment(runtime: &[String], root: bool) -> Vec<Bytes> {
    // Without this setting, Git refuses to run as root in a repository that belongs to `dev`.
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
