//! Runs a session without a terminal: waits for the harness, and then finishes the task unless the
//! task has stopped.

use std::cell::RefCell;

use dynocap_client::Client;
use dynocap_harness::turn::{LINGER, TurnFailure, has_finished};
use dynocap_harness::{Conversation, HarnessId};
use dynocap_proto::v1::read_log_response::Event as Logged;
use dynocap_proto::v1::{
    ExecExit, FinishRequest, Phase, ReadLogRequest, Sandbox, attach_session_response,
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::attachment::Attachment;
use super::refused::Refused;
use crate::commands::finish;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::interrupt::{INTERRUPT, Signals, TERMINATE, interruptible};
use crate::output::sandbox::{label, title};
use crate::output::{count, json, lossy, safe, warn};

/// How many bytes from the end of each stream are kept in memory. The task's logs have more.
const TRANSCRIPT_BYTES: usize = 32 << 20;
const STDERR_BYTES: usize = 2 << 10;

#[derive(Default)]
struct Output {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

enum End {
    Exited(ExecExit),
    /// The harness reported the end of its turn, but then neither printed anything nor exited.
    Lingered,
    Signalled(u8),
}

pub async fn run(context: &Context, mut attachment: Attachment<'_>) -> Result {
    let (client, task, index) = (attachment.client, attachment.task, attachment.session.index);
    let harness = attachment.harness().ok_or_else(|| {
        let name = label(task);
        let advice = format!("Follow it with `dynocap logs {name} --follow`.");
        Error::usage(format!("The session in {name} is not one of `dynocap launch`."), advice)
    })?;
    let mut signals = Signals::catch(&[INTERRUPT, TERMINATE])?;
    let output = RefCell::default();
    let log = ReadLogRequest { sandbox: task.id.clone(), index: Some(index), follow: true };
    let exit = async {
        loop {
            match attachment.next().await? {
                attach_session_response::Event::Exit(exit) => return Ok(exit),
                attach_session_response::Event::ExpiresAtUnix(end) => {
                    warn(&attachment.expiry_warning(end))
                }
                _ => {}
            }
        }
    };
    let lingered = tokio::sync::Notify::new();
    let read = read_log(client, log, harness, &output, || lingered.notify_one());
    let end = tokio::select! {
        both = async { tokio::try_join!(exit, read) } => End::Exited(both?.0),
        () = lingered.notified() => End::Lingered,
        signal = signals.next() => End::Signalled(signal),
    };

    let exit_code = if let End::Exited(exit) = &end { Some(exit.code) } else { None };
    let finish = finish_unless_stopped(context, client, task, exit_code.is_none());
    let ((mut json, description), output) = (interruptible(finish).await?, output.into_inner());
    let conversation = harness.harness().parse(&lossy(&output.stdout), "");
    let failure = failure(harness, &end, &conversation, &lossy(&output.stderr));
    let denied = conversation.tool_events.iter().filter(|call| call.denied).count();
    let refused = Refused::list(client, task).await;

    json["refusedConnections"] = refused.json();
    json["harness"] = json!({
        "id": harness,
        "exitCode": exit_code,
        "finalMessage": conversation.final_message,
        "failure": failure,
        "deniedToolCalls": denied,
        "usage": conversation.usage,
    });
    context.print(json, || {
        let answer = conversation.final_message.as_ref().map(|text| safe::text(text.trim()));
        let parts = [answer, refused.describe(), Some(description)];
        Vec::from_iter(parts.into_iter().flatten()).join("\n\n")
    })?;
    if denied > 0 {
        let calls = count(denied as u64, "tool call");
        warn(&format!("{harness} denied {calls}. --permission-mode dangerous allows all."));
    }
    failure.iter().for_each(|failure| warn(failure));
    match end {
        End::Signalled(signal) => Err(Error::signalled(signal)),
        _ if failure.is_some() => Err(Error::Exit(1)),
        _ => Ok(()),
    }
}

/// Returns what to print about the task, as JSON and as text. A task that stopped while the harness
/// ran is left as it is, because finishing would discard the agent's conversation.
async fn finish_unless_stopped(
    context: &Context,
    client: &Client,
    task: &Sandbox,
    force: bool,
) -> Result<(Value, String)> {
    let task = client.get_sandbox(&task.id).await?;
    if task.phase() != Phase::Stopped {
        let request = FinishRequest { sandbox: task.id, force, keep: Vec::new() };
        let finished = finish::finish(context, client, request).await?;
        return Ok((json!(json::Finished::new(&finished)), finish::describe(&finished)));
    }
    let name = label(&task);
    let description = format!(
        "{} is stopped, with its disk kept.\n  `dynocap start {name}` resumes it, and `dynocap finish \
         {name}` exports its changes.",
        title(&task)
    );
    Ok((json!(json::Listed::new(&task)), description))
}

/// Reads the harness's output until the harness exits.
async fn read_log(
    client: &Client,
    request: ReadLogRequest,
    harness: HarnessId,
    output: &RefCell<Output>,
    on_linger: impl Fn(),
) -> Result {
    let mut log = client.execs().read_log(request).await?.into_inner();
    loop {
        let message = match timeout(LINGER, log.message()).await {
            Ok(message) => message,
            Err(_) => {
                if has_finished(harness, &lossy(&output.borrow().stdout)) {
                    on_linger();
                }
                log.message().await
            }
        };
        let Some(message) = message? else { return Ok(()) };
        let Output { stdout, stderr } = &mut *output.borrow_mut();
        let (held, limit, data) = match message.event {
            Some(Logged::Stdout(data)) => (stdout, TRANSCRIPT_BYTES, data),
            Some(Logged::Stderr(data)) => (stderr, STDERR_BYTES, data),
            _ => continue,
        };
        held.extend_from_slice(&data);
        if held.len() > 2 * limit {
            held.drain(..held.len() - limit);
        }
    }
}

/// Describes why the turn failed, or returns `None` if it succeeded.
fn failure(harness: HarnessId, end: &End, said: &Conversation, stderr: &str) -> Option<String> {
    let exit = match end {
        End::Signalled(_) => return Some(format!("{harness} was interrupted.")),
        End::Exited(exit) => Some((exit.code, &*exit.note)),
        End::Lingered => None,
    };
    let failure = TurnFailure::find(exit, said)?;
    let detail = said.failure.as_deref().unwrap_or(stderr).trim();
    Some(format!("{harness} {failure}\n{detail}").trim_end().to_owned())
}
