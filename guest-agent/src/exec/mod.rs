//! Runs commands, and streams their input and output.

mod family;
mod processes;
mod program;
mod reaper;
mod spawn;
mod stdio;
mod vfork;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use dynocap_proto::guest::control_request::Action;
use dynocap_proto::guest::exec_request::Input as Request;
use dynocap_proto::guest::exec_response::Event;
use dynocap_proto::guest::{ControlRequest, ExecExit, ExecRequest, ExecResponse, ExecStarted};
use rustix::process::Pid;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, Streaming};

use self::family::{Families, Family};
pub use self::processes::while_all_stopped;
pub use self::reaper::{Reaper, is_alone};
use self::stdio::{Input, Output, Stdio, Terminal};
use crate::Isolation;
use crate::error::status;
use crate::service::Sandbox;

/// The most that a pipe can hold. What comes after that was written after the command's end.
const TAIL_BYTES: usize = 1 << 20;

type Responses = mpsc::Sender<Result<ExecResponse, Status>>;

pub struct Commands {
    reaper: Reaper,
    families: Families,
    running: Mutex<HashMap<u64, Arc<Running>>>,
}

struct Running {
    pid: Pid,
    family: Arc<Family>,
    terminal: Option<Terminal>,
}

impl Commands {
    pub fn new(isolation: Isolation, reaper: Reaper) -> io::Result<Self> {
        Ok(Self { reaper, families: Families::new(isolation)?, running: Mutex::default() })
    }

    #[allow(unsafe_code)]
    pub async fn control(&self, request: ControlRequest) -> io::Result<()> {
        let Some(running) = lock(&self.running).get(&request.id).cloned() else { return Ok(()) };
        match request.action {
            Some(Action::Signal(number @ 0..=64)) => {
                // SAFETY: it touches no memory, and the agent is not in the group.
                unsafe { libc::killpg(running.pid.as_raw_pid(), number as libc::c_int) };
                Ok(())
            }
            Some(Action::Signal(number)) => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("there is no signal {number}"),
            )),
            Some(Action::Resize(size)) => {
                running.terminal.as_ref().map_or(Ok(()), |terminal| terminal.resize(size))
            }
            Some(Action::Kill(_)) => running.family.kill().await,
            None => Ok(()),
        }
    }
}

/// Serves one Exec call.
pub async fn run(sandbox: Arc<Sandbox>, requests: Streaming<ExecRequest>, responses: Responses) {
    let last = execute(&sandbox, requests, &responses).await;
    let last = last.map(|exit| ExecResponse { event: Some(Event::Exit(exit)) });
    let _ = responses.send(last.map_err(status)).await;
}

async fn execute(
    sandbox: &Arc<Sandbox>,
    mut requests: Streaming<ExecRequest>,
    responses: &Responses,
) -> io::Result<ExecExit> {
    let Ok(Some(ExecRequest { input: Some(Request::Start(start)) })) = requests.message().await
    else {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "the call must begin with start"));
    };
    let commands = &sandbox.commands;
    let family = Arc::new(commands.families.found()?);
    let (Stdio { input, mut stdout, mut stderr, terminal }, theirs) = Stdio::open(start.terminal)?;
    theirs.iter().try_for_each(|fd| sandbox.users.hand_over(fd))?;

    let turn = processes::TURN.lock().await;
    let spawned = spawn::spawn(sandbox, &start, &family, theirs);
    drop(turn);
    let child = match spawned {
        Ok(child) => child,
        Err(refusal) => {
            let message = match terminal {
                Some(_) => Event::Stdout(format!("{}\r\n", refusal.message).into()),
                None => Event::Stderr(format!("{}\n", refusal.message).into()),
            };
            send(responses, Event::Started(ExecStarted {})).await?;
            send(responses, message).await?;
            return Ok(ExecExit { code: refusal.code, ..ExecExit::default() });
        }
    };
    let running = Running { pid: child.pid, family: family.clone(), terminal };
    lock(&commands.running).insert(start.id, Arc::new(running));
    let feeding = AbortOnDropHandle::new(tokio::spawn(feed(requests, input)));
    let outcome = relay(child.exit, &mut stdout, &mut stderr, responses).await;
    drop(feeding);
    if outcome.is_err() {
        let _ = family.kill().await;
    }
    lock(&commands.running).remove(&start.id);
    stdout.discard();
    stderr.discard();

    let (out_of_memory, disk_full) = (family.ran_out_of_memory(), sandbox.disk.is_full());
    sandbox.sync().await?;
    Ok(ExecExit { code: outcome?, out_of_memory, disk_full })
}

/// Sends the output until the command ends, and returns its status. Fails if the call is cancelled.
async fn relay(
    mut exit: oneshot::Receiver<i32>,
    stdout: &mut Output,
    stderr: &mut Output,
    responses: &Responses,
) -> io::Result<i32> {
    send(responses, Event::Started(ExecStarted {})).await?;
    let code = loop {
        let event = tokio::select! {
            Some(chunk) = stdout.next() => Event::Stdout(chunk),
            Some(chunk) = stderr.next() => Event::Stderr(chunk),
            code = &mut exit => break code.map_err(io::Error::other)?,
            () = responses.closed() => return Err(io::ErrorKind::BrokenPipe.into()),
        };
        send(responses, event).await?;
    };
    send_tail(stdout, Event::Stdout, responses).await?;
    send_tail(stderr, Event::Stderr, responses).await?;
    Ok(code)
}

/// Sends what the command left in a pipe, without waiting for others who hold it open.
async fn send_tail(
    output: &mut Output,
    event: fn(Bytes) -> Event,
    responses: &Responses,
) -> io::Result<()> {
    let mut sent = 0;
    while sent < TAIL_BYTES
        && let Some(chunk) = output.next_waiting()
    {
        sent += chunk.len();
        send(responses, event(chunk)).await?;
    }
    Ok(())
}

async fn feed(mut requests: Streaming<ExecRequest>, mut input: Input) {
    while let Ok(Some(ExecRequest { input: Some(Request::Stdin(data)) })) = requests.message().await
        && !data.is_empty()
    {
        // A command may close its stdin. The rest is then dropped, so that the sender never blocks.
        let _ = input.write(&data).await;
    }
    input.close().await;
    while let Ok(Some(_)) = requests.message().await {}
}

async fn send(responses: &Responses, event: Event) -> io::Result<()> {
    let response = ExecResponse { event: Some(event) };
    responses.send(Ok(response)).await.map_err(|_| io::ErrorKind::BrokenPipe.into())
}

/// A panic in one call must not take the others with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
